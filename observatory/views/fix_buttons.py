"""The buttons that put a fix into a notebook's cells, and run those that must run again."""

from __future__ import annotations

from typing import TYPE_CHECKING

import anywidget
import traitlets

from observatory.views.source import bundled

if TYPE_CHECKING:
    from observatory.patching.fixes import Fix


class FixButtons(anywidget.AnyWidget):
    """All of it happens in the browser, on the user's click. See `frontend/src/fix/`."""

    reruns = traitlets.List(traitlets.Dict()).tag(sync=True)
    own_id = traitlets.Unicode().tag(sync=True)
    """By this the front end finds the widget's view, and from that the notebook."""

    def __init__(self, fix: Fix) -> None:
        self._esm, self._css = bundled("fix.js"), bundled("fix.css")
        super().__init__(reruns=_reruns(fix))
        self.own_id = self.model_id


def _reruns(fix: Fix) -> list[dict[str, str | None]]:
    """Where no proof has told which cells must run again, they are at least the corrected ones."""
    before = {it.name: it.before.decode(it.encoding).strip("\n") for it in fix.patches[0].files}
    cells = [(it.id, it.name, it.source) for it in fix.reruns]
    cells = cells or [(None, name, source) for name, source in fix.cells.items()]
    return [
        {"id": cell_id, "name": name, "before": before.get(name, source), "after": source}
        for cell_id, name, source in cells
    ]
