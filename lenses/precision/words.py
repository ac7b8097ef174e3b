"""A search's outcome in words. Nothing here needs torch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from observatory.lens import Pipeline, Verdict, counted, duration, listed, size
from observatory.pipeline.running.runners import GraphRunner
from observatory.schema.findings import Proof
from observatory.schema.gaps import decibels, rank
from observatory.schema.precision import SQNR, THROUGHOUT, TRIED, Point, Tradeoff

if TYPE_CHECKING:
    from observatory.pipeline.editing.settings import Layer, Level

GIVES_UP = "it gives up quantizing"

_LONGEST_OUTCOME = 200
_KERNELS_LOSE_DB = 3.0
_SECOND_LOOK = "The held-out samples turned a cheaper setting down, so they have had some say in this one."


def shortened(text: str) -> str:
    line = " ".join(text.split()).rstrip(".")
    return line if len(line) <= _LONGEST_OUTCOME else f"{line[:_LONGEST_OUTCOME]}…"


def checked_by(pipeline: Pipeline, control: Verdict) -> str:
    batches = sum(len(call.arguments["batches"]) for call in pipeline.calls("calibrated"))
    again = "quantizing again" + (f" on {counted(batches, 'calibration batch')}" if batches else "")
    if not pipeline.lowering:
        return f"{again}, in PyTorch alone: lower the model first, and the search confirms that each setting lowers"
    if not control.ran_program or isinstance(pipeline.runner, GraphRunner):
        return f"{again} and lowering; the figures are PyTorch's, as this machine cannot run the program"
    is_emulated = any(backend.runner() for backend in pipeline.backends)
    return (
        f"{again}, lowering, and running the program on {'the emulator' if is_emulated else 'this machine'}"
    )


def note_second_look(result: Tradeoff) -> None:
    if _SECOND_LOOK not in result.caveats:
        result.caveats.append(_SECOND_LOOK)


def limit(result: Tradeoff, best: Point, left: Sequence[tuple[Layer, float]], levels: Sequence[Level]) -> str:
    for whole in (it for it in result.points if it.refused == GIVES_UP and it.least < result.target):
        return (
            f"Even {whole.name} has only {result.said(whole.least)}, so the loss is not in the rounding. Look for "
            "another finding, such as state that calibration has changed."
        )
    said = []
    if best.sqnr_in_pytorch is not None and best.sqnr_in_pytorch > rank(best.sqnr or 0) + _KERNELS_LOSE_DB:
        said.append(
            f"The backend's own arithmetic limits it: the same setting has {decibels(best.sqnr_in_pytorch)} in PyTorch."
        )
    if left:
        layers = ", ".join(f"`{layer.name}` ({decibels(alone)})" for layer, alone in left[:3])
        said.append(f"What is still lost, by layer and each by itself, is most in {layers}.")
    said += (
        f"With {it.name}, {it.refused}."
        for it in result.points
        if it.refused not in ("", GIVES_UP) and (it.score is None or it.least > best.least)
    )
    if all(level.name != "float" for level in levels):
        said.append(
            f"The backend has nothing above {levels[-1].name if levels else result.level} for this chip."
        )
    return " ".join(said)


def wish(result: Tradeoff) -> str:
    return (
        f"{result.target:g} dB" if result.metric == SQNR else f"{result.said(result.target)} {result.metric}"
    )


def figures(result: Tradeoff, point: Point) -> str:
    if point.score is None:
        return point.refused
    held_out = f", and {result.said(point.held_out)} held out" if point.held_out is not None else ""
    return f"{result.said(point.score)}{held_out}" + (f", but {point.refused}" if point.refused else "")


def title(result: Tradeoff) -> str:
    best = result.best
    if best is None:
        why = f"{result.points[0].refused}" if result.points else f"the search {result.stopped}"
        return f"No setting was tried for {wish(result)}: {why}"
    if not result.is_reached:
        return f"No setting that was tried reaches {wish(result)}; the best is {best.name}"
    if best is result.points[0]:
        return f"The quantized model meets {wish(result)} as it is"
    return f"{wish(result)} is reached with {best.name}"


def detail(result: Tradeoff) -> str:
    return " ".join(filter(None, _sentences(result)))


def _sentences(result: Tradeoff) -> Iterator[str]:
    if (best := result.best) is None:
        return
    own = result.points[0]
    moved = "is" if best is own else f"goes from {result.said(own.score)} to"
    yield f"On {result.inputs}, the {result.metric} {moved} {result.said(best.score)}."
    if best.held_out is not None:
        moved = "is" if best is own else f"goes from {result.said(own.held_out)} to"
        yield f"On {result.held_out} kept out of the search, it {moved} {result.said(best.held_out)}."
    if best is not own:
        yield price(own, best)
    yield from _beside_throughout(result, best)
    yield f"Checked by {result.checked_by}."
    yield result.limit
    yield result.stopped and f"The search {result.stopped}, so this is the best so far."
    yield from result.caveats


def _beside_throughout(result: Tradeoff, best: Point) -> Iterator[str]:
    if best.role != THROUGHOUT:
        for whole in [it for it in result.points if it.role == THROUGHOUT and it.score is not None][-1:]:
            at = f" at {size(whole.size)}" if whole.size else ""
            yield f"With {whole.name} it is {result.said(whole.score)}{at}, for {whole.cost:.2f} times the cost."
    elif result.is_reached and not result.stopped:
        cheaper = [it for it in result.points if it.role == TRIED and it.raised]
        outcomes = "; ".join(f"with {it.name}, {figures(result, it)}" for it in cheaper[-2:])
        yield f"No cheaper mix will do: {outcomes or 'in PyTorch none reaches the target with a margin'}."
        if result.costs:
            yield f"The layers that lose the most are {listed((it.name for it in result.costs), 3)}."


def price(own: Point, point: Point) -> str:
    said = [f"{point.share:.0%} of the work is at higher precision, for {point.cost:.2f} times the cost"]
    if not point.raised:
        said = ["No layer needs more bits"]
    if own.size and point.size:
        said.append(f"size {size(own.size)} → {size(point.size)}")
    if point.partitions:
        said.append(counted(point.partitions, "partition"))
    if own.latency and point.latency:
        said.append(f"an inference on this machine {duration(own.latency)} → {duration(point.latency)}")
    return f"{'; '.join(said)}."


def proof(result: Tradeoff, point: Point) -> Proof:
    before, after = (f"the {result.metric} is {figures(result, it)}" for it in (result.points[0], point))
    return Proof(point.name, before, after, price(result.points[0], point))
