"""Find a right program that is called in another way than it was exported for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from observatory.lens import (
    Aim,
    Edit,
    Facts,
    Finding,
    Lens,
    Pipeline,
    Record,
    Session,
    Snippet,
    Step,
    View,
    listed,
    pipeline_of,
)
from observatory.pipeline import CallSite
from observatory.pipeline.editing import Change, NewOrder
from observatory.pipeline.keeping import PIPELINE_KEPT, shipped_methods
from observatory.schema.calling import INPUT_ORDER, KEPT_OUTPUTS, OUTPUT_USE, InputOrder, OutputUse
from observatory.schema.export import EXPORT
from observatory.schema.inference import INFERENCE

from . import views
from .findings import MISNAMED, OVERWRITTEN, RELOADED, SHIFTED, STALE, output_findings

if TYPE_CHECKING:
    from .kept_outputs import KeptOutputs

_INPUT_ORDER = "calling.input-order"


@dataclass(frozen=True)
class Reorder(Edit):
    site: CallSite
    found: InputOrder

    def apply(self, pipeline: Pipeline) -> Pipeline:
        calls = (
            replace(it, inputs=[it.inputs[at] for at in self.found.order], meant=None)
            if it.site == self.site
            else it
            for it in pipeline.inferences
        )
        return replace(pipeline, inferences=tuple(calls))

    def source(self) -> Change:
        return (NewOrder(self.site, Snippet(""), "inputs", tuple(self.found.order)),)

    def __str__(self) -> str:
        return f"the inputs in the order {listed(self.found.names, 8)}"


class CallingLens(Lens):
    """Finds mistakes of the caller that the runtime takes in silence."""

    name = "calling"
    aims: ClassVar = dict.fromkeys((SHIFTED, MISNAMED, STALE, RELOADED, OVERWRITTEN), Aim.BY_HAND)
    needs = (PIPELINE_KEPT, INFERENCE)

    def __init__(self) -> None:
        self._first_calls: dict[tuple[int | None, str], int] = {}
        self._waiting: list[int] = []
        self._ran: dict[tuple[int, str], None] = {}
        self._uses: dict[tuple[int, str], OutputUse] = {}
        self._lent: dict[tuple[int, str, object], KeptOutputs] = {}
        self._overwriting: dict[tuple[int, str, object], int] = {}
        """This has the first call that overwrote kept outputs, by the loaded method and the line that calls it."""

    def on_record(self, step: Step) -> None:
        for run in (*step.live.runs, *step.live.failed_runs):
            if run.loaded and run.program:
                self._ran[run.program, run.method] = None
            if len(run.inputs) > 1 and run.loaded and (run.program, run.method) not in self._first_calls:
                self._first_calls[run.program, run.method] = run.inference
                self._waiting.append(run.inference)
            if run.lends_outputs:
                from .kept_outputs import KeptOutputs

                key = run.instance, run.method, step.site and step.site.where
                if self._lent.setdefault(key, KeptOutputs()).are_overwritten(run):
                    self._overwriting.setdefault(key, run.inference)

    def flush(self) -> None:
        self._check_inputs()
        self._lent.clear()
        while self._overwriting:
            (_, method, _), inference = self._overwriting.popitem()
            step = self.step("device", "outputs that were kept", {"method": method}, kind=KEPT_OUTPUTS)
            step.sources = [inference]
            step.finish()
        ran, self._ran = self._ran, {}
        for program, method in ran:
            self._check_outputs(self.session.record(program), method)

    def _check_outputs(self, program: Record, method: str) -> None:
        shipped = shipped_methods(self.session).get((program.id, method))
        if shipped is None:
            return
        export = self.session.record(shipped.edge.exported.record)
        keys = export.data.get("outputs", []) if export.kind == EXPORT else []
        if not (keys or shipped.has_state or program.data["methods"][method]["written_inputs"]):
            return
        from .outputs import output_use

        use = output_use(program, shipped, keys)
        if use and use != self._uses.get((program.id, method)):
            self._uses[program.id, method] = use
            step = self.step("device", "use of the outputs", use, kind=OUTPUT_USE)
            step.sources = [program.id]
            step.finish()

    def _check_inputs(self) -> None:
        while self._waiting:
            from .order import misordered

            record = self.session.record(self._waiting.pop(0))
            pipeline = pipeline_of(self.session, record)
            calls = pipeline.inferences if pipeline else ()
            first = next((it for it in calls if it.inference == record.id), None)
            if pipeline and first and (found := misordered(pipeline, first)):
                for call in shipped_methods(self.session)[record.sources[0], first.method].runs:
                    call.meant = [call.inputs[at] for at in found.order] if call.site == first.site else None
                step = self.step("device", "order of the inputs", found, kind=INPUT_ORDER)
                step.sources = [record.id]
                step.finish()

    def remedies(self, session: Session, finding: Finding) -> Iterator[Edit]:
        if finding.code == _INPUT_ORDER and finding.record and (pipeline := pipeline_of(session, finding)):
            found = session.record(finding.record).read(InputOrder)
            sites = (
                it.site for it in pipeline.inferences if it.meant and it.site and it.method == found.method
            )
            yield from (Reorder(site, found) for site in dict.fromkeys(sites))

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == INPUT_ORDER:
            yield views.input_order(record.read(InputOrder))
        elif record.kind == OUTPUT_USE:
            yield views.output_use(record.read(OutputUse))
        elif record.kind == KEPT_OUTPUTS:
            yield Facts("Outputs that were kept", {"Method": record.data["method"], "Copied": False})

    def findings(self, session: Session) -> Iterator[Finding]:
        yield from output_findings(session)
        for record in session.find(INPUT_ORDER):
            found = record.read(InputOrder)
            why = (
                "Export was given keywords, so the program takes its inputs in their order, and not in `forward`'s. "
                if found.by_keyword
                else ""
            )
            yield Finding(
                _INPUT_ORDER,
                "warning",
                "device",
                f"`{found.method}` is given its inputs in the wrong order",
                f"{why}It takes {listed(found.names, 8)}, and the call passes {listed(found.given, 8)}.",
                "Pass the inputs in the program's order.",
                record.id,
                session.record(record.sources[0]).where(),
            )
