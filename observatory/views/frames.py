"""Render views as pandas frames."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import pandas

from observatory.schema.views import Chart, Facts, Order, Table, Timeline, View

TABULAR = (Table, Order, Chart, Timeline, Facts)
"""These are the kinds that have a frame, the most table-like first."""


def to_frame(view: View) -> pandas.DataFrame:
    match view:
        case Table():
            # The rows of a tree that only sum up others are left out, so that a column can be summed.
            sums = {index for index, (own, following) in enumerate(pairwise(view.depths)) if following > own}
            rows = [list(row) for index, row in enumerate(view.rows) if index not in sums]
            return pandas.DataFrame(rows, columns=list(view.columns))
        case Order():
            return _of_fields(view.items, "name", "state", "depth", "seconds", "summary", "why")
        case Timeline():
            return _of_fields(view.spans, "label", "lane", "start", "length")
        case Chart():
            points = [(each.name, x, y) for each in view.series for x, y in zip(each.x, each.y, strict=True)]
            return pandas.DataFrame(points, columns=["series", view.x_label or "x", view.y_label or "y"])
        case Facts():
            return pandas.DataFrame(list(view.items.items()), columns=["name", "value"])
    raise TypeError(f"A {view.type} view has no frame.")


def _of_fields(items: Sequence[object], *fields: str) -> pandas.DataFrame:
    return pandas.DataFrame(
        [[getattr(item, field) for field in fields] for item in items], columns=list(fields)
    )
