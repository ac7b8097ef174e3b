"""Provide the explorer as an ipywidgets widget."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets
from IPython.display import DisplayHandle

from observatory.analysis.comparison import comparison_views, worst_first
from observatory.analysis.unchecked import unchecked
from observatory.archive.records import Record
from observatory.errors import ObservatoryError, unknown
from observatory.schema import words
from observatory.schema.findings import Finding
from observatory.schema.graph import is_within
from observatory.schema.views import Link, Table, View
from observatory.views import general, live, outline, outputs
from observatory.views.earlier import Moment, as_it_stood
from observatory.views.source import ViewSource, bundled, lens_views, packed
from observatory.views.summary import static_summary

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from observatory.sessions import Session


class Explorer(anywidget.AnyWidget):
    """Findings, the tree and the selected record; or, with `lens`, that lens's page alone."""

    selection = traitlets.Dict(default_value=None, allow_none=True).tag(sync=True)
    """`session`, `record`, `lens`, `method` and `node`, as the user last clicked. Observe it like any trait."""
    lens = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    revision = traitlets.Int(0).tag(sync=True)
    token = traitlets.Unicode().tag(sync=True)
    outline = traitlets.Bytes().tag(sync=True)

    def __init__(self, sessions: list[Session], lens: str | None = None, comparing: bool = False) -> None:
        known = {name for session in sessions for name in session._lenses()}
        if lens is not None and lens not in known:
            raise unknown("lens", lens, known)
        self._sessions = sessions
        self._source = ViewSource(sessions, comparing)
        self._moments: list[Moment] = []
        """This is how far each session had come at the end of the last cell followed. It begins empty."""
        self._stays = False
        self._esm, self._css = bundled("widget.js"), bundled("explorer.css")
        self._state_shown = self._state_now()
        self._lens_had_views = False
        self._summaries: list[DisplayHandle] = []
        super().__init__(lens=lens, token=uuid.uuid4().hex, outline=packed(self._source.outline()))
        self.on_msg(self._answer)
        live.follow(self)

    @property
    def selected(self) -> Record | None:
        """This is the record that is selected."""
        chosen = self.selection or {}
        return (
            self._source.sessions[chosen["session"]].record(chosen["record"])
            if chosen.get("record")
            else None
        )

    def select(self, target: Finding | Record | int | str | None = None, *, node: str | None = None) -> None:
        """Go to a finding or a record (also by id or name) and, with `node`, to a node or module of its graph."""
        key, link = self._locate(target)
        if node is not None:
            link = _node_link(self._source.sessions[key], link, node)
        if link is None:
            if isinstance(target, Finding):
                raise ObservatoryError(
                    f"{target.code} is about the whole session, so it has no record to go to."
                )
            raise ObservatoryError("Say what to select: a finding, a record or a node.")
        self.selection = {
            "session": key,
            "record": link.record,
            "lens": None,
            "method": link.method,
            "node": link.node,
        }

    def refresh(self) -> None:
        """Show all that has been recorded by now, also where the explorer had stayed on an earlier run."""
        if self.comm is None:
            return
        if self._stays or self._state_now() != self._state_shown:
            self._stays, self._state_shown = False, self._state_now()
            self._show(self._sessions)
            for handle in self._summaries:
                handle.update(self._summary(), raw=True)
        elif self._moments:
            return
        self._moments = [Moment.of(session) for session in self._sessions]
        self._lens_had_views = any(self.lens in it._lenses_with_views for it in self._sessions)

    def _cell_ended(self) -> None:
        if self._stays or self.comm is None:
            return
        if self._moments and self._state_now() != self._state_shown and self._is_about_an_earlier_run():
            self._stays = True
            self._show(list(map(as_it_stood, self._sessions, self._moments)))
        else:
            self.refresh()

    def _is_about_an_earlier_run(self) -> bool:
        """The text around an output speaks of what it showed then, so a later cell must not make that untrue.

        A cell that is run again has changed the notebook itself, and is followed. Otherwise a lens's page stays as
        soon as it has something to show, and the whole explorer follows its run until another replaces it.
        """
        pairs = [(Moment.of(it), then) for it, then in zip(self._sessions, self._moments, strict=True)]
        if any(now.has_rerun_a_cell_since(then) for now, then in pairs):
            return False
        if self._lens_had_views and any(now.records > then.records for now, then in pairs):
            return True
        return any(now.has_replaced_the_run_of(then) for now, then in pairs)

    def _show(self, sessions: list[Session]) -> None:
        self._source.sessions = sessions
        with self.hold_sync():
            self.outline = packed({**self._source.outline(), "stays": self._stays})
            self.revision += 1

    def to_frame(self, title: str | None = None) -> pandas.DataFrame:
        """Returns the main table, or the view with that title. The whole explorer's is its list of records."""
        from observatory.views import frames

        views = [view for kind in frames.TABULAR for view in self._views() if isinstance(view, kind)]
        return frames.to_frame(self._titled(views, title, "table"))

    def plot(self, title: str | None = None, ax: Axes | None = None) -> Figure:
        """Returns the main chart, or the view with that title, as a matplotlib figure."""
        from observatory.views import plots

        return plots.plot(self._titled(plots.plottable(self._views()), title, "chart"), ax)

    def __repr__(self) -> str:
        def verdict(session: Session) -> str:
            parts = words.tally(session._findings()), words.left_unchecked(unchecked(session))
            return f"{session.name}: {', '.join(filter(None, parts))}"

        sessions = map(verdict, self._source.sessions)
        return words.printable(f"<observatory {self.lens or 'explorer'}; {'; '.join(sessions)}>")

    def _ipython_display_(self) -> None:
        """A saved widget shows nothing on a fresh kernel, so a plain summary goes out beside it."""
        self._summaries.append(outputs.show(self._summary()))
        outputs.show_widget(self)

    def _summary(self) -> dict[str, str]:
        sessions, comparing = self._source.sessions, self._source.comparing
        views = self._views() if self.lens or comparing else []
        html = static_summary(worst_first(sessions) if comparing else sessions, self.token, self.lens, views)
        return {"text/html": html, "text/plain": repr(self)}

    def _views(self) -> list[View]:
        sessions = self._source.sessions
        for session in sessions:
            session._flush()
        if self.lens:
            return [
                view
                for session in sessions[::-1]
                if self.lens in session._lenses()
                for view in lens_views(session, self.lens)
            ]
        if self._source.comparing:
            return list(comparison_views(sessions))
        columns = ("id", "name", "kind", "lens", "region", "parent", "status", "started", "seconds")
        rows = [[getattr(record, column) for column in columns] for record in sessions[-1].find()]
        return [Table("Records", columns, rows), *general.session_views(sessions[-1])]

    def _titled(self, views: Sequence[View], title: str | None, what: str) -> View:
        for view in views:
            if title is None or view.title.lower() == title.lower():
                return view
        if not views:
            raise ObservatoryError(
                f"{f'The {self.lens} lens' if self.lens else 'This session'} has no {what} to give yet."
            )
        raise unknown(what, title, {view.title for view in views})

    def _locate(self, target: Finding | Record | int | str | None) -> tuple[int, Link | None]:
        sessions = self._source.sessions
        if target is None:
            chosen = self.selection or {"session": len(sessions) - 1}
            return chosen["session"], Link(chosen["record"]) if chosen.get("record") else None
        for key, session in reversed(list(enumerate(sessions))):
            if isinstance(target, Finding):
                if target in session._findings():
                    return key, outline.evidence_of(session, target)
            elif not isinstance(target, Record) or target._session == session:
                wanted = (
                    {"name": target} if isinstance(target, str) else {"id": getattr(target, "id", target)}
                )
                for record in session._find(last=1, **wanted):
                    return key, Link(record.id)
        raise ObservatoryError(f"{target!r} is not in this explorer.")

    def _state_now(self) -> list[object]:
        return [session._version() for session in self._sessions]

    def _answer(self, widget: object, request: dict[str, Any], buffers: object) -> None:
        try:
            if request["what"] == "newest":
                self.refresh()
                answer = packed(None)
            else:
                answer = packed(self._source.answer(request["what"], request["params"]))
        except Exception as error:
            message = (
                str(error) if isinstance(error, ObservatoryError) else f"{type(error).__name__}: {error}"
            )
            self.send({"id": request.get("id"), "error": message})
        else:
            self.send({"id": request["id"], "error": None}, [answer])


def _node_link(session: Session, within: Link | None, wanted: str) -> Link:
    """Without a record, the first of the user's calls whose graph has the node."""
    records = (
        [session.record(within.record)] if within else [it for it in session.find() if it.parent is None]
    )
    known: set[str] = set()
    for record in records:
        for method, graph in (*record.graphs.items(), *record.before.items()):
            named = [node for node in graph if wanted in (node.id, node.name)]
            if nodes := named or [it for it in graph if it.role == "op" and is_within(it.module, wanted)]:
                return Link(record.id, nodes[0].id, method)
            known.update(node.module for node in graph if node.module)
    raise unknown("node or module", wanted, known)
