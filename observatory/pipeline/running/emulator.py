"""Run a QNN program from the worker.

The HTP emulator keeps threads for as long as the user holds a loaded method. A fork has none of them, and would
wait for ever. So the program runs in a new process, which starts in a fraction of a second as it needs no torch.
"""

from __future__ import annotations

import mmap
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from observatory.recording import fresh_process
from observatory.schema.programs import QNN

_OTHER_END = Path(__file__).with_name("emulator_process.py")
_RUN_A_FILE = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
"""If the file were run as a script, this folder would be on its path, and our modules would hide others."""


def needs_emulator(pte: bytes | bytearray | str | os.PathLike[str]) -> bool:
    if isinstance(pte, (bytes, bytearray)):
        return QNN.encode() in pte
    try:
        with open(pte, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            return contents.find(QNN.encode()) >= 0
    except (OSError, ValueError):  # Missing or empty, which the runtime will report.
        return False


def emulate(
    pte: bytes, calls: Sequence[tuple[str, Sequence[Any]]], etdump: Path | None = None
) -> list[list[Any]]:
    """Returns the outputs of consecutive calls.

    It fails as the runtime would have: with its error, or by its signal.
    """
    import torch

    arrays = [
        (method, [each.detach().numpy() if isinstance(each, torch.Tensor) else each for each in inputs])
        for method, inputs in calls
    ]
    variables = fresh_process.environment() | {"EXECUTORCH_PYBINDINGS_TENSOR_OUTPUT": "executorch"}
    with tempfile.NamedTemporaryFile() as exchange:
        Path(exchange.name).write_bytes(pickle.dumps((pte, arrays, etdump and str(etdump))))
        command = [sys.executable, "-c", _RUN_A_FILE, str(_OTHER_END), exchange.name]
        code = subprocess.run(command, env=variables, check=False).returncode
        if code < 0:
            os.kill(os.getpid(), -code)
        answer = (
            pickle.loads(Path(exchange.name).read_bytes()) if code == 0 else RuntimeError(f"exit code {code}")
        )
    if isinstance(answer, Exception):
        raise answer
    return [
        [torch.from_numpy(each) if hasattr(each, "dtype") else each for each in outputs] for outputs in answer
    ]
