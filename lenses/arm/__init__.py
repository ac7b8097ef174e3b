"""Check whether a program that is right on this machine is also right on a phone's CPU."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from observatory.formats.xnnpack import XNNPACK
from observatory.lens import (
    Aim,
    Edit,
    Finding,
    Lens,
    Metric,
    ObservatoryError,
    Record,
    Score,
    Session,
    Step,
    View,
    action,
    counted,
    listed,
    pipeline_of,
)
from observatory.pipeline.keeping import PIPELINE_KEPT, shipped_methods, tracker_of
from observatory.pipeline.running import (
    HOW_TO_SET_UP,
    ArmRunner,
    core_named,
    is_set_up,
    run_search,
    why_impossible,
)
from observatory.schema.arm import ARM_CHECK, ArmCheck
from observatory.schema.inference import INFERENCE
from observatory.schema.programs import PROGRAM, Program

from . import remedy, views
from .findings import WRONG, arm_findings, unchecked

if TYPE_CHECKING:
    from observatory.pipeline.keeping import ShippedMethod

    from .checking import Checker

_ASKED_FOR_SECONDS = 3600
"""Emulating a whole large model can take many minutes, and here the user has asked for that."""
_GRACE_SECONDS = 10
"""The worker gets this long to send what it has, once the emulator has been stopped."""


class ArmLens(Lens):
    """Runs each program whose arithmetic depends on the CPU on ExecuTorch's Arm runtime, and finds the layer."""

    name = "arm"
    aims: ClassVar = {WRONG: Aim.ACCURATE}
    provides = (ARM_CHECK,)
    needs = (PIPELINE_KEPT, PROGRAM, INFERENCE)

    @dataclass
    class Config:
        seconds: float = 60.0
        """The checks after one cell, or at the end of a script, may take this long together."""
        cores: str = ""
        """This names the cores, with commas between. By default those with their own kernels for the program are used.
        """
        whole: bool = False
        """With this, even a large program is run whole, which can take many minutes."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, str], tuple[int, bool]] = {}
        """For each method, this has the number of calls at its last check, and whether the runner was set up then."""

    def flush(self) -> None:
        if not (kept := shipped_methods(self.session)):
            return
        seconds = _ASKED_FOR_SECONDS if self.config.whole else self.config.seconds
        deadline, is_ready = time.monotonic() + seconds, is_set_up()
        # The newest comes first, as it is the one that the user is working on.
        for key, shipped in reversed(list(kept.items())):
            state = (shipped.calls if is_ready else 0, is_ready)
            if self._seen.get(key) == state:
                continue
            self._seen[key] = state
            if check := self._empty_check(shipped, key[1]):
                try:
                    self._check(shipped, check, self.config.cores, deadline, self.config.whole)
                except KeyboardInterrupt:
                    # It was offered as the way to skip this, so the user's run goes on.
                    deadline = 0

    @action
    def on_arm(
        self, samples: Any = None, *, cores: str | Sequence[str] = "", method: str | None = None
    ) -> ArmCheck:
        """Runs the newest program whole on Arm, and each of its layers alone, whatever its arithmetic.

        `samples` are as for `accuracy`. `cores` are among `cortex-a53`, `cortex-a76` and `cortex-a710`.
        """
        if why := _why_not_ready():
            raise ObservatoryError(f"Nothing can be run on Arm: {why.rstrip('.')}.")
        kept = [(key, it) for key, it in tracker_of(self.session).shipped.items() if method in (None, key[1])]
        if not kept:
            wanted = f" with a method {method!r}" if method else ""
            raise ObservatoryError(f"This session has made no program{wanted}; call `to_executorch()` first.")
        key, shipped = kept[-1]
        check = self._empty_check(shipped, key[1]) or ArmCheck(key[1], [])
        self._seen[key] = (shipped.calls, True)
        names = cores if isinstance(cores, str) else ",".join(cores)
        deadline = time.monotonic() + _ASKED_FOR_SECONDS
        return self._check(shipped, check, names or self.config.cores, deadline, True, samples)

    def _empty_check(self, shipped: ShippedMethod, method: str) -> ArmCheck | None:
        """Returns a check with no results yet, or None for a method that is the same on every CPU."""
        from observatory.pipeline.keeping import GraphCopy

        from .methods import arithmetic_of

        described = self.session.record(shipped.record).read(Program).methods.get(method)
        if described is None or not isinstance(shipped.edge.form, GraphCopy):
            return None
        arithmetic = arithmetic_of(shipped.edge.form, described)
        return ArmCheck(method, arithmetic) if arithmetic else None

    def _check(
        self,
        shipped: ShippedMethod,
        check: ArmCheck,
        names: str,
        deadline: float,
        whole: bool,
        samples: Any = None,
    ) -> ArmCheck:
        from observatory.pipeline.keeping import GraphCopy, Supplied

        from .checking import Checker
        from .methods import MethodToCheck, calls_of, usual_cores

        tracker, graph = tracker_of(self.session), shipped.edge.form
        assert isinstance(graph, GraphCopy)
        chosen = names.replace(",", " ").split() or usual_cores(check.arithmetic)
        cores = list(dict.fromkeys(map(core_named, chosen)))
        calls, check.inputs = calls_of(self.session, shipped, check.method)
        if samples is not None:
            given = Supplied(samples, None, None).samples_for(shipped.edge)
            calls = [replace(it, method=check.method) for it in given]
            check.inputs = f"{counted(len(calls), 'sample')} of yours"
        seconds = deadline - time.monotonic()
        if why := _why_not_ready() or _obstacle(sorted(graph.delegates.keys() - {XNNPACK}), calls, seconds):
            check.leave_out(why)
            self._new_step(None, shipped, check).finish()
            return check
        method = MethodToCheck(graph, calls, tracker.pipeline_after(shipped.record), shipped.runnable_pte)
        with self._new_step("device", shipped, check) as step:
            _run_in_a_worker(step, Checker(method, check, cores, seconds, whole), seconds + _GRACE_SECONDS)
        checked: ArmCheck = step.data
        if checked.faulty:
            tracker.runners[step.id] = ArmRunner(next(it for it in cores if it.name == checked.faulty.core))
        return checked

    def _new_step(self, stage: str | None, shipped: ShippedMethod, check: ArmCheck) -> Step:
        step = self.step(stage, f"{check.method} on Arm", check, kind=ARM_CHECK)
        step.sources, step.summary = [shipped.record], "not checked" if check.unchecked else ""
        return step

    def remedies(self, session: Session, finding: Finding) -> Iterator[Edit]:
        if finding.code == WRONG and finding.record and (pipeline := pipeline_of(session, finding)):
            yield from remedy.remedies(session.record(finding.record).read(ArmCheck), pipeline)

    def findings(self, session: Session) -> Iterator[Finding]:
        return arm_findings(session)

    def unchecked(self, session: Session) -> Iterator[str]:
        return unchecked(session)

    def views(self, session: Session) -> Iterator[View]:
        return views.overview(session)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == ARM_CHECK:
            yield from views.check_views(record)

    def scores(self, session: Session) -> Iterator[Score]:
        return views.scores(session)

    def metrics(self, session: Session) -> Iterator[Metric]:
        return views.metrics(session)


def _why_not_ready() -> str:
    if is_set_up():
        return ""
    return why_impossible() or f"the Arm runner is not set up. {HOW_TO_SET_UP}"


def _obstacle(other_backends: list[str], calls: Sequence[object], seconds: float) -> str:
    if other_backends:
        return f"the Arm runner has no {listed(other_backends)}"
    if not calls:
        return "no inputs are known for it"
    return "the time ran out. Raise `arm.seconds`" if seconds <= 0 else ""


def _run_in_a_worker(step: Step, checker: Checker, seconds: float) -> None:
    """Until the worker has finished, the stored check says that it has not."""

    check: ArmCheck = step.data

    def hear(newest: ArmCheck) -> None:
        nonlocal check
        check = newest
        step.data = replace(check, unchecked=[*check.unchecked, "the check was interrupted"])

    hear(check)
    step.save()
    stop = run_search(step, checker, seconds, hear)
    step.data = check
    if stop:
        check.leave_out(str(stop))
    step.summary = ", ".join(f"{it.core}: {it.failure or it.on_arm or 'not checked'}" for it in check.cores)
