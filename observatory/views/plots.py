"""Draw views as matplotlib figures. It uses the Figure API, so pyplot's state is never touched."""

from __future__ import annotations

import io
import itertools
import math
import numbers
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from observatory.schema.views import Chart, Facts, Flow, Order, Table, Timeline, View
from observatory.views.text import cell_text

_TONES = {"error": "#d55e00", "warning": "#e69f00", "good": "#009e73", "muted": "#999999", None: "#0072b2"}
_MOST_BARS = 25
_MOST_ROWS = 15
_LONGEST_CELL = 40
_NOTE_LETTERS_PER_INCH = 14


class _Displayable(Figure):
    """Shows itself in a notebook even where pyplot, which would set that up, was never imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def plottable(views: Iterable[View]) -> list[View]:
    """Returns those that can be drawn, with true charts first, then tables that have figures, then bare text."""
    drawn = [view for view in views if isinstance(view, (Chart, Timeline, Order, Flow, Table, Facts))]
    return sorted(drawn, key=_rank)


def _rank(view: View) -> int:
    if isinstance(view, Table) and view.bars:
        return 1
    return 2 if isinstance(view, (Table, Facts)) else 0


def plot(view: View, axes: Axes | None = None) -> Figure:
    axes = axes or _Displayable(figsize=(8, 4), layout="constrained").add_subplot()
    match view:
        case Chart():
            _chart(axes, view)
        case Timeline():
            _timeline(axes, view)
        case Order():
            _ranked(axes, [(item.name, item.seconds or 0.0) for item in view.items], "seconds")
        case Table() if view.bars:
            column = list(view.columns).index(view.bars[0])
            _ranked(axes, [(str(row[0]), row[column]) for row in view.rows], view.bars[0])
        case Table():
            _cells(axes, list(view.columns), view.to_json()["rows"])
        case Facts():
            _cells(axes, None, view.to_json()["items"])
        case Flow():
            _flow(axes, view)
    _heading(axes, view)
    axes.spines[["top", "right"]].set_visible(False)
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure


def _heading(axes: Axes, view: View) -> None:
    """The note goes with the title, as it says how to read the figure and what that leaves out."""
    inches = axes.get_window_extent().width / axes.figure.dpi
    note = textwrap.wrap(view.note.replace("`", ""), max(20, round(_NOTE_LETTERS_PER_INCH * inches)))
    if note:
        place: dict[str, Any] = {"xycoords": "axes fraction", "xytext": (0, 5), "textcoords": "offset points"}
        axes.annotate(_literal("\n".join(note)), (0, 1), va="bottom", fontsize=8, color="#666666", **place)
    axes.set_title(_literal(view.title), loc="left", pad=8 + 10 * len(note))


def _literal(text: object) -> str:
    return str(text).replace("$", r"\$")


def _chart(axes: Axes, chart: Chart) -> None:
    names = list(dict.fromkeys(x for series in chart.series for x in series.x if isinstance(x, str)))
    places = sorted({x for series in chart.series for x in series.x if not isinstance(x, str)})
    step = min((b - a for a, b in itertools.pairwise(places)), default=1.0)
    width = 0.8 * step / max(1, len(chart.series))
    for index, series in enumerate(chart.series):
        x = [names.index(value) if isinstance(value, str) else value for value in series.x]
        y = [value if value is not None and math.isfinite(value) else math.nan for value in series.y]
        label = _literal(series.name)
        if chart.style == "bar":
            axes.bar([at + (index - (len(chart.series) - 1) / 2) * width for at in x], y, width, label=label)
        else:
            axes.plot(
                x,
                y,
                marker=_marker(chart, len(x)),
                label=label,
                linestyle="-" if chart.style == "line" else "",
                zorder=2 - index / 100,  # Where points coincide the first series shows, as in the explorer.
            )
        for at, value, given, tone in zip(x, y, series.y, series.tones or [None] * len(x), strict=True):
            if given is not None and math.isnan(value):
                axes.axvline(at, color=_TONES["muted"], linestyle=":")
                axes.annotate(str(given), (at, 0.95), xycoords=("data", "axes fraction"), ha="center")
            elif tone in ("error", "warning"):
                axes.plot(at, value, "x", color=_TONES[tone])
    if names:
        axes.set_xticks(
            range(len(names)),
            map(_literal, names),
            rotation=45 if len(names) > 6 else 0,
            ha="right" if len(names) > 6 else "center",
        )
    axes.set(xlabel=_literal(chart.x_label), ylabel=_literal(chart.y_label))
    if len(chart.series) > 1:
        axes.legend()


def _marker(chart: Chart, points: int) -> str:
    if chart.style == "scatter":
        return "o" if points < 200 else "."
    return "." if points < 200 else ""


def _timeline(axes: Axes, timeline: Timeline) -> None:
    lanes = list(dict.fromkeys(span.lane for span in timeline.spans if span.band is None))
    for span in timeline.spans:
        low, high = span.band or (lanes.index(span.lane) - 0.4, lanes.index(span.lane) + 0.4)
        colour = _TONES[span.tone]
        axes.add_patch(
            Rectangle(
                (span.start, low), span.length, high - low, facecolor=colour, edgecolor="white", linewidth=0.5
            )
        )
    axes.autoscale()
    if lanes:
        axes.set_yticks(range(len(lanes)), map(_literal, lanes))
        axes.invert_yaxis()
    axes.set(xlabel=_literal(timeline.x_label), ylabel=_literal(timeline.y_label))


def _ranked(axes: Axes, bars: Sequence[tuple[str, Any]], unit: str) -> None:
    figures = (bar for bar in bars if isinstance(bar[1], numbers.Real) and math.isfinite(bar[1]))
    largest = sorted(figures, key=lambda bar: bar[1])[-_MOST_BARS:]
    axes.barh(range(len(largest)), [value for _, value in largest], color=_TONES[None])
    axes.set_yticks(range(len(largest)), [_literal(name) for name, _ in largest], fontsize="small")
    axes.set_xlabel(
        _literal(unit) + (f" (the largest {len(largest)} of {len(bars)})" if len(bars) > len(largest) else "")
    )


def _cells(axes: Axes, columns: list[str] | None, rows: list[list[Any]]) -> None:
    def short(cell: Any) -> str:
        return _literal(cell_text(cell, _LONGEST_CELL))

    axes.set_axis_off()
    if not rows:
        axes.text(0, 0.9, "none")
        return
    cells = [list(map(short, row)) for row in rows[:_MOST_ROWS]]
    table = axes.table(
        cells, colLabels=columns and list(map(short, columns)), loc="upper left", cellLoc="left"
    )
    table.auto_set_column_width(range(len(cells[0])))
    if len(rows) > _MOST_ROWS:
        axes.text(0, 0, f"The first {_MOST_ROWS} of {len(rows):,} rows.")


def _flow(axes: Axes, flow: Flow) -> None:
    places: dict[str, tuple[int, int]] = {}
    for box in flow.boxes:
        places[box.id] = box.column, sum(column == box.column for column, _ in places.values())
        frame = {"boxstyle": "round", "facecolor": "white", "edgecolor": _TONES[box.tone]}
        axes.text(*places[box.id], _literal(box.label), ha="center", va="center", bbox=frame)
    for start, end, tone in flow.edges:
        axes.plot(*zip(places[start], places[end], strict=True), color=_TONES[tone])
    axes.set_xticks(range(len(flow.columns)), map(_literal, flow.columns))
    axes.set(
        yticks=[],
        xlim=(-0.5, len(flow.columns) - 0.5),
        ylim=(max((row for _, row in places.values()), default=0) + 0.5, -0.5),
    )
