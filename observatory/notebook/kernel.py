"""Run a notebook's sessions, and write the line that sums up each cell."""

from __future__ import annotations

import functools
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from IPython.display import display

from observatory import api, inspection
from observatory.analysis import scores
from observatory.analysis.unchecked import unchecked
from observatory.notebook.earlier import last_crash
from observatory.notebook.fixes import show_corrections
from observatory.notebook.proofs import Prover
from observatory.notebook.variables import Variables
from observatory.recording import active, catalog
from observatory.recording.recorder import Recorder
from observatory.schema import words
from observatory.schema.findings import Finding, Where
from observatory.sessions import Session
from observatory.views import live, outputs, stderr
from observatory.views.prose import causes_left_out, finding_lines, follows_from, nested
from observatory.views.summary import QUIET_STYLE, escaped, findings_html, prose

_FINDINGS_SHOWN = 3
_OUTPUTS_OF_A_FAILURE = 4
"""A failed cell shows at most the findings, the explorer of `%%observe`, the diff and its buttons."""
_SESSIONS_KEPT = 50
# A failing export prints its partial graph to stderr before it raises, too early for a place to be kept above it.
_STDERR_LAST = (
    '<style class="observatory-first">.jp-OutputArea:has(.observatory-first) {display:flex;flex-direction:column}'
    ".jp-OutputArea:has(.observatory-first) > * {flex:none}"
    ".jp-OutputArea:has(.observatory-first) > :has([data-mime-type$='stderr']) {order:1}"
    # Notebook 7 puts a long output in a small box that scrolls. The box's shadow has a negative margin, which would
    # pull the traceback up over the finding.
    ".jp-CodeCell.jp-mod-outputsScrolled .jp-OutputArea:has(.observatory-first)::after {display:none}"
    ".jp-OutputArea:has(.observatory-first) {--jp-cell-scrolled-output-max-height:max(80vh,24em)}</style>"
)


@dataclass
class _Told:
    """This is what the lines after earlier cells have said of a session."""

    records: int = 0
    findings: set[tuple[str, int | None, Where]] = field(default_factory=set)
    unchecked: list[str] = field(default_factory=list)
    scores: list[str] = field(default_factory=list)
    has_explained_decibels: bool = False
    variables: Variables = field(default_factory=Variables)


class Kernel:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.sessions: list[Session] = []
        """These are the newest since the extension was loaded, those of `observatory.session` included."""
        self._path = api.default_path()
        self._observed: Session | None = None
        self._cells_running = 0
        self._show_traceback = shell.showtraceback
        self._can_update_outputs = not _is_a_terminal(shell)
        self._told: dict[Session, _Told] = {}
        self.prover = Prover(shell)

    def attach(self) -> None:
        self._begin("notebook", {})
        self._follow(self._main)
        if crashed := last_crash([self._path]):
            archive, crash = crashed
            command = f"%observatory open {shlex.quote(shown_path(archive.path))}"
            say(f"the last kernel died. {command} shows what it had recorded.", [crash])
        active.watchers.append(self._follow)
        self.shell.events.register("pre_run_cell", self._before_cell)
        self.shell.events.register("post_run_cell", self._after_cell)
        live.listen(self.shell)
        self.shell.showtraceback = self._traceback_after_findings

    def detach(self) -> None:
        if self.shell.showtraceback == self._traceback_after_findings:
            self.shell.showtraceback = self._show_traceback
        self.shell.events.unregister("pre_run_cell", self._before_cell)
        self.shell.events.unregister("post_run_cell", self._after_cell)
        active.watchers.remove(self._follow)
        self.end_observing(None)
        self.stop()
        self._end_outputs()
        Recorder.cell = None

    def start(self, name: str, config: catalog.Config) -> None:
        catalog.check_config(config)  # A typing error must not end the session that is running.
        self.stop()
        self._begin(name, config)

    def stop(self) -> Session:
        self._main.stop()
        self._sum_up()
        return self._main

    def observe_this_cell(self, name: str, config: catalog.Config) -> None:
        self.end_observing(None)
        self._observed = api.session(name, self._path, config)
        del self._told[self._observed]  # Its explorer says more than a line would.

    def end_observing(self, result: Any) -> None:
        observed, self._observed = self._observed, None
        if observed is not None:
            observed.__exit__(None, _error_of(result), None)
            display(observed)
            show_corrections(observed)

    def inspect(self, files: list[str], allow_pickle: bool) -> Session:
        session = inspection.inspect(*files, path=self._path, allow_pickle=allow_pickle)
        del self._told[session]
        return session

    def newest(self) -> Session:
        """Returns the notebook's own session or, if that is empty, the last one since that recorded something."""
        later = self.sessions[self.sessions.index(self._main) + 1 :]
        return next((session for session in (self._main, *later[::-1]) if session.count()), self._main)

    def _begin(self, name: str, config: catalog.Config) -> None:
        self._main = api.session(name, self._path, config)
        if self._main.status == "running":
            say(f"recording {self._main.name!r} to {shown_path(self._path)}. %observatory shows it.")

    def _follow(self, session: Session) -> None:
        older = self.sessions[:-_SESSIONS_KEPT]  # Each may hold a file open.
        self.sessions = [*(it for it in older if it is self._main), *self.sessions[-_SESSIONS_KEPT:], session]
        self._told[session] = _Told()
        if cures := session._lenses().get("cures"):
            cures.prove = functools.partial(self.prover.prove_fix, session)  # type: ignore[attr-defined]
            cures.name_reruns = self.prover.name_reruns  # type: ignore[attr-defined]

    def _before_cell(self, info: Any) -> None:
        self._cells_running += 1
        if self._cells_running == 1:  # %%capture and %run have cells of their own inside the user's.
            cell = getattr(info, "cell_id", None)
            Recorder.cell = (str(cell), self.shell.execution_count) if cell else None
            # Some versions of IPython have counted this cell in `execution_count` by now, and some have not.
            count = len(self.shell.history_manager.input_hist_raw)
            self.prover.ran.began(cell and str(cell), count, info.raw_cell)
            if self._can_update_outputs:
                stderr.progress_bar = outputs.show_progress

    def _traceback_after_findings(self, *args: Any, **kwargs: Any) -> Any:
        """The traceback of a failed export fills many screens. It is shown at once, but below what is to come."""
        has_news = self._observed or any(it.count() > told.records for it, told in self._recording())
        if self._cells_running and self._can_update_outputs and has_news:
            outputs.reserve(_OUTPUTS_OF_A_FAILURE)
        return self._show_traceback(*args, **kwargs)

    def _recording(self) -> list[tuple[Session, _Told]]:
        return [(session, told) for session, told in self._told.items() if not session._stopped]

    def _after_cell(self, result: Any) -> None:
        if result is not None and not result.info.raw_cell.strip():
            return  # An empty cell ends without having begun.
        self._cells_running = max(0, self._cells_running - 1)
        if self._cells_running:
            return
        try:
            self._finish_cell(result)
        finally:
            self._end_outputs()

    def _end_outputs(self) -> None:
        stderr.progress_bar = None
        outputs.end_cell()

    def _finish_cell(self, result: Any) -> None:
        self.prover.ran.mark(failed=_error_of(result) is not None)
        self.end_observing(result)
        if not isinstance(_error_of(result), KeyboardInterrupt):
            for session in list(self._told):
                session._flush()
        for session, told in self._told.items():
            if session._recorder and session._recorder.recording:
                told.variables.cell_ended(session._recorder, self.shell.user_ns)
        self._sum_up()

    def _sum_up(self) -> None:
        for session, told in list(self._told.items()):
            if session._recorder is None:
                del self._told[session]
            if not session._stopped and session.count() > told.records:
                self._tell(session, told)

    def _tell(self, session: Session, told: _Told) -> None:
        told.records = session.count()
        # A later cell can show that an earlier record was at fault, so new does not mean of a new record.
        alarms = [finding for finding in session._findings() if finding.severity != "note"]
        new = [it for it in alarms if (it.code, it.record, it.where) not in told.findings]
        known_causes = causes_left_out(new, alarms)
        new = [it for it in new if it not in known_causes]
        had_alarms = bool(told.findings)
        if new:
            self.prover.note_fault(session, new[0], is_the_only_one=len(new) == len(alarms))
        told.findings = {(it.code, it.record, it.where) for it in alarms}
        gaps, known = unchecked(session), told.unchecked
        figures = scores.in_words(scores.scores_of(session))
        new_figures = [figure for figure in figures if figure not in told.scores]
        told.unchecked, told.scores = gaps, figures

        parts = (_verdict(new, alarms, had_alarms), words.left_unchecked(gaps), *new_figures)
        line = ("" if session is self._main else f"{session.name}: ") + " · ".join(filter(None, parts))
        asides = [f"Not checked: {gap}" for gap in gaps if gap not in known]
        asides += (f"{it.title}. {follows_from(cause)}" for it, cause in known_causes.items())
        if " dB" in line and not told.has_explained_decibels:
            asides.append(words.DECIBELS_MEAN)
            told.has_explained_decibels = True
        say(line, new, asides)
        show_corrections(session)


def _is_a_terminal(shell: Any) -> bool:
    """A kernel has not imported the terminal's shell, and importing it would bring in all of prompt_toolkit."""
    terminal = sys.modules.get("IPython.terminal.interactiveshell")
    return terminal is not None and isinstance(shell, terminal.TerminalInteractiveShell)


def _verdict(new: Sequence[Finding], standing: Sequence[Finding], had_alarms: bool) -> str:
    if new:
        return words.tally(new)
    if standing:
        return f"no new warnings, {words.tally(standing)} in all"
    return "no warnings any more" if had_alarms else "no warnings"


def _error_of(result: Any) -> BaseException | None:
    return (result.error_before_exec or result.error_in_exec) if result is not None else None


def say(line: str, findings: Sequence[Finding] = (), asides: Sequence[str] = ()) -> None:
    groups = nested(findings)
    if len(groups) > _FINDINGS_SHOWN:
        line += " (%observatory shows all)"
    shown = [it for cause, effects in groups[:_FINDINGS_SHOWN] for it in (cause, *effects)]
    under = "".join(f"<div>{prose(aside)}</div>" for aside in asides)
    html = f'<div class="observatory-line" style="{QUIET_STYLE}">observatory: {escaped(line)}{under}</div>'
    if any(finding.severity == "error" for finding in shown):
        html += _STDERR_LAST
    lines = (f"observatory: {line}", *asides, *finding_lines(shown))
    text = words.printable("\n".join(lines))
    outputs.show({"text/plain": text, "text/html": html + findings_html(shown)})


def shown_path(path: Path) -> str:
    """The path is relative where it can be, so that a shared notebook does not give away the user's folders."""
    return os.path.relpath(path) if path.absolute().is_relative_to(Path.cwd()) else str(path)
