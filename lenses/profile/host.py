"""Make an ETDump on the host. This runs in the worker, since the runtime can abort while it traces."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from observatory.lens import ObservatoryError, confined
from observatory.pipeline import Sample
from observatory.pipeline.running import Built, runner_of


def _trace(pte: bytes | Path, method: str, inputs: list[Any], runs: int) -> Iterator[bytes]:
    built = Built(pte if isinstance(pte, bytes) else pte.read_bytes())
    with tempfile.TemporaryDirectory() as folder:
        written = Path(folder, "etdump")
        list(runner_of(built.pte, written).run(built, [Sample(inputs, method=method)] * runs))
        yield written.read_bytes() if written.exists() else b""


def etdump_of(pte: bytes | Path, method: str, inputs: list[Any], runs: int, seconds: float) -> bytes:
    outcome = confined(lambda: _trace(pte, method, inputs, runs), seconds)
    if not outcome.results:
        raise ObservatoryError(f"its run in the worker {outcome}")
    if not outcome.results[0]:
        raise ObservatoryError(
            "this ExecuTorch was built without its event tracer. "
            "Install 1.6 or newer, or build it with EXECUTORCH_ENABLE_EVENT_TRACER=ON"
        )
    return outcome.results[0]
