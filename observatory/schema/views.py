"""Define the kinds of view.

A lens yields these, and needs no JavaScript. `frontend/src/protocol/views.ts` mirrors them.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from observatory.schema.plain import plain

Tone = Literal["error", "warning", "good", "muted"] | None


@dataclass(frozen=True)
class Link:
    """This is a place to go: a record and, with `node`, a node of its graph."""

    record: int
    node: str | None = None
    method: str | None = None
    overlay: str | None = None
    """This is the title of the overlay to paint on that graph."""
    tab: Literal["graph", "details"] | None = None
    """This says which side of the record to open. By default it is the graph, unless the record has none or failed."""


@dataclass
class View:
    type: ClassVar[str]
    title: str
    note: str = field(default="", kw_only=True)
    """This sentence under the title says how to read the view, or what it leaves out."""

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type, **strict_json(plain(self))}


@dataclass
class Facts(View):
    type = "facts"
    items: Mapping[str, Any]

    def to_json(self) -> dict[str, Any]:
        items = [[str(name), _cell(value)] for name, value in self.items.items()]
        return {**super().to_json(), "items": items}


@dataclass
class Table(View):
    type = "table"
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    links: Sequence[Link | None] = ()
    """There is none, or one for each row, and so it is with `tones`."""
    tones: Sequence[Tone] = ()
    bars: Sequence[str] = ()
    """These are the columns whose numbers are also drawn as bars."""
    minor: Sequence[str] = field(default=(), kw_only=True)
    """These are the columns that a narrow terminal leaves out first."""
    depths: Sequence[int] = field(default=(), kw_only=True)
    """For a tree, this has each row's depth.

    A row sums up the deeper rows that follow it, and its first cell is a path.
    """

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "rows": [[_cell(value) for value in row] for row in self.rows]}


@dataclass
class Log(View):
    type = "log"
    text: str
    levels: str = ""
    """This is empty, or has a letter for each line: E, W, I or D."""


@dataclass
class Code(View):
    """Text to copy, such as a command or a script."""

    type = "code"
    text: str


@dataclass
class Series:
    name: str
    x: Sequence[float | str]
    y: Sequence[float | None]
    links: Sequence[Link | None] = ()
    tones: Sequence[Tone] = ()

    def __post_init__(self) -> None:
        # A range or an array would go to the browser as a description of itself.
        self.x, self.y = list(self.x), list(self.y)


@dataclass
class Chart(View):
    type = "chart"
    series: Sequence[Series]
    style: Literal["line", "bar", "scatter"] = "line"
    x_label: str = ""
    y_label: str = ""


@dataclass
class Tile:
    path: Sequence[str]
    """The names of the groups that hold it, outermost first, and then its own."""
    value: float
    category: str = ""
    """Each category has a colour."""
    link: Link | None = None


@dataclass
class Treemap(View):
    """Parts of a whole, as nested rectangles whose areas are their values."""

    type = "treemap"
    tiles: Sequence[Tile]
    unit: str = ""


@dataclass
class Span:
    label: str
    start: float
    length: float
    lane: str = ""
    band: tuple[float, float] | None = None
    """Where set, the span covers this range of the vertical axis, as a tensor does in a memory plan."""
    tone: Tone = None
    link: Link | None = None


@dataclass
class Timeline(View):
    type = "timeline"
    spans: Sequence[Span]
    x_label: str = "seconds"
    y_label: str = ""


@dataclass
class OrderItem:
    name: str
    state: Literal["changed", "unchanged", "inactive", "pending", "failed"]
    depth: int = 0
    seconds: float | None = None
    summary: str = ""
    why: str = ""
    link: Link | None = None


@dataclass
class Arc:
    """This is the constraint that `first` runs before `then`."""

    first: str
    then: str
    state: Literal["default", "added", "dropped"] = "default"
    on: bool = True


@dataclass
class Order(View):
    """Steps in order, with the constraints between them."""

    type = "order"
    items: Sequence[OrderItem]
    arcs: Sequence[Arc] = ()
    problem: str = ""
    question: Mapping[str, Any] | None = None
    """With a `lens` key, the user can switch arcs: that lens's `respond` gets this and the `arcs` that are on."""


@dataclass
class Box:
    id: str
    column: int
    label: str
    detail: str = ""
    tone: Tone = None
    link: Link | None = None


@dataclass
class Flow(View):
    """Boxes in columns, joined from left to right."""

    type = "flow"
    columns: Sequence[str]
    boxes: Sequence[Box]
    edges: Sequence[tuple[str, str, Tone]]


@dataclass
class LikelyToken:
    text: str
    probability: float


@dataclass
class Token:
    text: str
    tone: Tone = None
    detail: str = ""
    sides: Sequence[Sequence[LikelyToken]] = ()
    """For each of the view's `sides`, this has its likeliest tokens here."""
    link: Link | None = None


@dataclass
class Tokens(View):
    """Shows a generated text, token by token. A click on one shows its candidates."""

    type = "tokens"
    tokens: Sequence[Token]
    prompt: str = ""
    sides: Sequence[str] = ()
    legend: Sequence[tuple[Tone, str]] = ()
    selected: int | None = None


@dataclass
class Private(View):
    """This is a view of the user's data, for the process that recorded it. A report gets `otherwise`."""

    type = "private"
    view: View
    otherwise: View | None = None


@dataclass
class Overlay(View):
    """Numbers or categories, by node id, to paint on a record's graph. Yield it from `record_views`."""

    type = "overlay"
    values: Mapping[str, float | str]
    method: str = "forward"
    unit: str = ""
    fold: Literal["sum", "min", "max"] = "sum"
    """This says how a folded group sums up its numbers. With "min", low is bad."""


@dataclass
class GraphPlace:
    session: int
    record: int
    method: str
    key: str
    label: str


@dataclass
class Diff(View):
    type = "diff"
    left: GraphPlace
    right: GraphPlace


VIEW_TYPES: dict[str, type[View]] = {view.type: view for view in View.__subclasses__() if view is not Private}


def resolved(views: Iterable[View], shared: bool) -> Iterator[View]:
    """`shared` says that they are going into a file."""
    for view in views:
        if not isinstance(view, Private):
            yield view
        elif chosen := view.otherwise if shared else view.view:
            yield chosen


def strict_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become the words for them."""
    if isinstance(value, dict):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def _cell(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_cell(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(str(_cell(item)) for item in value)
    return strict_json(value)
