"""From a finding to the experiments that should show its fault again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from observatory.lens import Finding, Record, Session
from observatory.schema.reduction import Irreducible

from .model import Held, Model
from .recipes import Device, Predicate, Recipe, Stage
from .script import Experiment
from .trials import INVALID, RUNS, Verdict

_NUMERICAL = ("accuracy.", "quantization.")


@dataclass
class Memory:
    """What was kept of the newest live objects, by the id of their record."""

    models: dict[int, Model] = field(default_factory=dict)
    stages: dict[int, Stage] = field(default_factory=dict)
    inputs: dict[int, tuple[int | None, list[Held]]] = field(default_factory=dict)
    """The program that an inference ran, and what it was given."""
    device: Device | None = None


def plan(
    session: Session,
    memory: Memory,
    finding: Finding,
    predicate: Predicate | None,
    device: Device | None,
    seconds: float,
) -> tuple[list[tuple[Model, Experiment]], Callable[[Verdict], bool]]:
    """An experiment for each method and input that the finding may be about, and how the fault is to be recognised."""
    if finding.record is None:
        raise Irreducible("It is about no recorded call.")
    record = session.record(finding.record)
    family = _family(session, record)
    if any(it.lens == "adb" for it in family) or (finding.code.startswith("hazards.") and not predicate):
        device = device or memory.device
    test, expected = _test(finding, record, predicate, device)
    choices = []
    for export, method in _exports(family):
        if model := memory.models.get(export.id):
            recipe = _recipe(memory, family, export, method)
            if test != "predicate" and not (recipe.quantize if test == "quantize" else recipe.lower):
                raise Irreducible(
                    "The calls that led to it were not recorded in a form that can be repeated."
                )
            experiment = Experiment(recipe, test, seconds, device, predicate)
            variants = _as_it_was_run(model, memory, family) if test in ("run", "quantize") else []
            choices += [(each, experiment) for each in (*variants, model)]
    if not choices:
        raise Irreducible(
            "Its export failed, was not recorded, or is older than the few that are kept. There is no graph to cut."
        )
    return choices, expected


def _test(
    finding: Finding, record: Record, predicate: Predicate | None, device: Device | None
) -> tuple[str, Callable[[Verdict], bool]]:
    def fails(verdict: Verdict) -> bool:
        return verdict.kind not in (RUNS, INVALID)

    test = {"device": "run", "quantization": "quantize"}.get(record.stage or "", "lower")
    if predicate:
        return "predicate", lambda verdict: verdict.kind in ("holds", "hangs", "crashes")
    if device:
        return "run", fails
    if record.root.status == "interrupted" or record.status == "interrupted":
        return test, lambda verdict: verdict.kind in ("hangs", "crashes")
    if error := record.root.error:
        # The runtime has several Python front doors, so there the line says nothing.
        at = [f"{frame.function}:{frame.line}" for frame in error.cause.frames[-1:] if test != "run"]
        return test, lambda verdict: verdict.signature.split()[: 1 + len(at)] == [error.cause.type, *at]
    if finding.code.startswith(_NUMERICAL):
        return (
            "quantize" if finding.stage == "quantization" else "run",
            lambda verdict: verdict.kind == "differs",
        )
    raise Irreducible(
        "Nothing failed on this machine. Pass `device=` or `predicate=` to say how a trial is to be judged."
    )


def _family(session: Session, record: Record) -> list[Record]:
    """The user's calls on the way to a record, and on from it to a program, oldest first."""
    family = {each.root for start in (record, record.root) for each in (start, *start.lineage())}
    if not any(it.kind == "program" for it in family):
        newest = max((it.id for it in family if it.kind in ("export", "convert", "lowering")), default=0)
        for program in reversed(session.find("program") + session.find("lowering")):
            if program.parent is None and newest in (it.id for it in program.lineage()):
                return (
                    _family(session, program)
                    if program.kind == "program"
                    else sorted({*family, program, *program.lineage()}, key=lambda it: it.id)
                )
    return sorted(family, key=lambda it: it.id)


def _exports(family: list[Record]) -> list[tuple[Record, str]]:
    """Each export of a model that did not come from an earlier export, with the method that it became."""
    lowering = next((it for it in family if it.kind == "lowering"), None)
    nested = [child for child in lowering.children if child.kind == "export"] if lowering else []
    exports = [
        it
        for it in (*family, *nested)
        if it.kind == "export" and not any(old.kind == "export" for old in it.lineage())
    ]
    methods = list(lowering.graphs or lowering.before) if lowering else []
    return [(export, method) for export in exports for method in methods or ["forward"]]


def _recipe(memory: Memory, family: list[Record], export: Record, method: str) -> Recipe:
    prepares = (it for it in family if it.kind == "prepare" and export in it.lineage())
    quantize = next((memory.stages.get(it.id) for it in prepares), None)
    lower = [
        memory.stages[it.id].for_method(method)
        for it in family
        if it.kind in ("lowering", "program") and it.id in memory.stages
    ]
    if not lower or not lower[0].name.startswith("to_edge"):
        return Recipe(quantize, ())
    return Recipe(quantize, (*lower, *[Stage("to_executorch")] * (lower[-1].name != "to_executorch")))


def _as_it_was_run(model: Model, memory: Memory, family: list[Record]) -> list[Model]:
    """Some faults show only on what was given to `execute`, and not on the export's example."""
    inputs = {name: held for name, held in model.tensors.items() if held.role == "input"}
    ids = {record.id for record in family}
    return [
        replace(model, tensors={**model.tensors, **dict(zip(inputs, given, strict=True))})
        for program, given in reversed(memory.inputs.values())
        if program in ids and [held.dtype for held in given] == [held.dtype for held in inputs.values()]
    ]
