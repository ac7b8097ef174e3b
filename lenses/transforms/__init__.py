"""Record what an LLM exporter does to a model before it exports it."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

from observatory.lens import Call, Finding, Hook, Lens, Record, Session, Step, View, counted, hook
from observatory.lens_internals import Unchecked
from observatory.schema.export import EXPORT
from observatory.schema.transforms import LLAMA_PY, TRANSFORM, Transform

from . import settings, views
from .findings import left_in_float

_STATIC_DECODER = "executorch.examples.qualcomm.oss_scripts.llama.wrappers.llm_wrappers:TextDecoder"
_QUANTIZERS = "executorch.examples.models.llama.source_transformation.quantize"


class _Underway(threading.local):
    of_optimum: Iterator[Transform] | None = None
    in_llama_py = False


class TransformsLens(Lens):
    """Records each source transform of an LLM exporter: what it changed, what it costs, and what it passed over."""

    name = "transforms"
    provides = (TRANSFORM,)
    order = -25  # Its record is open before any other lens sees a `quantize_` that is a transform.

    def __init__(self) -> None:
        self._underway = _Underway()

    @hook("executorch.extension.llm.export.builder:LLMEdgeManager.source_transform", optional=True)
    def source_transform(self, call: Call) -> Hook:
        # The manager calls them in a loop of its own, and shows the model to nobody in between.
        watched = (
            self.wrap(each, functools.partial(self._transform, settings.of_export_llm(each)))
            for each in call.argument(0, "transforms")
        )
        call.stand_in = lambda: call.function(list(watched))
        yield

    @hook("optimum.exporters.executorch.quantization:quantize_model_", optional=True)
    def optimum_quantizes(self, call: Call) -> Hook:
        self._underway.of_optimum = settings.of_optimum(call)
        try:
            yield
        finally:
            self._underway.of_optimum = None

    @hook("torchao.quantization.quant_api:quantize_")
    def quantize_(self, call: Call) -> Hook:
        if (planned := self._underway.of_optimum) and (data := next(planned, None)):
            with self._recorded(data, call.argument(0, "model")):
                yield

    @hook(f"{_STATIC_DECODER}._prepare_model", optional=True)
    def llama_py_rewrites(self, call: Call) -> Hook:
        """It builds the decoder, loads the checkpoint and rewrites the layers, all in this one method."""
        from torch.nn import Module

        def loaded(loading: Call) -> Hook:
            yield
            if hasattr(loading.instance, "get_example_inputs"):
                dtype = str(call.instance.control_args.dtype_override)
                data = Transform("convolutions", "dtype-override", LLAMA_PY, dtype)
                is_downloaded = call.instance.control_args.checkpoint is None
                data.after_conversion = is_downloaded or bool(call.instance.config.transform_weight)
                rewriting.enter_context(self._recorded(data, loading.instance))

        with contextlib.ExitStack() as rewriting:
            self.watch(Module, "load_state_dict", loaded)
            rewriting.callback(self.unwatch, Module, "load_state_dict", loaded)
            yield

    @hook(f"{_STATIC_DECODER}.quantize", optional=True)
    def llama_py_quantizes(self, call: Call) -> Hook:
        self._underway.in_llama_py = True
        try:
            yield
        finally:
            self._underway.in_llama_py = False

    @hook(f"{_QUANTIZERS}:get_quant_embedding_transform", optional=True)
    def embedding_transform(self, call: Call) -> Hook:
        if self._underway.in_llama_py:
            scheme = call.argument(0, "embedding_quantize")
            data = Transform(settings.EMBEDDING, "embedding-quantize", LLAMA_PY, scheme)
            watch = functools.partial(self._transform, data)
            call.stand_in = lambda: self.wrap(call.function(*call.args, **call.kwargs), watch)
            yield

    def _transform(self, data: Transform, call: Call) -> Hook:
        with self._recorded(data, call.args[0]) as step:
            step.live.result = yield

    @contextlib.contextmanager
    def _recorded(self, data: Transform, model: Any) -> Iterator[Step]:
        from . import modules

        before, data.bytes_before = modules.marks(model), modules.stored_bytes(model)
        stage = "quantization" if data.bits or "quant" in data.setting else "export"
        step = self.step(stage, f"transform: {data.label}", data, kind=TRANSFORM)
        step.consumes(model)
        step.live.given = step.live.result = model
        with step:
            yield step
            step.stop_clock()
            step.produces(model := step.live.result)
            changed = [mark for path, mark in modules.marks(model).items() if mark != before.get(path)]
            data.changed, data.bytes_after = len(changed), modules.stored_bytes(model)
            data.quantizes = data.bytes_after != data.bytes_before and any(it.quantized for it in changed)
            # With a fallback, what the first scheme passes over does not stay in float.
            if data.label == settings.LINEARS and "," not in data.value:
                modules.note_float_layers(data, model)
            step.summary = counted(data.changed, "module") if data.changed else "no change"

    def findings(self, session: Session) -> Iterator[Finding]:
        return left_in_float(session.find(TRANSFORM, status="ok"), [it.id for it in session.find(EXPORT)])

    def unchecked(self, session: Session) -> Iterator[str]:
        for record in session.find(TRANSFORM, status="ok"):
            if record.data.get("after_conversion"):
                why = "`llama.py` converted the checkpoint, and the result was not compared with the original model."
                yield Unchecked(why, record.id)

    def views(self, session: Session) -> Iterator[View]:
        for last in session.find(TRANSFORM, status="ok", last=1):
            records = [it for it in (*last.lineage()[::-1], last) if it.kind == TRANSFORM]
            yield from views.of_transforms(session, records)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == TRANSFORM:
            yield from views.of_transforms(session, [record])
