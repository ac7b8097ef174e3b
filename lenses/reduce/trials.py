"""Try one part of a model in the worker, and say how it ended."""

from __future__ import annotations

import linecache
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from observatory.lens import Outcome, isolated
from observatory.pipeline.emulator import emulate, needs_emulator

from .script import Experiment, functions
from .source import Namer

if TYPE_CHECKING:
    from .cuts import Cut

RUNS, INVALID = "runs", "invalid"

_FILE = "repro.py"
_ERROR_CODE = re.compile(r"(?:\berr(?:or)?(?: code)?[ =:]+)(0x:?[0-9a-f]+|\d{4,5})\b", re.IGNORECASE)
_SQNR = re.compile(r"SQNR \S+ dB")


@dataclass
class Verdict:
    kind: str
    """runs, invalid, raises, differs, holds, crashes or hangs."""
    text: str = ""
    signature: str = ""
    """Two faults of one kind are the same fault if this is equal."""
    seconds: float | None = None
    """Of the inference where there is one, and otherwise of the whole attempt."""

    def same_as(self, other: Verdict) -> bool:
        return (self.kind, self.signature) == (other.kind, other.signature)


def run_trial(make_cut: Callable[[], Cut], experiment: Experiment) -> Verdict:
    outcome = isolated(lambda: _attempt(make_cut(), experiment), experiment.seconds)
    if not outcome.results:  # It does not even run in PyTorch, which is no fault of ExecuTorch's.
        return Verdict(INVALID, str(outcome.failure or outcome))
    if outcome.ending == "finished":
        fails, seconds = outcome.results[-1]
        sqnr = "".join(_SQNR.findall(outcome.log)[-1:])
        if experiment.test == "predicate":
            return Verdict("holds", "the predicate holds") if fails else Verdict(RUNS, seconds=seconds)
        return Verdict("differs" if fails else RUNS, sqnr, seconds=seconds)
    return _failed(outcome)


def _failed(outcome: Outcome[Any]) -> Verdict:
    if outcome.failure is None:
        hangs = outcome.ending == "timed out"
        return (
            Verdict("hangs", "no end within the time-out")
            if hangs
            else Verdict("crashes", outcome.signal, outcome.signal)
        )
    cause = outcome.failure.cause
    # A device's error is only in its output: SimpleADB raises the same exception for all.
    on_a_device = "adb command failed" in cause.message
    code = _ERROR_CODE.search(outcome.log if on_a_device else cause.message)
    at = cause.frames[-1] if cause.frames else None
    place = f"{at.function}:{at.line}" if at and at.file != _FILE else ""
    text = f"device error {code[1]}" if on_a_device and code else str(outcome.failure)
    return Verdict("raises", text, " ".join(filter(None, (cause.type, place, code and code[1]))))


def defined(cut: Cut, experiment: Experiment) -> dict[str, Any]:
    """The script's namespace, with the user's own objects in it."""
    namer = Namer()
    parts = functions(cut, experiment, namer)
    text = "\n\n".join(("import torch", *sorted(namer.imports), *parts))
    linecache.cache[_FILE] = len(text), None, text.splitlines(keepends=True), _FILE
    namespace = {"__name__": "repro", "TENSORS": cut.real_tensors(), **namer.namespace}
    exec(compile(text, _FILE, "exec"), namespace)
    return namespace


def _on_the_host(execute: Callable[..., Any]) -> Callable[..., Any]:
    def run(pte: bytes, inputs: Any, expected: Any) -> Any:
        return (
            emulate(pte, [("forward", inputs)])[0] if needs_emulator(pte) else execute(pte, inputs, expected)
        )

    return run


def _attempt(cut: Cut, experiment: Experiment) -> Iterator[Any]:
    script = defined(cut, experiment)
    script["Repro"]()(*script["example"]())
    yield "valid"
    took: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            start = time.perf_counter()
            result = function(*args)
            took.append(time.perf_counter() - start)
            return result

        return call

    if "execute" in script:
        script["execute"] = timed(script["execute"] if experiment.device else _on_the_host(script["execute"]))
    fails = timed(script["attempt"])()
    yield bool(fails), took[0]
