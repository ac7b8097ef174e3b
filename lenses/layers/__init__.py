"""Build one table of the model, in which the bytes add up to the file and the times to an inference."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from observatory.formats.pte import mapped
from observatory.formats.xnnpack import XNNPACK
from observatory.lens import (
    Aim,
    Call,
    Finding,
    Hook,
    Lens,
    Metric,
    ObservatoryError,
    Record,
    Session,
    Step,
    View,
    action,
    counted,
    hook,
    listed,
    pipeline_of,
)
from observatory.lens_internals import Unchecked, layer_tables, newest_layers
from observatory.pipeline import NotReplayable
from observatory.pipeline.keeping import shipped_methods
from observatory.pipeline.running import NO_TRACER, ONE_CORE, Builder, data_files_of, measure_time
from observatory.schema.ladder import LADDER
from observatory.schema.layers import LAYERS, Layers
from observatory.schema.profile import PROFILE
from observatory.schema.programs import PROGRAM, Program
from observatory.schema.quantization import PREPARE

from . import findings
from .floats import QuantizerSetup
from .live_table import CordView, LiveTable
from .parts import label_of
from .times import add_times
from .views import layer_views

_PT2E = "torchao.quantization.pt2e.quantize_pt2e"
_TABLES_KEPT = 8
"""Each live table holds its program's graphs, and figures are added only to recent programs."""
_ASKED_FOR_SECONDS = 600
"""The user is waiting for these times on purpose, so the limit only stops a hang."""


@dataclass
class _ProgramBytes:
    """Holds a program and its `.ptd` files, each as ExecuTorch's `Cord` or as bytes."""

    program: int
    pte: Any
    data: dict[str, Any]


class LayersLens(Lens):
    """Accounts for each layer's bytes, dtypes, place, time and error, and finds what does not add up."""

    name = "layers"
    aims: ClassVar = {
        findings.LEFT_IN_FLOAT: Aim.QUANTIZED,
        findings.STORED_TWICE: Aim.SMALL,
        findings.NEVER_READ: Aim.SMALL,
        findings.PARTLY_READ: Aim.SMALL,
        findings.SLOW_OUTSIDE: Aim.FAST,
        findings.CONSTANT_WORK: Aim.FAST,
        findings.DISCARDED_WORK: Aim.BY_HAND,
    }
    provides = (LAYERS,)
    needs = (PROGRAM,)

    @dataclass
    class Config:
        seconds: float = 30.0
        """Timing one method may take this long. 0 switches timing off."""
        always: bool = False
        """With this, every program that can run here is timed, and not only those with work outside the delegates."""

    def __init__(self) -> None:
        self._quantizers: dict[int, QuantizerSetup] = {}
        self._tables: dict[int, tuple[LiveTable, Step]] = {}
        """This has the newest programs' tables by the program's record, to which times and errors may yet be added."""
        self._waiting: _ProgramBytes | None = None
        """This is a program that is timed once the user has had the chance to call it."""
        self._manager: weakref.ref[Any] | None = None

    def stop(self) -> None:
        self._tables.clear()
        self._waiting = None

    @hook(f"{_PT2E}:prepare_pt2e", f"{_PT2E}:prepare_qat_pt2e")
    def prepare(self, call: Call) -> Hook:
        if step := self.inside(PREPARE):
            self._quantizers[step.id] = QuantizerSetup.of(call.argument(1, "quantizer"))
        yield

    def on_record(self, step: Step) -> None:
        if step.status != "ok":
            return
        if step.kind == PROGRAM:
            self._add_program(step)
        elif step.kind == LADDER and step.data.layers:
            for live_table, record in self._tables.values():
                if step.sources[0] in (it.id for it in (live_table.program, *live_table.program.lineage())):
                    live_table.add_errors(self.session, step.data)
                    record.save()
        elif step.kind == PROFILE and step.data.program in self._tables:
            profile = step.data
            live_table, record = self._tables[profile.program]
            if profile.method in live_table.table.methods and not profile.problem:
                live_table.table.untimed.pop(profile.method, None)
                source = f"{profile.source} ({profile.label})" if profile.label else profile.source
                add_times(live_table.ledger, profile, source)
                record.save()

    def _add_program(self, made: Step) -> None:
        manager, program = made.live.manager, self.session.record(made.id)
        if manager is not None and "digest" in program.data:
            self.flush()  # Only one program's bytes are ever held for timing.
            live_table = LiveTable(self.session, program, CordView(manager._pte_data), self._quantizers)
            self._manager = weakref.ref(manager)
            if self.config.seconds > 0 and self._methods_to_time(live_table):
                self._waiting = _bytes_of(made.id, manager)
        elif made.live.given is not None:
            try:
                with mapped(made.live.given, b"ET12") as data:
                    live_table = LiveTable(self.session, program, data, None)
            except ObservatoryError:
                # The damage is in a part that only this table reads, and the rest is of use.
                return
        else:
            return
        step = self.step(None, "layers", live_table.table, kind=LAYERS)
        step.parent, step.region, step.site, step.sources = made, made.region, made.site, [made.id]
        step.summary = counted(sum(row.is_layer for row in live_table.table.rows), "layer")
        step.finish()
        self._tables[made.id] = live_table, step
        for old in list(self._tables)[:-_TABLES_KEPT]:
            del self._tables[old]

    def _methods_to_time(self, live_table: LiveTable) -> list[str]:
        return live_table.table.methods if self.config.always else list(live_table.methods_worth_timing())

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, None
        if waiting:
            live_table, _ = self._tables[waiting.program]
            self._time(waiting, self._methods_to_time(live_table), self.config.seconds)

    def _time(self, program: _ProgramBytes, methods: list[str], seconds: float) -> None:
        live_table, step = self._tables[program.program]
        table, described = live_table.table, live_table.program.read(Program)
        for method in methods:
            table.untimed.pop(method, None)
            if others := sorted(set(described.methods[method].backends) - {XNNPACK}):
                table.untimed[method] = (
                    f"only a device can tell how long {listed(map(label_of, others))} takes"
                )
                continue
            try:
                inputs, words = self._inputs_of(live_table.program, method)
            except NotReplayable as why:
                table.untimed[method] = str(why)
                continue
            profile = measure_time(program.pte, inputs, method, program.data, seconds)
            if not profile.problem:
                live_table.add_measurement(profile, f"{ONE_CORE}, on {words}")
                continue
            table.untimed[method] = profile.problem
            is_slow_and_untraced = profile.problem == NO_TRACER and profile.total_ms >= findings.NOTICEABLE_MS
            if is_slow_and_untraced or profile.timed_out:
                table.unchecked.append(method)
        step.save()

    def _inputs_of(self, program: Record, method: str) -> tuple[list[Any], str]:
        """Returns the largest call that the user made, or else the example of the export."""
        from torch.utils._pytree import tree_leaves

        if (pipeline := pipeline_of(self.session, program)) is None or method not in pipeline.methods:
            raise NotReplayable("its inputs were not kept")
        calls = [call for call in pipeline.inferences if call.method == method]
        if succeeded := [call.inputs for call in calls if call.outputs is not None]:
            return max(succeeded, key=_values_in), "the inputs of a real call"
        if calls:
            raise NotReplayable("every call of it failed")
        origin = pipeline.origin(method)
        return tree_leaves(Builder().evaluate((origin.args, origin.kwargs))), "the export's example"

    @action
    def measure_layers(self) -> Layers:
        """Returns the newest program's table, with each layer's time and, if it is quantized, each one's error."""
        if not self._tables:
            raise ObservatoryError("There is no program yet. Call `to_executorch()` first.")
        number = max(self._tables)
        live_table, _ = self._tables[number]
        self._time(self._newest_bytes(number), live_table.table.methods, _ASKED_FOR_SECONDS)
        is_quantized = any(node.quant for graph in live_table.program.graphs.values() for node in graph)
        if is_quantized and hasattr(self.session, "accuracy"):
            for method in live_table.table.methods:
                self.session.accuracy(method=method)
        return live_table.table

    def _newest_bytes(self, number: int) -> _ProgramBytes:
        if manager := self._manager and self._manager():
            return _bytes_of(number, manager)
        shipped = shipped_methods(self.session).values()
        if pte := next((it.runnable_pte for it in shipped if it.record == number), None):
            return _ProgramBytes(number, pte, {})
        raise ObservatoryError(
            "No whole copy of the newest program was kept, as it is too large or has its weights in a `.ptd`. "
            "Hold the result of `to_executorch()` in a variable, and call this again."
        )

    def findings(self, session: Session) -> Iterator[Finding]:
        for _, table in layer_tables(session):
            yield from findings.findings_of(table)

    def unchecked(self, session: Session) -> Iterator[str]:
        for record, table in layer_tables(session):
            for method in dict.fromkeys(table.unchecked):
                if why := table.untimed.get(method):
                    yield Unchecked(
                        f"What `{method}` runs outside its delegates was not timed: {why}.", record.id
                    )

    def views(self, session: Session) -> Iterator[View]:
        count = session.count(LAYERS)
        if table := newest_layers(session):
            yield from layer_views(table, f"The newest of {count} programs." if count > 1 else "")

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == LAYERS:
            yield from layer_views(record.read(Layers))

    def metrics(self, session: Session) -> Iterator[Metric]:
        table = newest_layers(session)
        if table and table.integer_share is not None:
            percent = round(100 * table.integer_share, 1)
            yield Metric("Layers", "% of the multiply-adds in integers", percent, "higher", 1)


def _bytes_of(program: int, manager: Any) -> _ProgramBytes:
    return _ProgramBytes(program, manager._pte_data, data_files_of(manager))


def _values_in(inputs: list[Any]) -> int:
    return sum(value.numel() for value in inputs if hasattr(value, "numel"))
