"""This is the other end of `emulator.py`. It reads its task from a file, and leaves the answer there."""

from __future__ import annotations

import pickle
import sys
from pathlib import Path
from typing import Any


def run(pte: bytes, calls: list[tuple[str, list[Any]]], etdump: str | None) -> list[list[Any]]:
    import numpy
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(pte, enable_etdump=bool(etdump))
    outputs = []
    torch = sys.modules.get("torch")  # Before 1.6 the runtime imports it, and takes only its tensors.
    for name, call in calls:
        inputs = [torch.from_numpy(each) if torch and hasattr(each, "dtype") else each for each in call]
        outputs.append(
            [
                numpy.asarray(each).copy() if hasattr(each, "dtype") else each
                for each in program.load_method(name).execute(inputs)
            ]
        )
    if etdump:
        program.write_etdump_result_to_file(etdump, f"{etdump}.debug")
    return outputs


if __name__ == "__main__":
    exchange = Path(sys.argv[-1])
    try:
        answer: object = run(*pickle.loads(exchange.read_bytes()))
    except Exception as error:
        answer = error
    exchange.write_bytes(pickle.dumps(answer))
