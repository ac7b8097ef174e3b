"""Make an ETDump on the host. This runs in the worker, since the runtime can abort while it traces."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from observatory.lens import ObservatoryError, isolated
from observatory.pipeline.emulator import emulate, needs_emulator


def _trace(pte: bytes | Path, method: str, inputs: list[Any], runs: int, folder: str) -> Iterator[bytes]:
    from executorch.runtime import Runtime

    if needs_emulator(pte):
        data = pte if isinstance(pte, bytes) else Path(pte).read_bytes()
        emulate(data, method, [inputs] * runs, Path(folder, "etdump"))
        yield Path(folder, "etdump").read_bytes()
        return
    program = Runtime.get().load_program(pte, enable_etdump=True)
    if method not in program.method_names:
        raise ValueError(
            f"the program has no method {method!r}; it has {', '.join(sorted(program.method_names))}"
        )
    loaded = program.load_method(method)
    for _ in range(runs):
        loaded.execute(inputs)
    program.write_etdump_result_to_file(f"{folder}/etdump", f"{folder}/debug")
    written = Path(folder, "etdump")
    yield written.read_bytes() if written.exists() else b""


def etdump_of(pte: bytes | Path, method: str, inputs: list[Any], runs: int, seconds: float) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        outcome = isolated(lambda: _trace(pte, method, inputs, runs, folder), seconds)
    if not outcome.results:
        raise ObservatoryError(f"its run in the worker {outcome}")
    if not outcome.results[0]:
        raise ObservatoryError(
            "this ExecuTorch was built without its event tracer. "
            "Install 1.6 or newer, or build it with EXECUTORCH_ENABLE_EVENT_TRACER=ON"
        )
    return outcome.results[0]
