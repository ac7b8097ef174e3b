"""`observatory fix` runs a script, searches for a cure by trials, and has each cure's patch judged."""

from __future__ import annotations

import argparse
import functools
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from observatory.commands.applying import Declined, apply
from observatory.commands.fix_archive import FixArchive
from observatory.commands.project import ScriptProject, cleaning_up_on_signals
from observatory.errors import ObservatoryError
from observatory.patching.fixes import Fix, Refutation
from observatory.patching.patches import FilePatch, Patch
from observatory.patching.sources import repository_of
from observatory.proving import RevisionRun, Ruling, judge
from observatory.proving.judge import patched_run
from observatory.proving.observations import Fault, Observation
from observatory.proving.targets import Target
from observatory.schema.judgements import NOTHING_GIVEN_UP, Answer
from observatory.views import terminal
from observatory.views.judgements import print_judgement
from observatory.views.stderr import say

if TYPE_CHECKING:
    from observatory.proving.inside.scene import Scene

PROVED, NO_CURE, NOTHING_TO_FIX = 0, 1, 2

_MOST_FAULTS = 3
"""So many faults are cured one after another, each on top of the last one's patch."""
_MOST_CURES = 3
"""So many cures of one fault are judged before it is given up."""
_LINES_OF_OUTPUT = 12

Files = Mapping[str, FilePatch]
"""It holds each patched file by its real path, from the user's own content to the newest."""


@dataclass
class _Judged:
    files: Files
    ruling: Ruling

    @property
    def label(self) -> str:
        return self.ruling.judgement.label


def fix(options: argparse.Namespace) -> int:
    with cleaning_up_on_signals():
        project = ScriptProject(options)
        target = _target_in(options)
        with FixArchive(options.output or Path(f"{project.script.name}.fix.obs")) as archive:
            project.prepare()
            say(f"running {project.script.target}, confined, so that nothing of yours changes.")
            with RevisionRun(project, {}) as original:
                if original.seen.ended_well and not (original.seen.faults or target):
                    return _nothing_to_fix(original.seen)
                fixer = _Fixer(original, target, archive)
                best = fixer.cure(original, {}, _MOST_FAULTS)
            return fixer.explain() if best is None else _hand_over(best, options.apply)


def _target_in(options: argparse.Namespace) -> Target:
    """The script may change its folder, so files are named in full."""
    figures = options.target_db, options.target_top1, options.target_mb, options.target_ms
    for file in (options.runner, *options.push):
        if file and not os.path.exists(file):
            raise ObservatoryError(f"Cannot open {file}: No such file or directory.")
    runner = options.runner and os.path.abspath(options.runner)
    return Target(*figures, options.serial, runner, tuple(map(os.path.abspath, options.push)))


def _hand_over(best: _Judged, is_to_be_applied: bool) -> int:
    print(file=sys.stderr)
    print_judgement(terminal.console(stderr=True), best.ruling.judgement)
    if best.label != "proved":
        say("this patch cured a trial, but is not proved, so it is only shown:")
        sys.stderr.write(Patch(tuple(best.files.values())).diff)
        return NO_CURE
    _print_diff(best.files)
    return _apply(best.files) if is_to_be_applied else PROVED


@dataclass
class _Fixer:
    original: RevisionRun
    target: Target
    archive: FixArchive
    first: Fix | None = None
    """It holds what the first search came to."""

    def cure(self, run: RevisionRun, files: Files, faults_left: int) -> _Judged | None:
        """Returns the first proved patch for the fault of `run`, or else one that was not refuted."""
        best = self._search_and_judge(run, files, faults_left)
        self.archive.keep(run)
        return best

    def _search_and_judge(self, run: RevisionRun, files: Files, faults_left: int) -> _Judged | None:
        unsettled, refutation = None, None
        for _ in range(1 if self.target else _MOST_CURES):
            [found] = run.call(functools.partial(_search, self.target, refutation), is_interruptible=True)
            self.first = self.first or found
            if not (found.patches and found.proof):
                break
            for patch in found.patches:
                say(f"proving the patch for {found.proof.change}.")
                judged = self._judge(run, _with_patch(files, patch), found, faults_left)
                if judged.label == "proved":
                    return judged
                say(f"that patch is {judged.label}. {judged.ruling.judgement.reason}")
                if judged.label == "unsettled":
                    unsettled = unsettled or judged
            refutation = found.refuted_by(judged.ruling.judgement.reason, judged.ruling.refuting_calls)
        return unsettled

    def _judge(self, run: RevisionRun, files: Files, found: Fix, faults_left: int) -> _Judged:
        old = {path: file.before for path, file in files.items()}
        new = {path: file.after for path, file in files.items()}
        with patched_run(self.original.project, old, new) as after:
            further = None
            if faults_left > 1 and not self.target and _has_another_fault(run.seen, after.seen):
                further = self.cure(after, files, faults_left - 1)
            is_reached = self.target.as_searched_for(found).is_reached if self.target else None
            judged = further or _Judged(files, judge(self.original, after, old, target=is_reached))
            if further and further.label != "proved" and after.seen.ended_well:
                alone = _Judged(files, judge(self.original, after, old))
                judged = alone if alone.label == "proved" else further
        if found.supposes and judged.label == "proved":
            answers = judged.ruling.judgement.answers
            guess = Answer(NOTHING_GIVEN_UP, None, found.supposes)
            answers[:] = [guess if it.question == guess.question else it for it in answers]
        self.archive.note_proof(run, found, judged.ruling.judgement, after.log)
        return judged

    def explain(self) -> int:
        """Says why there is no patch, and returns the exit code."""
        first = self.first
        searched = None if first is None else first.investigation
        if self.target and searched and searched.control_is_sound:
            say("there is nothing to fix: the target is met already.")
            return NOTHING_TO_FIX
        seen = self.original.seen
        if not (seen.ended_well or seen.faults):
            sys.stderr.write("".join(self.original.log.splitlines(True)[-_LINES_OF_OUTPUT:]))
            say(f"the script {seen.ending}, which is in no recorded call.")
        # A search for targets has given its verdict already.
        if first is not None and first.finding is not None and not (first.proof or self.target):
            say(f"no patch was proved. {first.verdict}")
        else:
            say("no patch was proved.")
        return NO_CURE


def _search(target: Target, refutation: Refutation | None, scene: Scene) -> Iterator[Fix]:
    """Runs in the process of the run whose fault is to be cured."""
    session = scene.session
    if target:
        found = target.search(session)
        say(found.verdict)
    else:
        cures = session._lens("cures")
        if refutation:
            cures.rule_out(refutation)
        causes = [it for it in scene.findings if not it.follows]
        found = session.fix(*causes[:1])
        for cause in causes[1:]:
            if not found.patches and (other := session.fix(cause)).patches:
                found = other
        if not refutation:
            subject = found.finding and (found.finding.code, found.finding.record)
            first = [it for it in session.findings if (it.code, it.record) == subject][:1]
            # A fix that is about to be judged is shown with its verdict.
            shown = [replace(it, fix="", proof=None, tried=()) for it in first] if found.patches else first
            terminal.print_findings(terminal.console(stderr=True), shown)
            print(file=sys.stderr)
    yield found


def _has_another_fault(before: Observation, after: Observation) -> bool:
    """Tells whether a patch has got past its fault, and come upon the next. A cost that was known waits for another
    `fix`."""
    if not after.faults or not before.faults:
        return False
    cured, fault = before.faults[0], after.faults[0]
    if fault.is_like(cured) and _particulars(cured, before) == _particulars(fault, after):
        return False
    return not fault.is_a_cost or not before.ended_well


def _particulars(fault: Fault, seen: Observation) -> object:
    """A patch moves lines, so a failure is known by the code that it passed through."""
    frames = seen.failure.cause.frames if seen.failure else []
    return fault.finding.where.module, fault.finding.where.op, [it.code for it in frames[1:]]


def _with_patch(files: Files, patch: Patch) -> Files:
    real = {os.path.realpath(it.file): it for it in patch.files}
    new = {
        path: replace(it, file=path, name=path, before=files.get(path, it).before)
        for path, it in real.items()
    }
    return {**files, **new}


def _nothing_to_fix(seen: Observation) -> int:
    if seen.refusal:
        say(f"the script stopped at {seen.stopped_at}, where it needs {seen.refusal.value}.")
    terminal.print_unchecked(
        terminal.console(stderr=True), (it for gaps in seen.unchecked.values() for it in gaps)
    )
    say(
        "there is nothing to fix."
        if seen.programs
        else "there is nothing to fix, as the script exports no model."
    )
    return NOTHING_TO_FIX


def _print_diff(files: Files) -> None:
    """Its paths start at the current folder or, where a file is outside that, at the top of the project."""
    here = Path.cwd()
    common = Path(os.path.commonpath([here, *files]))
    top = here if common == here else repository_of(common) or common
    if top != here:
        say(f"the diff's paths start at {top}.")
    sys.stdout.flush()
    sys.stdout.buffer.writelines(file.diff_bytes(str(top)) for file in files.values())
    sys.stdout.flush()


def _apply(files: Files) -> int:
    try:
        apply(list(files.values()))
    except Declined as why:
        say(f"{why}, so nothing was written.")
        return NO_CURE
    say(f"wrote {', '.join(map(os.path.relpath, files))}.")
    return PROVED
