"""Read what the user asked of their program, which no cure may give up. A trial and a proof both ask here."""

from __future__ import annotations

from dataclasses import dataclass, field

from observatory.pipeline.invocations import Invocation
from observatory.pipeline.judging.verdicts import Verdict
from observatory.pipeline.pipeline import Pipeline
from observatory.schema.gaps import QUANTIZED

_HARDLY_DELEGATED = 0.05
"""A backend that is left with less of the work than this is there in name only."""


@dataclass
class Wishes:
    is_lowered: bool = False
    backends: list[str] = field(default_factory=list)
    """The lowering is given a partitioner or compile specs for these backends."""
    targets: dict[str, str] = field(default_factory=dict)
    """These are the backends' settings that say what the program is for, such as the chip."""
    integers: bool = False


def wishes_of(pipeline: Pipeline) -> Wishes:
    arguments = (name for stage in pipeline.stages for name, value in stage.arguments.items() if value)
    delegates = any("partitioner" in name or "specs" in name for name in arguments)
    backends = [it for it in pipeline.backends if it.makers and delegates]
    return Wishes(
        is_lowered=pipeline.lowering is not None,
        backends=[it.label for it in backends],
        targets={
            name: str(value)
            for call in pipeline.calls()
            for name, value in call.arguments.items()
            if any(name in it.aims for it in backends) and not isinstance(value, Invocation)
        },
        integers=pipeline.is_quantized and pipeline.lowering is not None,
    )


def given_up(wishes: Wishes, before: Verdict, after: Verdict, is_workaround: bool = False) -> str:
    """Returns what a changed program has lost, in a sentence, or an empty string.

    It is read from the programs, since a change can lose by accident what the user asked for. A workaround may keep
    the faulty operator on the CPU, however much of the work that is.
    """
    least = _HARDLY_DELEGATED if is_workaround else max(_HARDLY_DELEGATED, (before.delegated or 0) / 2)
    had_a_backend = before.delegated is None or before.delegated > _HARDLY_DELEGATED
    if wishes.backends and had_a_backend and after.delegated is not None and after.delegated <= least:
        earlier = "" if before.delegated is None else f", where {before.delegated:.0%} did"
        return (
            f"Only {after.delegated:.0%} of the work still runs on {' and '.join(wishes.backends)}{earlier}."
        )
    was_quantized = before.precision == QUANTIZED or not before.gaps
    if wishes.integers and was_quantized and after.gaps and after.precision != QUANTIZED:
        return "The program is no longer quantized."
    return ""
