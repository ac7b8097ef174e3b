"""A notebook's sessions, and the line that sums up each cell."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import Any

from IPython.display import display

from observatory import catalog
from observatory.errors import ObservatoryError
from observatory.findings import Finding
from observatory.notebook import live
from observatory.recording import active, api
from observatory.recording.recorder import Recorder
from observatory.sessions import Session
from observatory.views import words
from observatory.views.summary import escaped, finding_html

_FINDINGS_SHOWN = 3
_CALLS_NAMED = 6


class Kernel:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.sessions: list[Session] = []
        self._path = api.default_path()
        self._main: Session | None = None
        self._observed: Session | None = None
        self._records_told: dict[Session, int] = {}

    def attach(self) -> None:
        self.start("notebook", {})
        self.shell.events.register("pre_run_cell", self._before_cell)
        self.shell.events.register("post_run_cell", self._after_cell)

    def detach(self) -> None:
        self.shell.events.unregister("pre_run_cell", self._before_cell)
        self.shell.events.unregister("post_run_cell", self._after_cell)
        Recorder.cell = None
        for session in self.sessions[::-1]:
            session.stop()

    def start(self, name: str, config: catalog.Config) -> None:
        catalog.check_config(config)  # A typing error must not end the session that is running.
        self.stop()
        self._main = self._begin(name, config)
        if self._main.status == "running":
            say(f"recording {self._main.name!r} to {shown_path(self._path)}. %observatory shows it.")

    def stop(self) -> None:
        if self._main is not None:
            self._main.stop()

    def observe_this_cell(self, name: str, config: catalog.Config) -> None:
        self._observed = self._begin(name, config)

    def newest(self) -> Session:
        """The notebook's own session; if that is empty, the last `%%observe`."""
        if self._main is None:
            raise ObservatoryError("Nothing has been recorded. `%observatory start` begins a session.")
        later = self.sessions[self.sessions.index(self._main) :]
        return (
            self._main if self._main.count() else next((it for it in later[::-1] if it.count()), self._main)
        )

    def _begin(self, name: str, config: catalog.Config) -> Session:
        self.sessions.append(api.session(name, self._path, config))
        return self.sessions[-1]

    def _before_cell(self, info: Any) -> None:
        cell = getattr(info, "cell_id", None)
        Recorder.cell = (cell, self.shell.execution_count) if cell else None
        for recorder in active.recorders:
            recorder.cell_began()

    def _after_cell(self, result: Any) -> None:
        observed, self._observed = self._observed, None
        error = result and (result.error_before_exec or result.error_in_exec)
        if observed is not None:
            observed.__exit__(None, error, None)
            display(observed)
        if self._main is not None:
            if not isinstance(error, KeyboardInterrupt):
                self._main._flush()
            self._sum_up(self._main)
        live.refresh()

    def _sum_up(self, session: Session) -> None:
        told = self._records_told.get(session, 0)
        records = session._find(after=told)
        if not records:
            return
        self._records_told = {session: records[-1].id}
        calls = Counter(record.name.partition(" #")[0] for record in records if record.parent is None)
        names = [name if count == 1 else f"{name} ×{count:,}" for name, count in calls.items()]
        if len(names) > _CALLS_NAMED:
            names[_CALLS_NAMED:] = [f"{len(names) - _CALLS_NAMED} more"]
        passes = sum(record.kind == "pass" for record in records)
        new = [it for it in session._findings() if it.severity != "note" and (it.record or 0) > told]
        parts = (
            ", ".join(names),
            words.counted(passes, "pass") if passes else "",
            words.tally(new) if new else "no warnings",
        )
        say(" · ".join(filter(None, parts)), new)


def say(line: str, findings: list[Finding] | None = None) -> None:
    shown = (findings or [])[:_FINDINGS_SHOWN]
    if len(findings or []) > len(shown):
        line += " (%observatory shows all)"
    style = "color:var(--jp-ui-font-color2,#757575);font-size:var(--jp-ui-font-size1,13px)"
    html = f'<div class="observatory-line" style="{style}">observatory: {escaped(line)}</div>'
    text = words.printable("\n".join((f"observatory: {line}", *map(str, shown))))
    display({"text/plain": text, "text/html": html + "".join(map(finding_html, shown))}, raw=True)


def shown_path(path: Path) -> str:
    """Relative where it can be, so that a shared notebook does not give away the user's folders."""
    return os.path.relpath(path) if path.absolute().is_relative_to(Path.cwd()) else str(path)
