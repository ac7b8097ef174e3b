"""What `export_llm` does to a model before it exports it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from observatory.lens import Call, Finding, Hook, Lens, Link, Record, Session, Table, View, counted, hook
from observatory.schema.gaps import worst
from observatory.schema.ladder import ladders
from observatory.schema.transforms import TRANSFORM, Transform

from .findings import left_in_float

_LINEARS = "quantization.qmode"
# By the function that is, or that makes, the transform.
_KNOWN = {
    "get_quant_embedding_transform": ("embedding", "quantization.embedding_quantize"),
    "quantize": ("linears", _LINEARS),
    "replace_sdpa_with_custom_op": ("custom SDPA", "model.use_sdpa_with_kv_cache"),
    "replace_kv_cache_with_custom_kv_cache": ("custom cache", "model.use_sdpa_with_kv_cache"),
    "replace_kv_cache_with_quantized_kv_cache": ("quantized cache", "model.quantize_kv_cache"),
    "replace_sdpa_with_quantized_sdpa": ("quantized SDPA", "model.quantize_kv_cache"),
    "replace_kv_cache_with_static_quantized_kv_cache": ("static cache", "model.static_quantize_kv_cache"),
    "replace_kv_cache_with_ring_kv_cache": ("ring cache", "model.local_global_attention"),
    "materialze_broadcast_of_rope_freq_cis": ("RoPE table", "model.expand_rope_table"),
    "_get_source_transforms": ("dtype", "model.dtype_override"),
}


class TransformsLens(Lens):
    """Each source transform of an `LLMEdgeManager`: what it changed, what it costs, and what it passed over."""

    name = "transforms"
    provides = (TRANSFORM,)
    order = -10

    @hook("executorch.extension.llm.export.builder:LLMEdgeManager.source_transform", optional=True)
    def source_transform(self, call: Call) -> Hook:
        # The manager calls them in a loop of its own, and shows the model to nobody in between.
        watched = (
            self.wrap(each, functools.partial(self._transform, each))
            for each in call.argument(0, "transforms")
        )
        call.stand_in = lambda: call.function(list(watched))
        yield

    def _transform(self, transform: Callable[..., Any], call: Call) -> Hook:
        from . import modules

        model, data = call.args[0], _described(transform)
        before, data.bytes_before = modules.marks(model), modules.stored_bytes(model)
        stage = "quantization" if "quant" in f"{data.label} {data.setting}" else "export"
        step = self.step(stage, f"transform: {data.label}", data, kind=TRANSFORM)
        step.consumes(model)
        step.live.given = model
        with step:
            step.live.result = model = yield
            step.stop_clock()
            step.produces(model)
            changed = [mark for path, mark in modules.marks(model).items() if mark != before.get(path)]
            data.changed, data.bytes_after = len(changed), modules.stored_bytes(model)
            data.quantizes = data.bytes_after != data.bytes_before and any(it.quantized for it in changed)
            if data.setting == _LINEARS:
                modules.note_float_layers(data, model, getattr(transform, "keywords", {}))
            step.summary = counted(data.changed, "module") if data.changed else "no change"

    def findings(self, session: Session) -> Iterator[Finding]:
        for record in session.find(TRANSFORM, status="ok"):
            yield from left_in_float(record)

    def views(self, session: Session) -> Iterator[View]:
        for last in session.find(TRANSFORM, status="ok", last=1):
            records = [it for it in (*last.lineage()[::-1], last) if it.kind == TRANSFORM]
            yield _costs(session, records)
            for record in records:
                yield from _float_layers(record.read(Transform))

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == TRANSFORM:
            yield _costs(session, [record])
            yield from _float_layers(record.read(Transform))


def _described(transform: Callable[..., Any]) -> Transform:
    function = getattr(transform, "func", transform)
    name = getattr(function, "__qualname__", type(function).__name__)
    is_executorchs = str(getattr(function, "__module__", "")).startswith("executorch.")
    known = _KNOWN.get(name.partition(".")[0]) if is_executorchs else None
    return Transform(*known) if known else Transform(name.rpartition(".")[2])


def _costs(session: Session, records: list[Record]) -> Table:
    rungs = {(it.record, it.name): it for _, ladder in ladders(session) for it in ladder.rungs}
    rows = []
    for record in records:
        data = record.read(Transform)
        rung = rungs.get((record.id, data.label))
        own, total = (rung and worst(rung.against_before), rung and rung.sqnr)
        rows.append([data.label, data.setting, data.changed, data.bytes_after, own and own.sqnr, total])
    return Table(
        "Source transforms",
        ["transform", "setting", "modules changed", "bytes after", "own SQNR, dB", "SQNR against float, dB"],
        rows,
        [Link(record.id) for record in records],
        [None if record.data["changed"] else "muted" for record in records],
        bars=["bytes after"],
        minor=["modules changed"],
        note="A transform's own SQNR is that of the model's output after it against the output before it.",
    )


def _float_layers(data: Transform) -> Iterator[Table]:
    if layers := [*data.float_embeddings, *data.float_linears]:
        yield Table(
            "Left in float",
            ["module", "input width", "bytes"],
            [[it.module, it.width, it.bytes] for it in layers],
            bars=["bytes"],
        )
