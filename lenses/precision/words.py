"""Put a search's outcome into words. Nothing here needs torch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from observatory.lens import Pipeline, Verdict, counted, duration, fenced, listed, size
from observatory.pipeline.running import GraphRunner
from observatory.schema.findings import Figure, Proof, those_that_changed
from observatory.schema.gaps import decibels, rank
from observatory.schema.layers import Layers
from observatory.schema.precision import ESTIMATED, SQNR, THROUGHOUT, TRIED, Cost, Point, Tradeoff
from observatory.schema.words import cut_short, joined

if TYPE_CHECKING:
    from observatory.pipeline.editing import Level, TunableLayer

YOURS = "your setting"
GIVES_UP = "it gives up quantizing"

_PARTITIONS = "Partitions"
_LONGEST_OUTCOME = 200
"""An exception's message may fill a page, and an outcome is one cell of a table."""
_KERNELS_LOSE_DB = 3.0
"""The backend's arithmetic is named as the limit once it doubles the noise."""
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
    """Says what keeps the target for accuracy out of reach. `left` has the layers that still lose the most."""
    if whole := next(
        (it for it in result.points if it.refused == GIVES_UP and it.least < result.target), None
    ):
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
        why = result.points[0].refused if result.points else f"the search {result.stopped}"
        return f"No setting was tried for {wish(result)}: {why}"
    if not result.is_reached:
        return f"No setting that was tried reaches {wish(result)}; the best is {best.name}"
    if best is result.points[0]:
        return f"The {'quantized ' if result.is_quantized else ''}model meets {wish(result)} as it is"
    return f"{wish(result)} {'are' if len(_targets(result)) > 1 else 'is'} reached with {best.name}"


def detail(result: Tradeoff, has_a_table: bool) -> str:
    """A finding has a table only with its fix, and otherwise says the figures in sentences."""
    said = [] if has_a_table else map(_in_a_sentence, before_and_after(result))
    return " ".join((*said, *(text for _, text in remarks(result))))


def _in_a_sentence(figure: Figure) -> str:
    return f"{figure.name} {'go' if figure.name == _PARTITIONS else 'goes'} from {figure.before} to {figure.after}."


def before_and_after(result: Tradeoff) -> tuple[Figure, ...]:
    """Returns the figures that the best setting moves. There are none where that is the user's own."""
    if (best := result.best) is None or best is (own := result.points[0]):
        return ()
    name = "Accuracy" if result.metric == SQNR else result.metric[0].upper() + result.metric[1:]
    rows = [
        Figure(name, result.said(own.score), result.said(best.score)),
        Figure(f"{name} on held-out samples", result.said(own.held_out), result.said(best.held_out)),
    ]
    return those_that_changed([*rows, *(figure for figure, _ in _costs(result, best))])


def _costs(result: Tradeoff, point: Point) -> Iterator[tuple[Figure, bool]]:
    """Yields each figure but the accuracy, and whether it got worse."""
    own = result.points[0]
    if own.size and point.size:
        yield Figure("Size", size(own.size), size(point.size)), point.size > own.size
    if own.partitions and point.partitions:
        yield (
            Figure(_PARTITIONS, str(own.partitions), str(point.partitions)),
            point.partitions > own.partitions,
        )
    if own.latency and point.latency and own.latency != point.latency:
        noise = f" (±{duration(point.latency_noise)})" if point.latency_noise else ""
        times = duration(own.latency), duration(point.latency) + noise
        yield Figure("One inference", *times), point.latency > own.latency
    if point.raised and result.is_quantized:  # No layer has more bits than in a float model.
        yield Figure("Work at higher precision", "0%", f"{point.share:.0%}"), True


def remarks(result: Tradeoff) -> list[tuple[str, str]]:
    """Returns what is said under the table, each with its heading."""
    if (best := result.best) is None:
        return []
    stopped = result.stopped and f"The search {result.stopped}, so this is the best so far."
    groups: dict[str, Iterable[str]] = {
        "As it is": _as_it_is(result) if best is result.points[0] else (),
        "Limit": (result.limit, stopped),
        "Target": _default_target(result),
        "Method": _method(result, best),
        "Other settings": _beside_throughout(result, best),
        "Note": (best.supposes, *result.caveats),
    }
    said = ((heading, " ".join(filter(None, sentences))) for heading, sentences in groups.items())
    return [(heading, text) for heading, text in said if text]


def _as_it_is(result: Tradeoff) -> Iterator[str]:
    own = result.points[0]
    held_out = "" if own.held_out is None else f", and {result.said(own.held_out)} on held-out samples"
    yield f"The {result.metric} is {result.said(own.score)}{held_out}."
    if costs := _size_and_time(result, own):
        yield f"The program has {' and takes '.join(costs)}."


def _default_target(result: Tradeoff) -> Iterator[str]:
    if result.keeps_accuracy:
        kept = "what the model has, less 1 dB" if result.is_quantized else "the default for a float model"
        yield f"You gave no target for accuracy, so it is {result.target:g} dB: {kept}."


def _method(result: Tradeoff, best: Point) -> Iterator[str]:
    own = result.points[0]
    held_out = "" if best.held_out is None else f", and on {result.held_out} kept out of the search"
    yield f"Accuracy was measured on {result.inputs}{held_out}."
    yield f"It was checked by {result.checked_by}."
    if result.most_seconds is not None:
        whose = (
            f"those of {result.timed_on}" if result.timed_on else "the CPU time on one core of this machine"
        )
        yield f"Times are {whose}, as the median of repeated calls after a warm-up."
    if best is not own and own.latency and own.latency == best.latency:
        yield f"An inference takes {duration(own.latency)} as before, within the noise."


def _beside_throughout(result: Tradeoff, best: Point) -> Iterator[str]:
    if best.role != THROUGHOUT:
        measured = (it for it in reversed(result.points) if it.role == THROUGHOUT and it.score is not None)
        if whole := next(measured, None):
            at = f" at {size(whole.size)}" if whole.size else ""
            yield f"With {whole.name} it is {result.said(whole.score)}{at}, for {whole.cost:.2f} times the cost."
    elif result.is_reached and not result.stopped:
        cheaper = [it for it in result.points if it.role == TRIED and it.raised]
        outcomes = "; ".join(f"with {it.name}, {figures(result, it)}" for it in cheaper[-2:])
        if outcomes:
            yield f"A list of layers does not save enough to be worth its lines: {outcomes}."
        if result.costs:
            yield f"The layers that lose the most are {listed((it.name for it in result.costs), 3)}."


def proof(result: Tradeoff) -> Proof:
    own, best = result.points[0], result.best
    assert best
    before, after = (f"the {result.metric} is {figures(result, it)}" for it in (own, best))
    worse = (it for it, is_worse in _costs(result, best) if is_worse and it.before != it.after)
    price = " ".join(map(_in_a_sentence, worse))
    return Proof(best.name, before, after, price, figures=before_and_after(result))
