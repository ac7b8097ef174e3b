"""A search's outcome in words. Nothing here needs torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from observatory.lens import Pipeline, Verdict, counted, duration, fenced, listed, size
from observatory.pipeline.running import GraphRunner
from observatory.schema.findings import Figure, Proof
from observatory.schema.gaps import decibels, rank
from observatory.schema.layers import Layers
from observatory.schema.precision import ESTIMATED, SQNR, THROUGHOUT, TRIED, Cost, Point, Tradeoff
from observatory.schema.words import cut_short, joined

if TYPE_CHECKING:
    from observatory.pipeline.editing import Level, TunableLayer

YOURS = "your setting"
GIVES_UP = "it gives up quantizing"

_LONGEST_OUTCOME = 200
_KERNELS_LOSE_DB = 3.0
_SECOND_LOOK = "The held-out samples turned a cheaper setting down, so they have had some say in this one."


def shortened(text: str) -> str:
    return cut_short(" ".join(text.split()).rstrip("."), _LONGEST_OUTCOME)


def checked_by(pipeline: Pipeline, control: Verdict) -> str:
    batches = sum(len(call.arguments["batches"]) for call in pipeline.calls("calibrated"))
    again = f"quantizing again on {counted(batches, 'calibration batch')}" if batches else "building again"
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


def limit(
    result: Tradeoff, best: Point, left: Sequence[tuple[TunableLayer, float]], levels: Sequence[Level]
) -> str:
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


def explain_the_miss(result: Tradeoff, table: Layers | None) -> None:
    """Says where the bytes or the time are, if it is they that keep the targets out of reach."""
    best = result.best
    if not (best and table and result.is_accurate(best)):
        return
    said = [result.limit] if result.limit else []
    rows = [row for row in table.rows if row.is_layer]
    if result.most_bytes is not None and (best.size or 0) > result.most_bytes:
        largest = sorted(rows, key=lambda row: -row.bytes)[:3]
        named = ", ".join(f"`{row.path}` ({size(row.bytes)})" for row in largest)
        said.append(f"The largest layers of your program are {named}.")
    if not result.is_fast_enough(best) and (timed := [row for row in rows if row.ms]):
        slowest = sorted(timed, key=lambda row: -(row.ms or 0))[:3]
        named = ", ".join(f"`{row.path}` ({duration((row.ms or 0) / 1e3)})" for row in slowest)
        said.append(f"The slowest layers of your program are {named}.")
    smaller = (it for it in result.points if it.score is not None and not result.is_accurate(it))
    if coarser := max(smaller, key=lambda it: it.least, default=None):
        said.append(f"With {coarser.name} the {result.metric} is only {result.said(coarser.least)}.")
    result.limit = " ".join(said)


def worse_in_pytorch(point: Point, below_db: float, culprit: Cost) -> str:
    parts = {"weights and bias": culprit.weights, "activations": culprit.activations}
    alone, part = min(((rank(it), name) for name, it in parts.items() if it is not None), default=(0, ""))
    cause = (
        "A scale that is so small that a bias overflows its int32 does this."
        if part == "weights and bias"
        else "An observer that clips their range does this."
    )
    said = (
        f"With {point.name} the SQNR is {decibels(point.sqnr or 0)} in PyTorch, against {decibels(below_db)} with "
        f"fewer bits. With only `{culprit.name}` at that precision it is {decibels(culprit.both)}"
    )
    return f"{said}, and with only its {part} {decibels(alone)}. {cause}" if part else f"{said}."


def worse_on_the_backend(point: Point, below: Point) -> str:
    return (
        f"With {point.name} the program has {decibels(point.sqnr or 0)}, against {decibels(below.sqnr or 0)} with "
        f"{below.name}. The same graph has {decibels(point.pytorch_sqnr)} in PyTorch, so the backend computes "
        "something else at that precision. Run your script with this setting under `observatory run`, which names "
        f"the operator:\n{fenced(point.code, 'python')}"
    )


def _targets(result: Tradeoff) -> list[str]:
    targets = []
    if not result.keeps_accuracy:
        in_decibels = result.metric == SQNR
        targets.append(
            f"{result.target:g} dB" if in_decibels else f"{result.said(result.target)} {result.metric}"
        )
    if result.least_db is not None:
        targets.append(f"{result.least_db:g} dB")
    if result.most_bytes is not None:
        targets.append(f"{result.most_bytes / 1e6:g} MB")
    if result.most_seconds is not None:
        targets.append(f"{result.most_seconds * 1e3:g} ms")
    return targets


def wish(result: Tradeoff) -> str:
    return joined(_targets(result))


def _size_and_time(result: Tradeoff, point: Point) -> list[str]:
    said = [size(point.size)] if point.size and result.has_limits else []
    return [*said, duration(point.latency)] if point.latency and result.has_limits else said


def figures(result: Tradeoff, point: Point) -> str:
    if point.score is None:
        return point.refused
    said = result.said(point.score)
    if point.held_out is not None:
        said += f", and {result.said(point.held_out)} held out"
    if costs := _size_and_time(result, point):
        said += f", at {'about ' if point.role == ESTIMATED else ''}{' and '.join(costs)}"
    return f"{said}, but {point.refused}" if point.refused else said


def title(result: Tradeoff) -> str:
    best = result.best
    if best is None:
        why = f"{result.points[0].refused}" if result.points else f"the search {result.stopped}"
        return f"No setting was tried for {wish(result)}: {why}"
    if not result.is_reached:
        return f"No setting that was tried reaches {wish(result)}; the best is {best.name}"
    if best is result.points[0]:
        return f"The {'quantized ' if result.is_quantized else ''}model meets {wish(result)} as it is"
    return f"{wish(result)} {'are' if len(_targets(result)) > 1 else 'is'} reached with {best.name}"


def detail(result: Tradeoff) -> str:
    return " ".join(filter(None, _sentences(result)))


def _sentences(result: Tradeoff) -> Iterator[str]:
    if (best := result.best) is None:
        return
    own = result.points[0]
    if result.keeps_accuracy:
        kept = "what the model has, less 1 dB" if result.is_quantized else "the default for a float model"
        yield f"You gave no target for accuracy, so it is {result.target:g} dB: {kept}."
    moved = "is" if best is own else f"goes from {result.said(own.score)} to"
    yield f"On {result.inputs}, the {result.metric} {moved} {result.said(best.score)}."
    if best.held_out is not None:
        moved = "is" if best is own else f"goes from {result.said(own.held_out)} to"
        yield f"On {result.held_out} kept out of the search, it {moved} {result.said(best.held_out)}."
    if best is not own:
        yield price(own, best)
    elif result.has_limits:
        yield f"The program has {' and takes '.join(_size_and_time(result, own))}."
    if result.most_seconds is not None:
        whose = (
            f"those of {result.timed_on}" if result.timed_on else "the CPU time on one core of this machine"
        )
        yield f"Times are {whose}, as the median of repeated calls after a warm-up."
    yield best.supposes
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
        yield f"A list of layers does not save enough to be worth its lines: {outcomes}." if outcomes else ""
        if result.costs:
            yield f"The layers that lose the most are {listed((it.name for it in result.costs), 3)}."


def price(own: Point, point: Point) -> str:
    said = []
    if point.raised:
        said.append(
            f"the layers that get more bits do {point.share:.0%} of the work, for {point.cost:.2f} times the cost"
        )
    if own.size and point.size:
        said.append(f"size {size(own.size)} → {size(point.size)}")
    if point.partitions:
        said.append(counted(point.partitions, "partition"))
    if own.latency and own.latency == point.latency:
        said.append(f"an inference takes {duration(own.latency)} as before, within the noise")
    elif own.latency and point.latency:
        noise = f" (±{duration(point.latency_noise)})" if point.latency_noise else ""
        said.append(f"an inference {duration(own.latency)} → {duration(point.latency)}{noise}")
    sentence = "; ".join(said) or "no layer needs more bits"
    return f"{sentence[0].upper()}{sentence[1:]}."


def proof(result: Tradeoff, point: Point) -> Proof:
    own = result.points[0]
    before, after = (f"the {result.metric} is {figures(result, it)}" for it in (own, point))
    name = "Accuracy" if result.metric == SQNR else result.metric[0].upper() + result.metric[1:]
    rows = [
        Figure(name, result.said(own.score), result.said(point.score)),
        Figure(f"{name} on held-out samples", result.said(own.held_out), result.said(point.held_out)),
    ]
    worse = []
    costs: list[tuple[str, float | None, float | None, Callable[..., str]]] = [
        ("Size", own.size, point.size, size),
        ("Partitions", own.partitions, point.partitions, str),
        ("One inference", own.latency, point.latency, duration),
    ]
    for cost, old, new, said in costs:
        if old and new:
            rows.append(Figure(cost, said(old), said(new)))
            if new > old and said(old) != said(new):
                worse.append(
                    f"{cost} {'go' if cost == 'Partitions' else 'goes'} from {said(old)} to {said(new)}."
                )
    if point.raised:
        worse.append(f"The layers that get more bits do {point.share:.0%} of the work.")
    changed = tuple(it for it in rows if it.before != it.after)
    return Proof(point.name, before, after, " ".join(worse), figures=changed)
