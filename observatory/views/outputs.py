"""Decide where observatory's outputs go among those of the notebook cell that is running."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from IPython.display import DisplayHandle

from observatory.views.summary import QUIET_STYLE, prose

if TYPE_CHECKING:
    from anywidget import AnyWidget

Bundle = dict[str, Any]

_reserved: list[DisplayHandle] = []
"""These places are kept for outputs to come, in the order in which they stand. The first may hold the progress bar."""
_has_progress_bar = False


def reserve(count: int) -> None:
    """Keeps places for outputs that are not ready yet, so that they come before whatever the cell shows next."""
    while len(_reserved) < count:
        handle = DisplayHandle()
        handle.display({}, raw=True)
        _reserved.append(handle)


def show(bundle: Bundle, metadata: dict[str, Any] | None = None) -> DisplayHandle:
    """Shows the output in the first place that was kept, or else at the end of the cell."""
    global _has_progress_bar
    _has_progress_bar = False
    if _reserved:
        handle = _reserved.pop(0)
        handle.update(bundle, metadata=metadata, raw=True)
    else:
        handle = DisplayHandle()
        handle.display(bundle, metadata=metadata, raw=True)
    return handle


def show_widget(widget: AnyWidget) -> None:
    """Its text is left empty, as the plain output before it says the same to a reader without a kernel."""
    if widget.comm is not None and (bundle := widget._repr_mimebundle_()):
        show({**bundle[0], "text/plain": ""}, bundle[1])


def show_progress(text: str) -> None:
    """A cell has one progress bar. The next output takes its place."""
    global _has_progress_bar
    reserve(1)
    _has_progress_bar = True
    # No search knows how many of its trials it will need, so the bar shows no share.
    bar = '<progress style="width:90px;margin-right:8px;vertical-align:middle"></progress>'
    html = f'<div class="observatory-progress" style="{QUIET_STYLE}">{bar}observatory: {prose(text)}</div>'
    _reserved[0].update({"text/html": html, "text/plain": f"observatory: {text}"}, raw=True)


def end_cell() -> None:
    """Takes the progress bar away, and gives up the places that were not needed."""
    if _has_progress_bar:
        show({})
    _reserved.clear()
