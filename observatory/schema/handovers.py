"""Define live objects that one lens hands to the others. They are never stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass
class Run:
    """This holds the live tensors of one call. They may be the user's own, so copy what you keep."""

    inference: int
    program: int | None
    method: str
    inputs: list[Any]
    outputs: list[Any]
    instance: int
    """Runs with the same number are consecutive calls of one loaded method, which keeps its buffers."""
    loaded: int = 0
    """On the host, this is the record of the program's load. The methods of one load may share buffers."""
    lends_outputs: bool = False
    """This says whether the caller asked for the outputs without a copy."""


@dataclass
class PulledETDump:
    """This is a file that has just come from a device."""

    path: Path
    inference: int | None


@dataclass
class Launched:
    """This says how a runner was started on a device."""

    flags: dict[str, str]
    files: dict[str, str]
    """For each flag that names a file, this is the host's file that was pushed there. Several are joined as in PATH."""


class Repeated(dict[str, Any]):
    """This is plain data that the steps of a loop share, and that nobody changes. It is encoded only once.

    Such a step has no graphs, and its name is one line with no secret in it.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.stored: dict[tuple[Any, ...], tuple[str, str]] = {}
        """This has a step's region and body as they are stored, by whatever else goes into them."""


class _Entry(Generic[T]):
    """This is an attribute of `Live` that is also its entry of the same name."""

    def __init__(self, empty: Callable[[], T], key: str = "") -> None:
        self._empty, self._key = empty, key

    def __set_name__(self, owner: type, name: str) -> None:
        self._key = self._key or name

    def __get__(self, live: Live, owner: type) -> T:
        value: T = live[self._key] if self._key in live else self._empty()
        return value

    def __set__(self, live: Live, value: T) -> None:
        live[self._key] = value


def _absent() -> Any:
    return None


class Live(dict[str, Any]):
    """This holds a step's live objects. One that a step does not have is None, or an empty list."""

    given = _Entry(_absent)
    """This is what a transform, a quantization or a lowering was given. For a load or `inspect`, the `.pte` or its
    path."""
    result = _Entry(_absent)
    """This is what an export, a quantization, a lowering or a pass returned."""
    model = _Entry(_absent)
    """This is an export's module, beside its example's `args` and `kwargs`."""
    args = _Entry[tuple[Any, ...]](tuple)
    kwargs = _Entry[dict[str, Any]](dict)
    assumptions_of = _Entry(_absent)
    """For a lowering, this function reads the conditions on sizes from a program that it has made."""
    meant = _Entry[dict[str, Any]](dict)
    """These are the tensors and numbers that the user gave an exported model, and that its program lacks."""
    graph_pass = _Entry(_absent, "pass")
    manager = _Entry(_absent)
    """This is the ExecutorchProgramManager that `to_executorch` returned."""
    batches = _Entry[list[tuple[tuple[Any, ...], dict[str, Any]]]](list)
    """These are copies of a calibration's first arguments and keywords."""
    call = _Entry(_absent)
    """For an inference on the host, this is its `Run`, which is there before the inference begins."""
    text = _Entry(str)
    """This is what a language model wrote on a device."""
    launch = _Entry(lambda: Launched({}, {}))
    runs = _Entry[list[Run]](list)
    failed_runs = _Entry[list[Run]](list)
    """These are inferences on the host that raised. They have no outputs."""
    etdumps = _Entry[list[PulledETDump]](list)
