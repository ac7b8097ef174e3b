"""Run a program on ExecuTorch's own Arm runtime. `arm_runner.cpp` is the other end."""

from __future__ import annotations

import io
import os
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from observatory.errors import ObservatoryError
from observatory.formats.dtypes import dtype_of, number_of
from observatory.pipeline.judging.measure import leaves
from observatory.pipeline.running import arm_kit
from observatory.pipeline.running.runners import Built, HostRunner
from observatory.pipeline.samples import Sample, by_instance
from observatory.schema.plain import dtype_name
from observatory.schema.words import signal_name

if TYPE_CHECKING:
    from torch import Tensor

_NONE, _TENSOR, _INTEGER, _FLOAT, _BOOL = range(5)
"""These must match `Kind` in `arm_runner.cpp`."""


class ArmRunFailed(RuntimeError):
    """The runner refused a program, crashed or hung."""

    def __init__(self, ending: str, log: str = "") -> None:
        super().__init__(f"{ending}\n{log}".strip())
        self.ending, self.log = ending, log


@dataclass(frozen=True)
class ArmRunner:
    """Runs ExecuTorch's Arm libraries in a process of their own: under qemu, or natively on an Arm host."""

    core: arm_kit.Core = arm_kit.COMMON
    libraries: tuple[str, ...] = arm_kit.LIBRARIES
    seconds: float | None = None
    """One loaded program may take this long. A trial has a limit of its own."""

    @property
    def place(self) -> str:
        """Names the core in a trial's verdict."""
        return str(self.core)

    def run(self, built: Built, calls: Sequence[Sample]) -> Iterator[list[Tensor]]:
        if arm_kit.host_runtime_serves():
            yield from HostRunner().run(built, calls)
            return
        if not arm_kit.is_set_up():
            raise ObservatoryError(f"The Arm runner is not set up. {arm_kit.HOW_TO_SET_UP}")
        with tempfile.TemporaryDirectory() as name:
            folder, data = Path(name), {f"{at}.ptd": it for at, it in enumerate(built.data.values())}
            for file, content in {"model.pte": built.pte, **data}.items():
                (folder / file).write_bytes(content)
            flags = ["--model_path=model.pte", f"--data_path={','.join(data)}"]
            for series in by_instance(calls):
                (folder / "calls").write_bytes(b"".join(map(_encoded_call, series)))
                (folder / "results").write_bytes(b"")
                failure = self._start(folder, [*flags, "--calls=calls", "--results=results"])
                yield from _decoded_results((folder / "results").read_bytes())
                if failure:
                    raise failure

    def _start(self, folder: Path, flags: list[str]) -> ArmRunFailed | None:
        # The user's own libraries are for another CPU, or for another build of ExecuTorch.
        variables = {name: value for name, value in os.environ.items() if not name.startswith("LD_")}
        try:
            ended = subprocess.run(
                [*arm_kit.command(self.core, self.libraries), *flags],
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=self.seconds,
            )
        except subprocess.TimeoutExpired:
            return ArmRunTimedOut(f"it does not end within {self.seconds:.0f} s")
        if ended.returncode < 0:
            return ArmRunFailed(f"it crashes with {signal_name(-ended.returncode)}", ended.stderr)
        return ArmRunFailed("the runtime reports an error", ended.stderr) if ended.returncode else None


class ArmRunTimedOut(ArmRunFailed):
    """Emulation is slow, so this need not be the program's fault."""


def _numbers(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}q", *numbers)


def _counted(numbers: Sequence[int]) -> bytes:
    return _numbers(len(numbers), *numbers)


def _encoded_call(call: Sample) -> bytes:
    return b"".join((_counted(call.method.encode()), _numbers(len(call.inputs)), *map(_encoded, call.inputs)))


def _encoded(value: Any) -> bytes:
    import torch

    if isinstance(value, torch.Tensor):
        order = list(range(value.dim())) if value.is_contiguous() else list(value.dim_order())
        data = bytes_of(value.permute(order))
        kind = _numbers(_TENSOR, number_of(dtype_name(value.dtype)))
        return kind + _counted(value.shape) + _counted(order) + _numbers(len(data)) + data
    if isinstance(value, int):
        return _numbers(_BOOL if isinstance(value, bool) else _INTEGER, value)
    if isinstance(value, float):
        return _numbers(_FLOAT) + struct.pack("<d", value)
    if value is None:
        return _numbers(_NONE)
    raise ObservatoryError(f"The Arm runner takes tensors, numbers and None, not a {type(value).__name__}.")


def bytes_of(tensor: Tensor) -> bytes:
    """Returns a tensor's values in row-major order, as a runner reads them from a file."""
    import torch

    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
    return bytes(flat.view(torch.uint8).numpy())


def _decoded_results(results: bytes) -> Iterator[list[Tensor]]:
    stream = io.BytesIO(results)
    while stream.tell() < len(results):
        yield leaves([_decoded(stream) for _ in range(_next_number(stream))])


def _next_number(stream: io.BytesIO) -> int:
    return int(struct.unpack("<q", stream.read(8))[0])


def _next_list(stream: io.BytesIO) -> list[int]:
    return [_next_number(stream) for _ in range(_next_number(stream))]


def _decoded(stream: io.BytesIO) -> Any:
    import numpy
    import torch

    kind = _next_number(stream)
    if kind == _TENSOR:
        dtype = getattr(torch, dtype_of(_next_number(stream)).name)
        sizes, order = _next_list(stream), _next_list(stream)
        tensor = torch.empty_permuted(sizes, order, dtype=dtype)
        data = numpy.frombuffer(stream.read(_next_number(stream)), numpy.uint8)
        tensor.permute(order).view(-1).view(torch.uint8).numpy()[:] = data
        return tensor
    if kind == _FLOAT:
        return struct.unpack("<d", stream.read(8))[0]
    if kind == _NONE:
        return None
    return bool(_next_number(stream)) if kind == _BOOL else _next_number(stream)
