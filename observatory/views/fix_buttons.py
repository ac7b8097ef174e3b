"""Provide the buttons that put a fix into a notebook's cells, and run those that must run again."""

from __future__ import annotations

import anywidget
import traitlets

from observatory.views.source import bundled


class FixButtons(anywidget.AnyWidget):
    """All of it happens in the browser, on the user's click. See `frontend/src/fix/`."""

    reruns = traitlets.List(traitlets.Dict()).tag(sync=True)
    own_id = traitlets.Unicode().tag(sync=True)
    """By this the front end finds the widget's view, and from that the notebook."""

    def __init__(self, reruns: list[dict[str, str | None]]) -> None:
        self._esm, self._css = bundled("fix.js"), bundled("fix.css")
        super().__init__(reruns=reruns)
        self.own_id = self.model_id
