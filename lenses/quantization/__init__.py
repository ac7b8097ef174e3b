"""From a float graph to a quantized one."""

from __future__ import annotations

import weakref
from typing import Any

from observatory.lens import Call, Hook, Lens, Step, counted, hook

_PT2E = "torchao.quantization.pt2e.quantize_pt2e"
# Every GraphModule has a class of its own, whose calls all pass through this attribute.
_EVERY_CALL = "_wrapped_call"


class QuantizationLens(Lens):
    """Prepare, calibration and convert, and `quantize_`."""

    name = "quantization"
    order = -10

    def __init__(self) -> None:
        self._watched: dict[type, weakref.ref[Any]] = {}
        self._calibrations: dict[type, Step] = {}

    @hook(f"{_PT2E}:prepare_pt2e")
    def prepare(self, call: Call) -> Hook:
        yield from self._prepare("prepare_pt2e", call)

    @hook(f"{_PT2E}:prepare_qat_pt2e")
    def prepare_qat(self, call: Call) -> Hook:
        yield from self._prepare("prepare_qat_pt2e", call)

    def _prepare(self, name: str, call: Call) -> Hook:
        data = {"quantizer": type(call.argument(1, "quantizer")).__name__, "qat": "qat" in name}
        with self._step(name, "prepare", call.argument(0, "model"), data) as step:
            step.live["result"] = prepared = yield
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
        try:
            yield
        except BaseException as error:
            self._calibrations.pop(type(prepared)).finish(error)
            raise
        step.stop_clock()
        step.data["batches"] += 1
        step.summary = counted(step.data["batches"], "batch")
        step.status = "ok"  # Between batches nothing is running, should the process die there.
        step.save()

    @hook(f"{_PT2E}:convert_pt2e")
    def convert(self, call: Call) -> Hook:
        self.flush()
        with self._step("convert_pt2e", "convert", call.argument(0, "model")) as step:
            step.live["result"] = converted = yield
            step.stop_clock()
            step.produces(converted)

    @hook("torchao.quantization.quant_api:quantize_")
    def quantize_(self, call: Call) -> Hook:
        model, data = call.argument(0, "model"), {"config": type(call.argument(1, "config")).__name__}
        with self._step("quantize_", "quantize", model, data) as step:
            yield
            step.produces(model)

    def _step(self, name: str, kind: str, model: Any, data: Any = None) -> Step:
        step = self.step("quantization", name, data, kind=kind)
        step.consumes(model)
        step.before = step.snapshot(model)
        step.live["given"] = model
        return step

    def flush(self) -> None:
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
