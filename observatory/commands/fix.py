"""`observatory fix`: run a script, cure its fault, and prove the patch by running the patched copy from the start."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import math
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from observatory.commands.fatal_calls import FatalCall, fatal_call_in, in_a_child, stop_before
from observatory.commands.scratch import Scratch
from observatory.commands.script import Script
from observatory.errors import ObservatoryError
from observatory.patching.fixes import Fix
from observatory.patching.patches import FilePatch, Patch
from observatory.pipeline.judging.criterion import Aim
from observatory.pipeline.keeping.kept import aim_of
from observatory.recording import catalog, worker
from observatory.recording.failures import status_of
from observatory.schema.findings import Finding
from observatory.sessions import Session
from observatory.views import terminal
from observatory.views.stderr import say

PROVED, NO_CURE, NOTHING_TO_FIX = 0, 1, 2

_MOST_FAULTS = 3
"""That are cured one after another, each on the patched copy."""
_MOST_CURES = 2
"""For one fault, where the first one's patch does not hold."""

Files = Mapping[Path, FilePatch]
"""By their real paths, each from the user's own content to the newest."""


@dataclass
class _Run:
    """One run of the script, in a scratch folder."""

    ended_well: bool = False
    alarms: list[Finding] = field(default_factory=list)
    """As they were before any trial."""
    fix: Fix = field(default_factory=lambda: Fix(None))

    def still_has(self, earlier: _Run) -> bool:
        """By what it says, since a patch may have moved its line."""
        first = earlier.fix.finding
        return first is not None and any(
            (it.code, it.title) == (first.code, first.title) for it in self.alarms
        )


@dataclass(frozen=True)
class _Task:
    files: Files
    earlier: _Run | None = None
    """The run whose fault the files are to cure."""
    searches: bool = True
    rejected: tuple[str, ...] = ()
    fatal: FatalCall | None = None


def fix(options: argparse.Namespace) -> int:
    script = Script.named_in(options)
    catalog.check_config(catalog.parse_settings(options.set))
    if options.target_db is not None and not math.isfinite(options.target_db):
        raise ObservatoryError(f"--target-db is an SQNR in dB, not {options.target_db}.")
    if options.target_top1 is not None and not 0 < options.target_top1 <= 1:
        raise ObservatoryError(f"--target-top1 is a share such as 0.95, not {options.target_top1}.")
    script.prepare(options)
    _warm_up()
    fixer = _Fixer(script, options)
    say(f"running {script.target} in a scratch folder.")
    first = fixer.run(_Task({}))
    if fixer.is_sound(first):
        say("there is nothing to fix.")
        return NOTHING_TO_FIX
    if (files := fixer.cure({}, first, _MOST_FAULTS)) is None:
        say(f"no patch was proved. {first.fix.verdict if first.fix.finding and not first.fix else ''}")
        return NO_CURE
    sys.stdout.flush()
    for file in files.values():
        sys.stdout.buffer.write(file.diff_bytes)
    sys.stdout.flush()
    say("proved: the patched copy runs from the start, and the finding is gone.")
    return _apply(files) if options.apply else PROVED


def _warm_up() -> None:
    """Each run is a fork, so the slow imports are made once."""
    if worker.can_fork():
        with contextlib.suppress(ImportError), contextlib.redirect_stdout(sys.stderr):
            importlib.import_module("executorch.exir")


def _apply(files: Files) -> int:
    try:
        for path, file in files.items():
            if path.read_bytes() != file.before:
                say(f"{path} has changed meanwhile, so nothing was written.")
                return NO_CURE
        for path, file in files.items():
            draft = path.with_name(f".{path.name}.observatory")
            draft.write_bytes(file.after)
            shutil.copymode(path, draft)
            draft.replace(path)
            say(f"wrote {os.path.relpath(path)}.")
    except OSError as error:
        say(f"cannot write {error.filename}: {error.strerror}.")
        return NO_CURE
    return PROVED


@dataclass
class _Fixer:
    script: Script
    options: argparse.Namespace

    @property
    def target(self) -> float | None:
        """Where one is given, the search for a quantization takes the place of that for a cure."""
        given: float | None = (
            self.options.target_top1 if self.options.target_db is None else self.options.target_db
        )
        return given

    def is_sound(self, run: _Run) -> bool:
        if self.target is None:
            return run.ended_well and not run.alarms
        return run.ended_well and bool(run.fix.investigation and run.fix.investigation.control_is_sound)

    def cure(self, files: Files, run: _Run, faults_left: int) -> Files | None:
        """The files with which the fault of `run` is gone, and with it any that then came to light."""
        rejected: tuple[str, ...] = ()
        while run.fix.proof and run.fix.patches:
            for patch in run.fix.patches:
                say(f"proving the patch for {run.fix.proof.change}.")
                patched = _with_patch(files, patch)
                after = self.run(_Task(patched, run, faults_left > 1 and self.target is None))
                if (result := self._go_on(patched, run, after, faults_left)) is not None:
                    return result
                say(f"that patch does not hold{f': {after.alarms[0].title}' if after.alarms else ''}.")
            rejected += (run.fix.proof.change,)
            if len(rejected) == _MOST_CURES or self.target is not None:
                break
            run = self.run(_Task(files, rejected=rejected))
        return None

    def _go_on(self, patched: Files, before: _Run, after: _Run, faults_left: int) -> Files | None:
        if self.is_sound(after):
            return patched
        if self.target is not None or after.still_has(before):
            return None
        if faults_left > 1 and (more := self.cure(patched, after, faults_left - 1)) is not None:
            return more
        # A warning that the patch has neither caused nor was meant to cure does not speak against it.
        known = {it.code for it in before.alarms}
        others = (
            it.severity == "warning"
            and it.code != getattr(before.fix.finding, "code", "")
            and (it.code in known or not before.ended_well)
            for it in after.alarms
        )
        if not (after.ended_well and all(others)):
            return None
        say(f"a warning is left: {after.alarms[0].title}.")
        return patched

    def run(self, task: _Task) -> _Run:
        with tempfile.TemporaryDirectory(prefix="observatory-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            home = [] if self.script.is_module else [Path(self.script.target).resolve().parent]
            scratch = Scratch(folder / "root", [Path.cwd(), *home])
            for path, file in task.files.items():
                scratch.write(path, file.after)
            code = in_a_child(self._run_in_the_copy, task, scratch, folder)
            if (folder / "result").exists():
                result: _Run | ObservatoryError = pickle.loads((folder / "result").read_bytes())
                if isinstance(result, ObservatoryError):
                    raise result
                return result
            is_first_crash = code < 0 and not (task.fatal or task.earlier)
            fatal = fatal_call_in(folder / "fix.obs") if is_first_crash else None
        return self.run(replace(task, fatal=fatal)) if fatal else _Run()

    def _run_in_the_copy(self, task: _Task, scratch: Scratch, folder: Path) -> None:
        os.dup2(2, 1)  # Only the diff goes to stdout.
        script = self.script
        if not script.is_module:
            script = replace(script, target=str(scratch.inside(script.target)))
        scratch.enter()
        if task.fatal:
            stop_before(task.fatal)
        self.options.set = [*self.options.set, "cures.automatic=false"]
        if not task.searches:
            self.options.set.append("cures.trials=0")
        try:
            with script.begin_session(self.options, folder / "fix.obs") as session:
                if not hasattr(session, "fix"):
                    raise ObservatoryError("The lens that tries cures is switched off.")
                session._lenses()["cures"].config.rejected = task.rejected
                result: _Run | ObservatoryError = self._examine(session, script.run(), task, scratch)
        except ObservatoryError as error:
            result = error
        (folder / "result").write_bytes(pickle.dumps(result))

    def _reach(self, session: Session, target: float, task: _Task) -> Fix:
        if not hasattr(session, "precision"):
            raise ObservatoryError("The lens that searches for a quantization is switched off.")
        metric = None if self.options.target_top1 is None else "agreement"
        fix: Fix = session.precision(target, metric=metric, trials=None if task.searches else 0)
        if fix:
            say(fix.verdict)
        return fix

    def _examine(self, session: Session, ending: BaseException | None, task: _Task, scratch: Scratch) -> _Run:
        if isinstance(ending, KeyboardInterrupt):
            raise ObservatoryError("The script was interrupted.")
        run = _Run(status_of(ending) == "ok", [it for it in session.findings if it.severity != "note"])
        if self.target is not None:
            run.fix = self._reach(session, self.target, task)
        elif task.searches and _calls_for_a_search(session, run, task):
            run.fix = session.fix()
            first = [_as_the_user_has_it(it, scratch) for it in session.findings if it.severity != "note"][:1]
            terminal.print_findings(terminal.console(stderr=True), first)
        run.fix.patches = [
            Patch(tuple(_of_the_original(it, scratch) for it in patch.files)) for patch in run.fix.patches
        ]
        return run


def _calls_for_a_search(session: Session, run: _Run, task: _Task) -> bool:
    """Once the script runs and is right, what is only slow or big is left to another `fix`."""
    if task.earlier is None:
        return bool(run.alarms or task.fatal)
    is_right = run.ended_well and all(aim_of(session, it) in (None, Aim.FAST, Aim.SMALL) for it in run.alarms)
    return not is_right and not run.still_has(task.earlier)


def _as_the_user_has_it(finding: Finding, scratch: Scratch) -> Finding:
    file = finding.where.file and str(scratch.outside(finding.where.file))
    return replace(finding, where=replace(finding.where, file=file))


def _of_the_original(copy: FilePatch, scratch: Scratch) -> FilePatch:
    file = os.path.realpath(scratch.outside(copy.file))
    return replace(copy, file=file, name=file)


def _with_patch(files: Files, patch: Patch) -> Files:
    new = {Path(it.file): it for it in patch.files}
    return {**files, **{path: replace(it, before=files.get(path, it).before) for path, it in new.items()}}
