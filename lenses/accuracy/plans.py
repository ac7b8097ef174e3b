"""Decide which ladders to measure, and on which samples."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from observatory.lens import ObservatoryError, Pipeline, Session, counted
from observatory.pipeline import MOST_CALLS, Sample
from observatory.pipeline.keeping import GraphCopy, Scorer, ShippedMethod, Stage, Supplied, Tracker
from observatory.pipeline.running import AdbRunner, in_float
from observatory.schema.gaps import QUANTIZED
from observatory.schema.generation import GENERATION
from observatory.schema.inference import INFERENCE
from observatory.schema.ladder import CONVERTED, DEVICE, EDGE, EXPORTED, FROM_EXAMPLE, RUNTIME, Ladder

_VALUES_FOR_NOTHING = 8 * 2**20
"""Computing this many takes about as long as the fork, so a small model is given more samples."""


@dataclass
class ReplayPlan:
    """Holds all that the worker needs to measure one ladder: the stages, the samples and the record to fill in."""

    chain: list[Stage]
    samples: list[Sample]
    ladder: Ladder
    pipeline: Pipeline | None
    shipped: ShippedMethod | None = None
    target: str = RUNTIME
    label: str = ""
    """This names what stood in for a phone, if anything did."""
    metric: Scorer | None = None
    measures_every_layer: bool = False
    """Without this, the layers are measured only where a stage has dropped."""
    siblings: dict[str, Stage] = field(default_factory=dict)
    """Where methods share buffers, this has the last stage of each."""
    calls: list[list[Any]] = field(default_factory=list)
    """These are the inputs of all kept calls of the program, the failed ones too."""

    @property
    def rungs(self) -> list[Stage]:
        """Lists the stages that are always run. The others are run only to find which is behind a drop."""
        first_export = next((stage for stage in self.chain if stage.rung == EXPORTED), None)
        converted = [
            stage for stage in self.chain if stage.rung == CONVERTED and isinstance(stage.form, GraphCopy)
        ]
        if converted and first_export and first_export.record > converted[0].record:
            first_export = None
        return [
            it for it in self.chain if it.rung not in (EXPORTED, EDGE) or it in (first_export, self.chain[-1])
        ]

    @property
    def fits_every_rung(self) -> bool:
        return all(stage.form.fits(self.samples[0].inputs) for stage in self.rungs)

    @property
    def is_small(self) -> bool:
        return _affordable(self.chain[-1]) >= len(self.samples)

    @property
    def region(self) -> str:
        """Names the region that the ladder's record goes in."""
        if self.shipped:
            return "device"
        if self.chain[-1].rung == EDGE:
            return "edge"
        return "quantization" if any(stage.rung == CONVERTED for stage in self.chain) else "export"


def _affordable(stage: Stage) -> int:
    """Counts the calls of a model that can be replayed at no cost that the user would feel."""
    work = max((each.form.work for each in stage.chain() if isinstance(each.form, GraphCopy)), default=0)
    return _VALUES_FOR_NOTHING // max(work, 1)


def _plan(tracker: Tracker, top: Stage, samples: list[Sample], inputs: str) -> ReplayPlan:
    ladder = Ladder(top.method, inputs, len(samples))
    ladder.skipped = list(dict.fromkeys(remark for stage in top.chain() for remark in stage.remarks))
    calls = [run.inputs for shipped in shipped_from(tracker, top) for run in shipped.runs]
    return ReplayPlan(top.chain(), samples, ladder, tracker.pipeline_after(top.record), calls=calls)


def due(tracker: Tracker, session: Session, calls: int, supplied: Supplied | None) -> list[ReplayPlan]:
    """Plans a ladder for whatever is new since the last check. Only the last stage of a pipeline needs one."""
    plans: list[ReplayPlan] = []
    for shipped in (each for each in tracker.shipped.values() if each.new):
        plans += of_runs(tracker, shipped, session, calls)
        shipped.new = 0
    unchecked, tracker.copies.unchecked = tracker.copies.unchecked, []
    unchecked = [stage for stage in unchecked if not _is_a_librarys_dead_end(tracker, stage)]
    covered = {stage for each in unchecked for stage in each.chain()[:-1]}
    # A program with quantized inputs is given integers, which say nothing about the stages before it.
    ran = {stage for plan in plans if plan.fits_every_rung for stage in plan.chain}
    for top in (stage for stage in unchecked if stage not in covered):
        if supplied and (samples := supplied.samples_for(top, strictly=False)):
            plans.append(of_supplied(tracker, top, samples, supplied))
        elif top not in ran:
            plans += of_own_inputs(tracker, top, calls)
    return plans


def _is_a_librarys_dead_end(tracker: Tracker, stage: Stage) -> bool:
    """Tells whether a library made this stage and shipped the one before it, as `LLMEdgeManager` does."""
    is_passed_over = any(
        it.edge is stage.parent and it.record > stage.record for it in tracker.shipped.values()
    )
    return is_passed_over and any(it.label for it in stage.chain())


def shipped_from(tracker: Tracker, edge: Stage) -> Iterator[ShippedMethod]:
    """Yields the methods that were made of an edge stage, the newest first."""
    return (it for it in reversed(tracker.shipped.values()) if it.edge is edge)


def of_runs(tracker: Tracker, shipped: ShippedMethod, session: Session, calls: int) -> Iterator[ReplayPlan]:
    """Plans a ladder on the user's own calls of a program, one for each place where they ran."""
    most = max(calls, _affordable(shipped.edge))
    runs = [run for run in shipped.runs if run.outputs is not None]
    if shipped.has_state:
        runs = sorted(runs, key=lambda run: -run.instance)[:most]
    elif len(runs) > most:
        runs = [*runs[: most - 1], runs[-1]]
    by_place: dict[tuple[str, str], list[Sample]] = {}
    for run in runs:
        record = session.record(run.inference)
        place = (RUNTIME if record.lens == "runtime" else DEVICE, record.data.get("label", ""))
        samples = by_place.setdefault(place, [])
        run = _as_the_graphs_take_it(shipped.edge, run)
        samples.append(replace(run, meant=None, fresh=not samples or samples[-1].instance != run.instance))
    for (target, label), samples in by_place.items():
        plan = _plan(tracker, shipped.edge, samples, f"{counted(len(samples), 'inference')} of yours")
        if (made := shipped.calls if shipped.has_state else shipped.new) > len(runs) + shipped.failed:
            plan.ladder.skipped.append(
                f"{len(runs)} of {made:,} calls were compared. `session.accuracy(samples)` compares all "
                "that you give it."
            )
            # Without state, any call stands for the others. The generation lens follows a decoder further.
            if shipped.has_state and not _is_in_a_generation(session, samples[0]):
                plan.ladder.leave_out("It has state, and its later calls were not compared.")
        if shipped.shared:
            plan.siblings = {
                name: it.edge for (program, name), it in tracker.shipped.items() if program == shipped.record
            }
        plan.pipeline = tracker.pipeline_after(shipped.record)
        yield replace(plan, shipped=shipped, target=target, label=label)


def _is_in_a_generation(session: Session, call: Sample) -> bool:
    parent = session.record(call.inference).parent
    return parent is not None and session.record(parent).kind == GENERATION


def _as_the_graphs_take_it(edge: Stage, run: Sample) -> Sample:
    """Turns a call's integers back into floats where the graphs take those.

    QNN makes inputs and outputs integers only in `to_executorch`, after the last graph that PyTorch can run.
    """
    source = edge.exported.form
    if not isinstance(source, GraphCopy) or edge.form.precision != QUANTIZED:
        return run
    floats = in_float(source, run)
    return floats if edge.form.fits(floats.inputs) and not edge.form.fits(run.inputs) else run


def of_own_inputs(tracker: Tracker, top: Stage, calls: int) -> Iterator[ReplayPlan]:
    """Plans a ladder on the calibration batches, or else on the export example, which is often noise."""
    chain, most = top.chain(), min(max(calls, _affordable(top)), MOST_CALLS)
    batches = [
        it
        for stage in chain
        for it in stage.batches
        if all(each.form.fits(it) for each in chain if each.rung != EDGE)
    ][:most]
    examples = [stage.example for stage in reversed(chain) if stage.example is not None]
    if batches:
        plan = _plan(tracker, top, list(map(Sample, batches)), counted(len(batches), "calibration batch"))
    elif examples:
        samples = [Sample(examples[0])]
        if _affordable(top) > 1 or any(stage.carries_state or stage.is_stateful for stage in chain):
            samples.append(samples[0])  # Only a second call shows that state was lost.
        plan = _plan(tracker, top, samples, FROM_EXAMPLE)
    else:
        return
    if len(plan.rungs) > 1 or top.rung == CONVERTED:
        yield plan


def of_supplied(tracker: Tracker, top: Stage, samples: list[Sample], supplied: Supplied) -> ReplayPlan:
    """Plans a ladder on the samples that the user gave, scored by their metric."""
    plan = _plan(tracker, top, samples, f"{counted(len(samples), 'sample')} of yours")
    plan.metric, plan.ladder.metric = supplied.scorer, supplied.metric_name
    plan.shipped = next(shipped_from(tracker, top), None)
    if isinstance(top.form, GraphCopy) and "QnnBackend" in top.form.delegates:
        plan.label = "HTP emulator"
    return plan


def on_a_device(
    tracker: Tracker, session: Session, plan: ReplayPlan, adb: object, takes_its_calls: bool
) -> ReplayPlan:
    """Moves a plan's last rung to the device of a `SimpleADB`."""
    shipped = next(shipped_from(tracker, plan.chain[-1]), None)
    pipeline = tracker.pipeline_after(shipped.record) if shipped else None
    if shipped is None or pipeline is None or not hasattr(adb, "qnn_config"):
        raise ObservatoryError(
            "`device` is a `SimpleADB`, and needs a program that this session has lowered."
        )
    if takes_its_calls and shipped.runs:
        samples = [Sample(run.inputs) for run in shipped.runs[:MOST_CALLS]]
        plan = replace(
            plan,
            samples=samples,
            ladder=replace(
                plan.ladder, inputs=f"{counted(len(samples), 'inference')} of yours", samples=len(samples)
            ),
        )
    label = next((it.data.get("label", "") for it in session.find(INFERENCE, lens="adb", last=1)), "")
    pipeline = replace(pipeline, runner=AdbRunner.like(adb))
    return replace(plan, shipped=shipped, pipeline=pipeline, target=DEVICE, label=label, siblings={})
