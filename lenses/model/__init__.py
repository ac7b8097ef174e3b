"""Find a program that is a faithful copy of another model than the user's. No comparison of stages can show that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from observatory.lens import Aim, Call, Finding, Hook, Lens, Record, Session, Step, View, Where, hook
from observatory.lens_internals import call_site
from observatory.pipeline import is_sampled_call
from observatory.pipeline.keeping import PIPELINE_KEPT, has_tracker, shipped_methods, tracker_of
from observatory.schema.export import EXPORT
from observatory.schema.inference import INFERENCE
from observatory.schema.model import LEFT_OUT, LeftOut

from .checkpoints import SkippedWeights
from .findings import CODES, finding_of, views_of
from .later_changes import ExportedModels

if TYPE_CHECKING:
    from observatory.pipeline.keeping import ShippedMethod

    from .suspicions import Suspicion


class ModelLens(Lens):
    """Finds weights and settings that the script gave its model, and that did not reach the program."""

    name = "model"
    aims: ClassVar = dict.fromkeys(CODES.values(), Aim.BY_HAND)
    needs = (PIPELINE_KEPT, EXPORT, INFERENCE)

    def __init__(self) -> None:
        self._skipped, self._exported = SkippedWeights(), ExportedModels()
        self._new_exports: list[int] = []
        self._suspicions: dict[tuple[int, str], Suspicion] = {}
        """This has the newest of each export and cause. A counter in the model changes with every call."""
        self._calls: Counter[int] = Counter()
        self._resets_told: set[int] = set()

    def stop(self) -> None:
        self._skipped = SkippedWeights()

    @hook("torch.nn.modules.module:Module.load_state_dict")
    def load_state_dict(self, call: Call) -> Hook:
        result = yield
        if not self.current and hasattr(result, "missing_keys"):
            model, checkpoint, site = call.instance, call.argument(0, "state_dict"), call_site()
            where = site.where if site else Where()
            self._skipped.note(model, checkpoint, result, where)
            self._exported.note_a_load(model, checkpoint.keys(), where)

    def on_record(self, step: Step) -> None:
        if step.kind == EXPORT and step.status == "ok":
            self._new_exports.append(step.id)
        self._exported.follow(step)
        for run in (it for it in step.live.runs if it.program):
            assert run.program
            self._calls[run.program] += 1
            if is_sampled_call(self._calls[run.program]):
                found = self._exported.changed_before(run, self.session)
                self._suspicions |= {(it.export, it.data.cause): it for it in found}

    def flush(self) -> None:
        stages = tracker_of(self.session).copies.by_record if has_tracker(self.session) else {}
        skipped = [self._skipped.in_export(stages[it]["forward"]) for it in self._new_exports if it in stages]
        suspicions = [it for it in (*skipped, *self._suspicions.values()) if it and it.export in stages]
        self._new_exports, self._suspicions = [], {}
        for suspicion in suspicions:
            if found := suspicion.confirmed(stages[suspicion.export]["forward"]):
                self._record(found.export, found.data, found.values)
        for shipped in shipped_methods(self.session).values():
            if shipped.record in self._calls and shipped.has_state:
                self._look_for_a_reset(shipped)
        self._calls.clear()

    def _look_for_a_reset(self, shipped: ShippedMethod) -> None:
        from .resets import missed_reset

        for stage in (it for it in shipped.edge.chain() if it.models and it.record not in self._resets_told):
            live = self._exported.exported_by(stage.record)
            if live is not None and (found := missed_reset(self.session, shipped, stage.models[0], live)):
                self._resets_told.add(stage.record)
                self._record(stage.record, found, {})

    def _record(self, export: int, data: LeftOut, meant: dict[str, Any]) -> None:
        step = self.step("export", "left out of the program", data, kind=LEFT_OUT)
        step.sources, step.live.meant = [export], meant
        step.finish()

    def findings(self, session: Session) -> Iterator[Finding]:
        return map(finding_of, session.find(LEFT_OUT))

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == LEFT_OUT:
            yield from views_of(record.read(LeftOut))
