"""Record each step from a float graph to a quantized one."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from observatory.lens import (
    Aim,
    Call,
    Edit,
    Finding,
    Hook,
    Lens,
    Metric,
    Record,
    Session,
    Step,
    View,
    counted,
    hook,
)
from observatory.pipeline import MOST_CALLS, is_sampled_call
from observatory.schema.handovers import Run
from observatory.schema.quantization import (
    CONVERT,
    INPUT_RANGE,
    QUANTIZE,
    Conversion,
    InputRange,
    QuantizedModel,
    Tensor,
)

from . import unused, views
from .findings import quantization_findings
from .shared_layers import SHARED_LAYER

if TYPE_CHECKING:
    from .observers import InputWatch

_PT2E = "torchao.quantization.pt2e.quantize_pt2e"
# Every GraphModule has a class of its own, whose calls all pass through this attribute.
_EVERY_CALL = "_wrapped_call"
_BYTES_HANDED_OVER = 64 * 2**20
"""Calibration batches are copied for trials, and large ones stop being copied at this total."""


class QuantizationLens(Lens):
    """Records prepare, calibration, convert and `quantize_`, with each tensor's scale and what is wrong with it."""

    name = "quantization"
    aims: ClassVar = {
        "quantization.uncalibrated": Aim.ACCURATE,
        "quantization.input-range": Aim.ACCURATE,
        "quantization.per-tensor-weights": Aim.ACCURATE,
        "quantization.clipped": Aim.ACCURATE,
        "quantization.outliers": Aim.ACCURATE,
        "quantization.mask-range": Aim.ACCURATE,
        "quantization.misread": Aim.ACCURATE,
        SHARED_LAYER: Aim.QUANTIZED,
        unused.FLOAT_LOWERED: Aim.QUANTIZED,
        unused.NOTHING_QUANTIZED: Aim.QUANTIZED,
    }
    provides = ("prepare", "calibration", "convert", "quantize")
    needs = ("export", "lowering", "program", "inference")
    order = -10

    def __init__(self) -> None:
        self._watched: dict[type, weakref.ref[Any]] = {}
        self._calibrations: dict[type, Step] = {}
        self._inputs: dict[tuple[int, str], list[InputWatch]] = {}
        """For a program's method, this has each quantized input that is still unreported."""
        self._calls: Counter[tuple[int, str]] = Counter()
        self._misfits: list[InputRange] = []

    @hook(f"{_PT2E}:prepare_pt2e")
    def prepare(self, call: Call) -> Hook:
        yield from self._prepare("prepare_pt2e", call)

    @hook(f"{_PT2E}:prepare_qat_pt2e")
    def prepare_qat(self, call: Call) -> Hook:
        yield from self._prepare("prepare_qat_pt2e", call)

    def _prepare(self, name: str, call: Call) -> Hook:
        data = {"quantizer": type(call.argument(1, "quantizer")).__name__, "qat": "qat" in name}
        with self._step(name, "prepare", call.argument(0, "model"), data) as step:
            step.live.result = prepared = yield
            step.stop_clock()
            step.produces(prepared)
        self._watched[type(prepared)] = weakref.ref(prepared)
        self.watch(type(prepared), _EVERY_CALL, self._calibrate)

    def _calibrate(self, call: Call) -> Hook:
        prepared = call.args[0]
        if (step := self._calibrations.get(type(prepared))) is None:
            step = self._calibrations[type(prepared)] = self.step(
                "quantization", "calibration", {"batches": 0}, kind="calibration"
            )
            step.consumes(prepared)
            step.begin()
        _copy_batch(step, call.args[1:], call.kwargs)
        try:
            yield
        except BaseException as error:
            from .observers import failure_in

            step.data |= failure_in(prepared, error)
            step.live.given = prepared
            self._calibrations.pop(type(prepared)).finish(error)
            raise
        step.stop_clock()
        step.data["batches"] += 1
        step.summary = counted(step.data["batches"], "batch")
        step.status = "ok"  # Between batches nothing is running, should the process die there.
        step.save()

    @hook(f"{_PT2E}:convert_pt2e")
    def convert(self, call: Call) -> Hook:
        from . import observers

        self.flush()
        model = call.argument(0, "model")
        data = Conversion(observers.observed(model) if hasattr(model, "graph") else [])
        with self._step("convert_pt2e", CONVERT, model, data) as step:
            step.live.result = converted = yield
            step.stop_clock()
            step.produces(converted)
            observers.add_scales(data.tensors, converted)
            data.in_float = observers.in_float(converted)

    @hook("torchao.quantization.quant_api:quantize_")
    def quantize_(self, call: Call) -> Hook:
        from .weights import WeightsBefore

        model, config = call.argument(0, "model"), call.argument(1, "config")
        before, data = WeightsBefore(model), QuantizedModel(type(config).__name__)
        with self._step("quantize_", QUANTIZE, model, data) as step:
            yield
            step.stop_clock()
            step.produces(model)
            data.weights = before.as_left(model, config, call.argument(2, "filter_fn"))
            step.summary = (
                f"{sum(bool(it.scheme) for it in data.weights)} of {counted(len(data.weights), 'weight')}"
            )

    def _step(self, name: str, kind: str, model: Any, data: Any = None) -> Step:
        step = self.step("quantization", name, data, kind=kind)
        step.consumes(model)
        step.before = step.snapshot(model)
        step.live.given = model
        return step

    def on_record(self, step: Step) -> None:
        for run in step.live.runs:
            key = run.program or 0, run.method
            self._calls[key] += 1
            if run.program and is_sampled_call(self._calls[key]):
                self._check_inputs(key, run)

    def _check_inputs(self, key: tuple[int, str], run: Run) -> None:
        from .observers import InputWatch

        if key not in self._inputs:
            quantized = _quantized_inputs(self.session.record(key[0]), run.method)
            self._inputs[key] = [InputWatch(convert, tensor) for convert, tensor in quantized]
        for watch in list(self._inputs[key]):
            given = dict(enumerate(run.inputs)).get(watch.tensor.input or 0)
            if found := watch.misfit(run.inference, given):
                self._misfits.append(found)
                self._inputs[key].remove(watch)

    def _record_misfit(self, misfit: InputRange) -> None:
        step = self.step("quantization", f"range of {misfit.tensor.node}", misfit, kind=INPUT_RANGE)
        step.sources = [misfit.inference]
        step.finish()

    def flush(self) -> None:
        self._calls.clear()
        while self._misfits:
            self._record_misfit(self._misfits.pop(0))
        for owner, reference in list(self._watched.items()):
            prepared = reference()
            if step := self._calibrations.pop(owner, None):
                step.produces(prepared)
                step.finish()
            if prepared is None:
                self.unwatch(owner, _EVERY_CALL, self._calibrate)
                del self._watched[owner]

    def stop(self) -> None:
        self.flush()
        self._watched.clear()

    def remedies(self, session: Session, finding: Finding) -> Iterator[Edit]:
        return unused.remedies(session, finding)

    def findings(self, session: Session) -> Iterator[Finding]:
        return quantization_findings(session)

    def views(self, session: Session) -> Iterator[View]:
        for record in session.find(CONVERT, status="ok", last=1):
            yield from views.conversion_views(session, record)
        for record in session.find(QUANTIZE, status="ok", last=1):
            yield from views.weight_views(record)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == CONVERT and record.status == "ok":
            yield from views.conversion_views(session, record)
            yield views.overlay(record)
        elif record.kind == QUANTIZE and record.status == "ok":
            yield from views.weight_views(record)
        elif record.kind == INPUT_RANGE:
            yield views.range_view(record.read(InputRange))

    def metrics(self, session: Session) -> Iterator[Metric]:
        return views.metrics(session)


def _copy_batch(step: Step, args: Any, kwargs: Any) -> None:
    import torch
    from torch.utils._pytree import tree_leaves, tree_map_only

    batches = step.live.batches
    if len(batches) < MOST_CALLS:
        size = sum(leaf.nbytes for leaf in tree_leaves((args, kwargs)) if type(leaf) is torch.Tensor)
        if size * len(batches) < _BYTES_HANDED_OVER:
            step.live.batches = [
                *batches,
                tree_map_only(torch.Tensor, lambda it: it.detach().clone(), (args, kwargs)),
            ]


def _quantized_inputs(program: Record, method: str) -> list[tuple[int, Tensor]]:
    """In a program with several methods, an input is known by its scale."""
    lineage = program.lineage()
    converts = [record for record in lineage if record.kind == CONVERT]
    tensors = [
        (it.id, tensor)
        for it in converts
        for tensor in it.read(Conversion).tensors
        if tensor.input is not None
    ]
    if len(program.graphs) == 1:
        return tensors
    scales = {
        (node.arguments.get("scale"), node.arguments.get("zero_point"))
        for node in program.graphs.get(method, ())
        if node.role == "quantize"
    }
    return [(convert, tensor) for convert, tensor in tensors if (tensor.scale, tensor.zero_point) in scales]
