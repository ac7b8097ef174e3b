"""Record inferences on the host, through `executorch.runtime` or its pybindings."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, ClassVar

from observatory.formats.pte import digest_of
from observatory.lens import (
    Aim,
    Call,
    Facts,
    Finding,
    Hook,
    Lens,
    Metric,
    Record,
    Score,
    Session,
    Step,
    View,
    confined,
    hook,
)
from observatory.lens_internals import (
    Unchecked,
    inference_overview,
    inference_views,
    latency_metrics,
    latency_scores,
    log_view,
    program_with,
)
from observatory.pipeline.running import needs_emulator
from observatory.schema.handovers import Repeated, Run
from observatory.schema.inference import INFERENCE, LOAD, OUTPUT_CHECK
from observatory.schema.programs import QNN

from . import probes
from .data_files import WRONG_DATA, wrong_data
from .explain import explain, missing_data
from .outputs import OutputWatch, output_findings
from .stale_programs import STALE_PROGRAM, file_facts, stale_program

_BINDINGS = "executorch.extension.pybindings.portable_lib"
_CONTENT_OR_PATH = (bytes, bytearray, str, PathLike)
_REPLAY_SECONDS = 15
"""The user's exception waits while its call is repeated for the native log."""
_REPLAYS_PER_PROGRAM = 3
"""A loop may fail in every call, and the first few logs say it all."""
_FAILURES_EXPLAINED = 50
"""A loop may fail thousands of times, and each failure's log is parsed whenever findings are read."""
_PROGRAMS_WATCHED = 8
"""A sweep may load hundreds of programs, and only the recent ones are still being called."""
_RUNS_IN_METRICS = 2000
"""The latest so many calls give a steady median, and reading a longer loop would be slow."""
_RECENT_RUNS = 50
"""What was not checked is asked after every cell, so a long loop is not read whole."""
_FORMS_KEPT = 64
"""With dynamic sizes every call may have a form of its own, so the cache is bounded."""


@dataclass
class _Loaded:
    """Holds what is known of a live program or method."""

    digest: str = ""
    program: int | None = None
    label: str = ""
    method: str = ""
    instance: int = 0
    load: int = 0
    writes_inputs: frozenset[str] = frozenset()
    """These methods write to their inputs."""
    native: Any = None
    """This is the pybind program, from which the worker can load a method afresh."""
    replays: Iterator[int] = field(default_factory=itertools.count)
    forms: dict[Hashable, Repeated] = field(default_factory=dict)

    def data(self) -> dict[str, Any]:
        known = {"method": self.method, "program": self.program, "digest": self.digest, "label": self.label}
        return {name: value for name, value in known.items() if value}

    def data_for(
        self, form: Hashable, inputs: Sequence[Any], outputs: Sequence[Any] | None = None
    ) -> Repeated:
        """Returns an inference's data, which is shared, as the calls of a loop have only a few forms between them."""
        key = self.method, outputs is None, form
        if (data := self.forms.get(key)) is None:
            if len(self.forms) >= _FORMS_KEPT:
                self.forms.clear()
            data = self.forms[key] = Repeated(self.data(), inputs=list(map(probes.described, inputs)))
            if outputs is not None:
                data["outputs"] = list(map(probes.described, outputs))
        return data


class RuntimeLens(Lens):
    """Records each load and each `Method.execute`, and explains why one failed."""

    name = "runtime"
    aims: ClassVar = dict.fromkeys((STALE_PROGRAM, WRONG_DATA), Aim.BY_HAND)
    provides = ("load", "inference")
    needs = ("program",)
    order = -10

    def __init__(self) -> None:
        self._loaded: weakref.WeakKeyDictionary[Any, _Loaded] = weakref.WeakKeyDictionary()
        self._watches: dict[tuple[object, str], OutputWatch] = {}

    def stop(self) -> None:
        self._loaded.clear()
        self._watches.clear()

    @hook("executorch.runtime:Runtime.load_program")
    @hook(f"{_BINDINGS}:_load_for_executorch", f"{_BINDINGS}:_load_for_executorch_from_buffer", optional=True)
    def load_program(self, call: Call) -> Hook:
        by_name = (
            call.kwargs[key] for key in ("data", "program_path", "path", "buffer") if key in call.kwargs
        )
        pte = call.args[0] if call.args else next(by_name, None)
        ptd = call.argument(1, "data_path") or call.argument(1, "data_map_buffer")
        data_digest = digest_of(ptd) if isinstance(ptd, _CONTENT_OR_PATH) else ""
        loaded = self._identify(pte, data_digest)
        with self._step("runtime.load_program", LOAD, loaded) as step:
            step.data.update(file_facts(pte), with_data=bool(ptd), data_digest=data_digest)
            try:
                program = yield
            except Exception:
                self._investigate(step, loaded, functools.partial(call.function, *call.args, **call.kwargs))
                raise
            if not loaded.digest:  # A file object, which only the call itself may read.
                loaded = self._identify(pte := getattr(program, "_data", None), data_digest)
                step.data.update(loaded.data())
            step.live.given = pte if loaded.digest else None
            self._loaded[program] = replace(
                loaded, native=getattr(program, "_program", None), instance=step.id, load=step.id
            )

    @hook("executorch.runtime:Program.load_method")
    def load_method(self, call: Call) -> Hook:
        name, program = call.argument(0, "name"), call.instance
        if program._methods.get(name) is not None:
            return
        loaded = replace(
            self._loaded.get(program) or self._identify(program._data), method=name, native=program._program
        )
        with self._step(f"runtime.load_method {name}", LOAD, loaded) as step:
            try:
                method = yield
            except Exception:
                step.data["methods"] = sorted(program.method_names)
                self._investigate(step, loaded, functools.partial(program._program.load_method, name))
                raise
            self._loaded[method] = replace(loaded, instance=step.id)

    @hook("executorch.runtime:Method.execute")
    def execute(self, call: Call) -> Hook:
        method, inputs = call.instance, call.argument(0, "inputs")
        if (loaded := self._loaded.get(method)) is None:  # It was loaded before the session began.
            loaded = self._loaded[method] = _Loaded(method=method.metadata.name())

        def again() -> Any:
            # The method at hand would wait for XNNPACK threads that a worker does not have.
            return (loaded.native.load_method(loaded.method) if loaded.native else method._method)(inputs)

        yield from self._infer(call, 0, loaded, again, lambda: method.metadata)

    @hook(
        *(f"{_BINDINGS}:ExecuTorchModule.{name}" for name in ("forward", "__call__", "run_method")),
        optional=True,
    )
    def execute_module(self, call: Call) -> Hook:
        module, named = call.instance, isinstance(call.argument(0, "method_name"), str)
        name = call.argument(0, "method_name") if named else "forward"
        loaded = replace(self._loaded.setdefault(module, _Loaded()), method=name)
        again = functools.partial(call.function, *call.args, **call.kwargs)
        yield from self._infer(call, int(named), loaded, again, lambda: module.method_meta(name))

    def _infer(
        self,
        call: Call,
        inputs_at: int,
        loaded: _Loaded,
        again: Callable[[], Any],
        metadata: Callable[[], Any],
    ) -> Hook:
        given = call.argument(inputs_at, "inputs", ())
        inputs = list(given) if isinstance(given, (list, tuple)) else [given]
        form = probes.form_of(inputs)
        step = self._step(self.numbered("runtime.execute"), INFERENCE, loaded, loaded.data_for(form, inputs))
        if loaded.method in loaded.writes_inputs:
            inputs = [value.clone() if hasattr(value, "clone") else value for value in inputs]
        run = Run(0, loaded.program, loaded.method, inputs, [], loaded.instance, loaded.load)
        run.lends_outputs = not call.argument(inputs_at + 1, "clone_outputs", True)
        step.live.call = run
        with step:
            run.inference = step.id
            try:
                outputs = yield
                step.stop_clock()
            except Exception:
                step.stop_clock()
                step.live.failed_runs = [run]
                step.data = {**step.data, "expected": probes.expected_inputs(metadata)}
                self._investigate(step, loaded, again)
                raise
            step.data = loaded.data_for((form, probes.form_of(outputs)), inputs, outputs)
            run.outputs, step.live.runs = list(outputs), [run]
            self._watch_of(loaded).saw(inputs, outputs)

    def _watch_of(self, loaded: _Loaded) -> OutputWatch:
        # By the program's bytes, as a script may load it afresh for each input.
        key = loaded.digest or loaded.replays, loaded.method
        if key not in self._watches:
            programs = list(dict.fromkeys(program for program, _ in (*self._watches, key)))
            kept = programs[-_PROGRAMS_WATCHED:]
            self._watches = {other: it for other, it in self._watches.items() if other[0] in kept}
            new_step = functools.partial(self.step, "device", "output check", kind=OUTPUT_CHECK)
            self._watches[key] = OutputWatch(loaded.method, loaded.program, new_step)
        return self._watches[key]

    def _identify(self, pte: Any, data_digest: str = "") -> _Loaded:
        if not isinstance(pte, _CONTENT_OR_PATH):
            return _Loaded()
        record = program_with(self.session, digest := digest_of(pte), data_digest)
        methods = record.data["methods"] if record else {}
        on_qnn = any(QNN in it["backends"] for it in methods.values()) if record else needs_emulator(pte)
        loaded = _Loaded(digest, record.id if record else None, "HTP emulator" if on_qnn else "")
        loaded.writes_inputs = frozenset(name for name, method in methods.items() if method["written_inputs"])
        return loaded

    def _step(self, name: str, kind: str, loaded: _Loaded, data: Repeated | None = None) -> Step:
        step = self.step("device", name, data or loaded.data(), kind=kind)
        step.summary = loaded.label
        step.sources = [loaded.program] if loaded.program else []
        return step

    def _investigate(self, step: Step, loaded: _Loaded, again: Callable[[], Any]) -> None:
        """The cause is in the native log. Repeating the call in the worker gets it without taking over stderr."""
        if loaded.program:
            step.data.update(probes.lacking(self.session.record(loaded.program), loaded.method))
        # A fork cannot use the emulator while this process does.
        if not (loaded.label and step.kind == INFERENCE) and next(loaded.replays) < _REPLAYS_PER_PROGRAM:
            step.log(confined(lambda: [bool(again())], _REPLAY_SECONDS).log)

    def findings(self, session: Session) -> Iterator[Finding]:
        yield from wrong_data(session)
        for record in session.find(lens=self.name, status="failed", last=_FAILURES_EXPLAINED):
            yield from explain(session, record)
        for record in session.find(lens=self.name, status="interrupted", last=1):
            if not record.error or record.error.cause.type != "KeyboardInterrupt":
                yield from missing_data(session, record)
        yield from output_findings(session)
        yield from stale_program(session)

    def unchecked(self, session: Session) -> Iterator[str]:
        runs = session.find(INFERENCE, lens=self.name, status="ok", last=_RECENT_RUNS)
        if foreign := next((it for it in runs if not it.sources), None):
            why = "A program that was not lowered in this session was run, so its outputs were compared with no model."
            yield Unchecked(why, foreign.id)

    def views(self, session: Session) -> Iterator[View]:
        count = session.count(INFERENCE, lens=self.name)
        if count > _RUNS_IN_METRICS:  # That there is a page is then known without reading the whole loop.
            yield Facts("A long loop", {"Inferences": f"{count:,}"})
        if count:
            yield from inference_overview(session.find(INFERENCE, lens=self.name))

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.lens != self.name or record.kind == OUTPUT_CHECK:
            return
        if record.kind == INFERENCE:
            yield from inference_views(record)
            return
        made_by = (
            f"to_executorch, record {record.data['program']}"
            if "program" in record.data
            else "not lowered in this session"
        )
        yield Facts("Program", {"Made by": made_by, "SHA-256": record.data.get("digest", "unavailable")})
        if log := record.log:
            yield log_view("Output", log)

    def scores(self, session: Session) -> Iterator[Score]:
        return latency_scores(session.find(INFERENCE, lens=self.name, last=_RUNS_IN_METRICS), "host")

    def metrics(self, session: Session) -> Iterator[Metric]:
        return latency_metrics(session.find(INFERENCE, lens=self.name, last=_RUNS_IN_METRICS), "host")
