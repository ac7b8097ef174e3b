"""Run one revision of the user's code, say what happened, and stay to answer the judge."""

from __future__ import annotations

import functools
import itertools
import os
import random
import subprocess
import sys
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import torch

from observatory import confinement
from observatory.analysis.unchecked import unchecked_by_lens
from observatory.errors import ObservatoryError
from observatory.pipeline.keeping.kept import aim_of, pipeline_of, tracker_of
from observatory.pipeline.running.attempt import float_module
from observatory.pipeline.running.timing import measure_time
from observatory.pipeline.samples import Sample
from observatory.proving.fatal_calls import FatalCall, stop_before
from observatory.proving.inside.behaviour import behaviour_of, exact_step
from observatory.proving.inside.exhibits import Exhibits
from observatory.proving.inside.replies import replies
from observatory.proving.inside.witness import Witness
from observatory.proving.observations import Behaviour, Fault, Form, Observation, Reply, TrainingStep
from observatory.proving.projects import Project, Revision
from observatory.recording import worker, worker_process
from observatory.recording.failures import causes, failure_of, status_of
from observatory.schema.failures import Failure
from observatory.schema.findings import Finding, Where
from observatory.schema.quantization import CALIBRATION
from observatory.sessions import Session

ARCHIVE = "run.obs"

_LEAST_SECONDS = 120.0
"""One question may take this long. A model that took longer to build is given as long again."""


def play(
    project: Project,
    revision: Revision,
    helpers: Mapping[str, set[int]],
    fatal: FatalCall | None,
    terminal: int | None,
) -> Generator[Observation, None, Scene]:
    """`terminal` is where observatory's own lines go once the user's code has ended."""
    began = time.monotonic()
    torch.set_num_threads(project.threads)
    if fatal:
        stop_before(fatal)
    session, witness = project.begin(revision, Path(worker_process.scratch(), ARCHIVE)), Witness(helpers)
    if session._recorder is None or ("pipeline" not in session._recorder.lenses and not session._stopped):
        raise ObservatoryError("A proof needs the pipeline lens, which is switched off.")
    session._recorder.attach([witness])
    _seed()
    witness.tracer.start()
    error = project.run(revision)
    witness.is_watching = False
    witness.tracer.pause()
    torch.set_grad_enabled(True)
    seconds = time.monotonic() - began
    alarms = (it for it in session.findings if it.severity != "note")
    findings = [it for it in alarms if project.network or not _is_of_a_real_device(session, it)]
    if session._stopped:
        raise ObservatoryError(
            f"A re-run cannot be recorded in {Path(worker_process.scratch()).parent}: {session._stopped}."
        )
    if terminal is not None:
        sys.stderr = open(terminal, "w", buffering=1, errors="replace")  # noqa: SIM115 - it lasts as long as we do
    scene = Scene(
        session, findings, Exhibits(session, tracker_of(session), witness), max(_LEAST_SECONDS, seconds)
    )
    seen = scene.observe()
    seen.arcs, seen.training_steps, seen.seconds = witness.tracer.arcs, witness.training_steps, seconds
    seen.trains_in_eval_mode = witness.trains_in_eval_mode
    if error is not None and status_of(error) != "ok":
        denies_writes = confinement.in_force() is confinement.Kind.DENY
        seen.failure = failure_of(error)
        seen.refusal = confinement.refusal_behind(causes(error), denies_writes, project.network)
        seen.stopped_at = _users_line(seen.failure)
    yield seen
    return scene


@dataclass
class Scene:
    """This is what a run has left. The user's code is run further only in forks of this process."""

    session: Session
    findings: list[Finding]
    """It holds the warnings and errors that count."""
    exhibits: Exhibits
    seconds: float

    def observe(self) -> Observation:
        exhibits = self.exhibits
        described = worker.confined(lambda: map(exhibits.describe_model, exhibits.models), self.seconds)
        seen = Observation(
            faults=[Fault(it, aim_of(self.session, it), self._program_of(it)) for it in self.findings],
            unchecked=unchecked_by_lens(self.session),
            programs=[exhibits.describe_program(it, self.seconds) for it in exhibits.programs],
            models=described.results,
            calibrations=len(self.session.find(CALIBRATION)),
        )
        if described.ending != "finished":
            seen.unchecked["session"].append(
                f"A model could not be kept for the proof, as its worker {described}."
            )
        return seen

    def _program_of(self, finding: Finding) -> int | None:
        pipeline = pipeline_of(self.session, finding)
        programs = enumerate(self.exhibits.programs)
        return next((at for at, it in programs if pipeline and pipeline.last in it.pipeline.stages), None)

    def replies(
        self,
        form: Form,
        series: Sequence[Sequence[Sample]],
        changed: Sequence[str],
        corrections: Mapping[str, Any],
        seconds: float,
    ) -> Iterator[Reply]:
        """A call names its model by its index. A crash is a reply, and after `seconds` there are no more."""
        models = {str(at): it for at, it in enumerate(self.exhibits.models)}
        deadline, done = time.monotonic() + seconds, 0
        while done < len(series) and (left := deadline - time.monotonic()) > 0:
            work = functools.partial(replies, models, form, series[done:], changed, corrections)
            outcome = worker.confined(work, left)
            yield from outcome.results
            done += len(outcome.results) + 1
            if outcome.ending not in ("finished", "timed out"):
                yield Reply(error=f"its process {outcome}")

    def behaviour(
        self,
        model: int,
        inputs: Sequence[Sequence[Any]],
        changed: Sequence[str],
        corrections: Mapping[str, Any],
    ) -> Iterator[Behaviour]:
        work = functools.partial(behaviour_of, self.exhibits.models[model], inputs, changed, corrections)
        yield from worker.confined(work, self.seconds).results[-1:]

    def exact_step(
        self, model: int, inputs: Sequence[Any], corrections: Mapping[str, Any]
    ) -> Iterator[TrainingStep]:
        work = functools.partial(exact_step, self.exhibits.models[model], inputs, corrections)
        yield from worker.confined(work, self.seconds).results

    def statistics(self, model: int) -> Iterator[dict[str, Any]]:
        """Yields the running statistics of a model's normalisation layers, by their buffers' names."""

        def work() -> Iterator[dict[str, Any]]:
            buffers = float_module(self.exhibits.models[model].origin).named_buffers()
            yield {
                name: it for name, it in buffers if name.endswith(("running_mean", "running_var", "_tracked"))
            }

        yield from worker.confined(work, self.seconds).results

    def meant(self, model: int) -> Iterator[dict[str, Any]]:
        yield self.exhibits.models[model].meant

    def inference_seconds(self, program: int) -> Iterator[float]:
        """Yields the CPU time of a program's first call, or of one with its example."""
        held = self.exhibits.programs[program]
        model = next(it for it in self.exhibits.models if it.program is held)
        call = next(iter(held.pipeline.inferences), None) or Sample(
            torch.utils._pytree.tree_leaves(model.example), method=model.method
        )
        if milliseconds := measure_time(held.built.pte, call.inputs, call.method, held.built.data).total_ms:
            yield milliseconds / 1e3

    def check(self, command: str) -> Iterator[tuple[int, str]]:
        """Runs the user's own command, which sees the files as the run has left them."""
        run = subprocess.run(
            command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )
        yield run.returncode, next(reversed(run.stdout.strip().splitlines()), "")


def _is_of_a_real_device(session: Session, finding: Finding) -> bool:
    """A confined run reaches none, so whatever went wrong with one is the confinement's doing."""
    record = session.record(finding.record) if finding.record else None
    return record is not None and record.lens == "adb" and not record.data.get("label")


def _seed() -> None:
    """Both runs draw the same numbers, so that a model with random weights is the same model in each."""
    random.seed(0)
    numpy.random.seed(0)
    torch.manual_seed(0)
    unseeded, seeds = numpy.random.default_rng, itertools.count()
    vars(numpy.random)["default_rng"] = lambda seed=None: unseeded(next(seeds) if seed is None else seed)


def _users_line(failure: Failure) -> Where:
    library = (sys.prefix, sys.base_prefix, "<")
    frames = failure.chain[0].frames
    own = [it for it in frames if not it.file.startswith(library) and "-packages" not in it.file]
    if not frames:
        return Where()
    line = (own or frames)[-1]
    return Where(file=line.file.removeprefix(f"{Path.cwd()}{os.sep}"), line=line.line)
