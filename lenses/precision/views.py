"""Show the trade-off as charts and a table, and each setting's code and layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from observatory.lens import (
    Chart,
    Code,
    Facts,
    Link,
    Overlay,
    Record,
    Series,
    Table,
    Tone,
    View,
    duration,
    size,
)
from observatory.schema.precision import (
    AGREEMENT,
    ESTIMATED,
    PRESENT,
    SETTING,
    SQNR,
    THROUGHOUT,
    TRIED,
    Point,
    Tradeoff,
)

from . import words

_PAINT = "Precision"
_BEST = "recommended"
_AS_GOOD_AS_EXACT_DB = 80.0
"""Only a setting that quantizes next to nothing gets above this."""

_COSTS: dict[str, tuple[str, Callable[[Point], float | None]]] = {
    "share at higher precision": ("% of the work at higher precision", lambda it: 100 * it.share),
    "size": ("size of the program, MB", lambda it: it.size and it.size / 1e6),
    "time": ("an inference, ms", lambda it: it.latency and it.latency * 1e3),
    "partitions": ("partitions", lambda it: it.partitions),
}


def tradeoff_views(record: Record) -> Iterator[View]:
    result = record.read(Tradeoff)
    settings = {it.data["point"]: it.id for it in record.children if it.kind == SETTING}
    links = {
        id(it): Link(settings[at], overlay=_PAINT, tab="details")
        for at, it in enumerate(result.points)
        if at in settings
    }
    yield Facts("Search", {"Outcome": _bare(words.title(result))})
    if moved := [[it.name, it.before, it.after] for it in words.before_and_after(result)]:
        yield Table("Before and after", ["figure", "your setting", "the best setting"], moved)
    if remarks := {heading: _bare(text) for heading, text in words.remarks(result)}:
        yield Facts("In detail", remarks)
    measured = [it for it in result.points if it.score is not None]
    limits = _limits(result)
    charts = [
        _chart(result, f"Accuracy against {name}", label, cost, links, limits.get(name))
        for name, (label, cost) in sorted(_COSTS.items(), key=lambda pair: pair[0] not in limits)
        if len({cost(it) for it in measured} - {None}) > 1
    ]
    yield from charts[:1]
    yield _settings_table(result, links)
    if (best := result.best) and best.code:
        yield Code("Code of the best setting", best.code, note=f"That is {best.name}.")
    yield from charts[1:]
    if result.costs:
        yield _costs_table(record, result)


def _costs_table(record: Record, result: Tradeoff) -> Table:
    raised = result.best.raised if result.best else {}
    note = f"The output's SQNR when only that layer is quantized, in {result.level}."
    if result.metric == AGREEMENT:
        note += " The scores' mean is taken out first."
    return Table(
        "Layers that lose the most",
        ["layer", "weights, dB", "activations, dB", "both, dB", "now in"],
        [
            [it.name, it.weights, it.activations, it.both, raised.get(it.name, result.level)]
            for it in result.costs
        ],
        [Link(record.sources[0], next(iter(result.layers.get(it.name, ())), None)) for it in result.costs],
        note=note,
    )


def _settings_table(result: Tradeoff, links: dict[int, Link]) -> Table:
    points = sorted(result.points, key=lambda it: (it.cost, it.least))
    columns: dict[str, Callable[[Point], object]] = {
        "setting": lambda it: it.name,
        "kind": lambda it: _kind(result, it),
        _unit(result): lambda it: it.score,
        "held out": lambda it: it.held_out,
        "raised, %": lambda it: 100 * it.share,
        "cost": lambda it: it.cost,
        "bytes": lambda it: it.size,
        "partitions": lambda it: it.partitions,
        "ms": lambda it: it.latency and it.latency * 1e3,
        "why it was refused": lambda it: _bare(it.refused),
    }
    note = "The cost counts the bits that are stored and computed with: yours is 1, and twice the bits is 2. "
    if result.has_limits:  # The size and the time are then what counts.
        del columns["raised, %"], columns["cost"]
        note = ""
    return Table(
        "Settings",
        list(columns),
        [[cell(point) for cell in columns.values()] for point in points],
        [links.get(id(it)) for it in points],
        [_tone(result, it) for it in points],
        minor=["partitions"] if result.has_limits else ["ms", "partitions", "raised, %"],
        note=f"{note}An estimate was run in PyTorch, and not lowered. Choose a row, or a point of a chart, for its "
        "code and its layers.",
    )


def setting_views(record: Record) -> Iterator[View]:
    result = record.root.read(Tradeoff)
    point = result.points[record.data["point"]]
    facts = {
        result.metric: _bare(words.figures(result, point)),
        "Checked by": "PyTorch alone; it is untried" if point.role == ESTIMATED else result.checked_by,
        "Work at higher precision": point.raised and f"{point.share:.0%}",
        "Cost": point.raised and f"{point.cost:.2f} times yours",
        "Size": point.size and size(point.size),
        "Partitions": point.partitions,
        f"An inference on {result.timed_on or 'this machine'}": duration(point.latency),
    }
    yield Facts(point.name, {name: value for name, value in facts.items() if value})
    if point.code:
        yield Code(
            "Code of this setting",
            point.code,
            note="It goes where you quantize, once the quantizer or config is set up.",
        )
    if point.raised:
        links = [
            Link(record.id, next(iter(result.layers.get(it, ())), None), overlay=_PAINT)
            for it in point.raised
        ]
        yield Table("Layers at higher precision", ["layer", "precision"], list(point.raised.items()), links)
    levels = {
        node: point.raised.get(name, result.level) for name, nodes in result.layers.items() for node in nodes
    }
    if levels:
        yield Overlay(_PAINT, levels, next(iter(record.graphs), "forward"), note=f"With {point.name}.")


def _limits(result: Tradeoff) -> dict[str, float]:
    """Returns the targets for size and time, by the names and in the units of `_COSTS`."""
    limits = {"size": (result.most_bytes or 0) / 1e6, "time": (result.most_seconds or 0) * 1e3}
    return {name: most for name, most in limits.items() if most}


def _chart(
    result: Tradeoff,
    title: str,
    label: str,
    cost: Callable[[Point], float | None],
    links: dict[int, Link],
    most: float | None,
) -> Chart:
    measured = [it for it in result.points if None not in (it.score, cost(it))]
    far_above = _far_above_the_rest(result, measured)
    series = []
    for kind in (PRESENT, _BEST, TRIED, THROUGHOUT, ESTIMATED):
        points = [it for it in measured if _kind(result, it) == kind and it not in far_above]
        if points:
            x, y = [cost(it) or 0 for it in points], [it.score for it in points]
            tones: list[Tone] = ["error" if it.refused and kind != THROUGHOUT else None for it in points]
            series.append(Series(kind, x, y, [links.get(id(it)) for it in points], tones))
    note = f"The target is {words.wish(result)}."
    if most is not None:
        series.append(Series("target", [most], [result.target]))
        note += " A setting must lie above its point, and to the left."
    if far_above:
        left_out = "; ".join(f"{it.name}, at {result.said(it.score)}" for it in far_above)
        note += f" Too high to be drawn: {left_out}."
    return Chart(title, series, "scatter", label, _unit(result), note=note)


def _far_above_the_rest(result: Tradeoff, points: list[Point]) -> list[Point]:
    """A setting that is all but exact would squeeze the others into a corner."""
    exact = [it for it in points if result.metric == SQNR and (it.score or 0) > _AS_GOOD_AS_EXACT_DB]
    if result.has_limits:  # A float model is what the others are set against.
        exact = [it for it in exact if it.role != PRESENT]
    return [] if result.best in exact or len(exact) == len(points) else exact


def _unit(result: Tradeoff) -> str:
    return "SQNR, dB" if result.metric == SQNR else result.metric


def _kind(result: Tradeoff, point: Point) -> str:
    return _BEST if point is result.best and point.role != PRESENT else point.role


def _tone(result: Tradeoff, point: Point) -> Tone:
    if point is result.best:
        return "good" if result.is_reached else "warning"
    return "muted" if point.refused or point.role == ESTIMATED else None


def _bare(text: str) -> str:
    return text.replace("`", "")
