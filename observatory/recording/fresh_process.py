"""Hand work to a new process, which has none of the user's objects, imports or libraries."""

from __future__ import annotations

import importlib
import io
import operator
import os
import pickle
import sys
from pathlib import Path
from typing import Any

_REGISTER_KERNELS = (
    "executorch.kernels.",
    "executorch.extension.llm.custom_ops.",
    "torch.ao.quantization.fx._decomposed",
)


def environment() -> dict[str, str]:
    """ExecuTorch opens QNN's libraries by bare name, which this process may have loaded by hand."""
    qnn = Path(os.environ.get("QNN_SDK_ROOT", ""), "lib/x86_64-linux-clang")
    libraries = os.pathsep.join(filter(None, (os.environ.get("LD_LIBRARY_PATH"), str(qnn))))
    return {**os.environ, "LD_LIBRARY_PATH": libraries}


def packed(work: object) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            kind = type(value).__name__
            if kind in ("OpOverload", "OpOverloadPacket"):
                return _operator, ("torch", f"ops.{value}")
            if kind == "EdgeOpOverload":
                return _operator, ("executorch.exir.dialects._ops", f"ops.edge.{value.__name__}")
            return super().reducer_override(value)

    Pickler(buffer := io.BytesIO()).dump(work)
    kernels = [name for name in sys.modules if name.startswith(_REGISTER_KERNELS)]
    return pickle.dumps((list(map(os.path.abspath, sys.path)), kernels, buffer.getvalue()))


def unpacked(content: bytes) -> Any:
    sys.path[:], kernels, work = pickle.loads(content)
    for name in kernels:
        importlib.import_module(name)
    return pickle.loads(work)


def _operator(module: str, path: str) -> object:
    return operator.attrgetter(path)(importlib.import_module(module))
