"""Offer edits of the way that a model takes: its mode and dtype, calibration, the lowering route, and loading."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.passes import MemoryPlanningPass
from torch.utils import _pytree as pytree

from observatory.lens import Aim, Edit, Invocation, Pipeline, SetArgument, Snippet
from observatory.pipeline import EXIR, CallSite
from observatory.pipeline.editing import (
    Before,
    Borrowed,
    Change,
    Import,
    NewArgument,
    NewCallee,
    NewStatement,
    NoCall,
    NoSourceForm,
    Rewire,
    Together,
    set_nested,
    snippet_of,
)
from observatory.pipeline.keeping import model_copy_in
from observatory.schema.export import EXPORT
from observatory.schema.graph import family_of
from observatory.schema.lowering import LOWERING
from observatory.schema.plain import dtype_name
from observatory.schema.programs import PROGRAM
from observatory.schema.quantization import CONVERT, PREPARE, QUANTIZE

from .evidence import LIKELY, Evidence, RankedEdit
from .inputs import TORCH, first_exports, in_exports_and_calls, slots_of

_IN_ONE_CALL = "to_edge_transform_and_lower"
_PLANNERS = "from executorch.exir.memory_planning import MemoryPlanningAlgorithmSuite, naive"
_FUSED_ATTENTION = "_transformer_encoder_layer_fwd|_native_multi_head_attention|_nested_tensor"
_TO_EVAL = "move_exported_model_to_eval"
_REAL_BATCHES = (
    "The export's example stands in for your data here. Calibrate on batches of real inputs in its place."
)
_XNNPACK = "executorch.backends.xnnpack.partition.xnnpack_partitioner"
_KERNELS = {
    "executorch.kernels.quantized": "quantized_decomposed",
    "executorch.extension.llm.custom_ops.custom_ops": r"llama(::|\.)",
}
"""These are modules that register kernels when they are imported, and the operators that they serve."""


def route_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[RankedEdit]:
    yield from _mode_and_dtype_edits(pipeline, evidence)
    yield from _calibration_edits(pipeline)
    yield from _attention_edits(pipeline, evidence)
    yield from _memory_reuse_edits(pipeline, evidence)
    yield from _qat_edits(pipeline, evidence)
    yield from _lowering_edits(pipeline, evidence)
    if evidence.aim in (Aim.RIGHT, Aim.ACCURATE):
        yield from _probes(pipeline)
    yield from _loading_edits(pipeline, evidence)


def _loading_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[RankedEdit]:
    for module, operators in _KERNELS.items():
        if module not in (*sys.modules, *pipeline.imports) and evidence.names_operator(operators):
            cause = f"The kernels of `{module}` are not registered, since nothing imports it"
            yield RankedEdit(Import(module, pipeline.stages[0], cause=cause), 4.0)
    loading = pipeline.loading
    if loading.site and not loading.with_data and not loading.data_path:
        for file in loading.data_files:
            yield RankedEdit(LoadData(pipeline.of_kind(PROGRAM)[-1].site, loading.site, file), LIKELY + 4)


def _mode_and_dtype_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[RankedEdit]:
    firsts = first_exports(pipeline)
    models = {method: model for method, call in firsts.items() if (model := model_copy_in(call.subject))}

    def changed(method: str, text: str, imports: tuple[str, ...] = ()) -> Edit:
        return SetArgument(firsts[method], firsts[method].first_parameter, Snippet(text, imports))

    training = [method for method, model in models.items() if model.is_training]
    if training and not pipeline.calls("prepare_qat_pt2e"):
        is_named = evidence.facts.in_train_mode or evidence.mentions(r"eval\(\)")
        cause = "" if is_named else "The model was exported in train mode"
        in_place = Together(
            [changed(it, "$it.eval()") for it in training], "`model.eval()` before export", cause=cause
        )
        on_a_copy = Together(
            [changed(it, "copy.deepcopy($it).eval()", ("import copy",)) for it in training],
            "`eval()` on a copy of the model for export",
            cause=cause,
            advice="Export a copy, so that the model itself stays in train mode.",
        )
        yield RankedEdit(in_place, 4.0 + 5 * is_named, otherwise=on_a_copy)
    for method, model in models.items():
        if any(it.dim() == 4 and not it.is_contiguous() for it in model.weights.values()):
            edit = changed(method, "$it.to(memory_format=torch.contiguous_format)", TORCH)
            cause = "The model's weights are in channels-last memory format"
            yield RankedEdit(Together([edit], "the model's weights made contiguous", cause=cause), LIKELY + 1)
        dtypes = {it.dtype for it in model.weights.values() if it.is_floating_point()} - {torch.float32}
        for dtype in map(dtype_name, dtypes):
            inputs = [it.position for it in slots_of(firsts[method]) if dtype_name(it.value.dtype) == dtype]
            edits = [
                changed(method, "$it.float()"),
                *in_exports_and_calls(pipeline, method, inputs, Snippet("$it.float()")),
            ]
            cause = f"The model has tensors in {dtype}, which the backend or a kernel does not take"
            yield RankedEdit(
                Together(edits, "the model and its inputs in float32", cause=cause),
                3.0 + 2 * evidence.names_dtype(dtype),
            )


def _attention_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[RankedEdit]:
    exports = pipeline.of_kind(EXPORT)
    if exports and evidence.names_operator(_FUSED_ATTENTION):
        off = Snippet("torch.backends.mha.set_fastpath_enabled(False)", TORCH)
        cause = "Export traced PyTorch's fused fast path for attention, which ExecuTorch does not have"
        yield RankedEdit(Before(exports[0], "mod", off, cause=cause), LIKELY + 3)


def _memory_reuse_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[RankedEdit]:
    has_run = evidence.verdict and evidence.verdict.gaps and pipeline.last.kind == PROGRAM
    if has_run and evidence.aim is Aim.RIGHT:
        path = [("config", ExecutorchBackendConfig), ("memory_planning_pass", MemoryPlanningPass)]
        naive = Snippet("MemoryPlanningAlgorithmSuite([naive])", (_PLANNERS,))
        cause = "Memory planning lets a tensor be overwritten while it is still needed"
        edit = set_nested(
            pipeline.last, path, "memory_planning_algo", naive, cause=cause, words="no memory reused"
        )
        suspects_control_flow = any(not family_of(it.op) for it in evidence.exported_suspects)
        yield RankedEdit(edit, 1.8 + 3 * suspects_control_flow)


def _qat_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[RankedEdit]:
    if not pipeline.calls("prepare_qat_pt2e"):
        return
    for stage in pipeline.stages:
        if getattr(stage.subject, "kind", "") == CONVERT:
            to_eval = Snippet(f"{_TO_EVAL}($it)", (f"from torchao.quantization.pt2e import {_TO_EVAL}",))
            cause = "The model from QAT is still in train mode"
            edit = Before(stage, stage.first_parameter, to_eval, cause=cause)
            is_named = evidence.facts.in_train_mode or evidence.mentions("train|dropout")
            yield RankedEdit(edit, 4.0 + 5 * is_named)


def _calibrating_on_the_example(convert: Invocation, export: Invocation) -> Edit:
    taken, text = {"args": (export, "args")}, "$it(*$args)"
    if export.value("kwargs"):
        taken["kwargs"], text = (export, "kwargs"), "$it(*$args, **$kwargs)"
    return Together(
        [Before(convert, "model", Snippet(text), taken)],
        "the prepared model run on the example before `convert_pt2e`",
        advice="Calibrate before `convert_pt2e`.",
        supposes=_REAL_BATCHES,
    )


def _lacks_batches(call: object) -> bool:
    return isinstance(call, Invocation) and call.name == "calibrated" and not call.value("batches")


def _calibration_edits(pipeline: Pipeline) -> Iterator[RankedEdit]:
    for convert in pipeline.of_kind(CONVERT):
        exports = Pipeline(convert).calls("export")
        if exports and _lacks_batches(convert.subject):
            yield RankedEdit(_calibrating_on_the_example(convert, exports[0]), LIKELY + 4)
    if pipeline.inferences and len(pipeline.methods) == 1 and (exports := pipeline.calls("export")):
        spec = pytree.tree_structure((exports[0].value("args"), exports[0].value("kwargs") or {}))
        batches = [
            pytree.tree_unflatten(it.inputs, spec)
            for it in pipeline.inferences
            if len(it.inputs) == spec.num_leaves
        ]
        if batches and pipeline.calls("calibrated"):
            recalibrated = Rewire(
                "calibration on the inputs that the program was given",
                lambda call: call.with_arguments(batches=batches) if call.name == "calibrated" else call,
                advice="Calibrate on real inputs, prepared exactly as they are at run time.",
            )
            yield RankedEdit(recalibrated, 2.0)


@dataclass(frozen=True)
class LowerInOneCall(Edit):
    """Puts `to_edge_transform_and_lower` in place of `to_edge`, and of the `to_backend` calls that follow it."""

    to_edge: Invocation
    to_backend: tuple[Invocation, ...]
    partitioners: tuple[object, ...]

    def apply(self, pipeline: Pipeline) -> Pipeline:
        def change(call: Invocation) -> object:
            if call.is_written_at(self.to_edge):
                return replace(
                    call.with_arguments(partitioner=list(self.partitioners)),
                    function=f"{EXIR}:{_IN_ONE_CALL}",
                )
            return call.subject if any(map(call.is_written_at, self.to_backend)) else call

        return pipeline.rewritten(change)

    def source(self) -> Change:
        try:
            partitioners = snippet_of(list(self.partitioners))
        except NoSourceForm:
            return ()
        return (
            NewCallee(
                self.to_edge.site, Snippet(_IN_ONE_CALL, (f"from executorch.exir import {_IN_ONE_CALL}",))
            ),
            NewArgument(self.to_edge.site, partitioners, "partitioner"),
            *(NoCall(call.site, Snippet("")) for call in self.to_backend),
        )

    def __str__(self) -> str:
        return f"`{_IN_ONE_CALL}` in place of `to_edge`" + (
            " and `to_backend`" if self.to_backend else ", with a partitioner"
        )


def _lowering_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[RankedEdit]:
    if (first := pipeline.lowering) is None:
        return
    later = tuple(
        call for call in pipeline.of_kind(LOWERING) if call.name == "to_backend" and call is not first
    )
    if first.name == "to_edge" and later:
        cause = "`to_edge` decomposes the operators before `to_backend` lets the partitioner see them"
        partitioners = tuple(call.value("partitioner") for call in later)
        yield RankedEdit(LowerInOneCall(first, later, partitioners, cause=cause), LIKELY + 1)
    elif first.name in ("to_edge", _IN_ONE_CALL) and not later and not first.value("partitioner"):
        xnnpack = Snippet("XnnpackPartitioner()", (f"from {_XNNPACK} import XnnpackPartitioner",))
        is_slow = evidence.aim is Aim.FAST
        cause = (
            "" if is_slow else "No partitioner is given, so operators that need a delegate stay on the CPU"
        )
        edit: Edit = LowerInOneCall(first, (), (xnnpack,), cause=cause)
        if first.name == _IN_ONE_CALL:
            edit = SetArgument(first, "partitioner", [xnnpack], cause=cause)
        yield RankedEdit(edit, LIKELY + 3 if is_slow or pipeline.is_quantized else 2.5)


@dataclass(frozen=True)
class LoadData(Edit):
    """Writes the `.ptd` file, and gives it to the runtime."""

    made: CallSite
    loaded: CallSite
    file: str

    def apply(self, pipeline: Pipeline) -> Pipeline:
        return replace(pipeline, loading=replace(pipeline.loading, data_path=self.file))

    def source(self) -> Change:
        write = Snippet('$result.write_tensor_data_to_file(".")')
        return (
            NewStatement(self.made, write, after=True, borrowed={"result": Borrowed(self.made)}),
            NewArgument(self.loaded, snippet_of(self.file), "data_path"),
        )

    def __str__(self) -> str:
        return "the `.ptd` file written, and passed as `data_path`"


def _probes(pipeline: Pipeline) -> Iterator[RankedEdit]:
    def undelegated(call: Invocation) -> object:
        if call.name == "to_backend" and call.kind:
            return call.subject
        return call.with_arguments(partitioner=None) if call.name == _IN_ONE_CALL else call

    def unquantized(call: Invocation) -> object:
        return (
            call.subject if call.kind in (PREPARE, CONVERT, QUANTIZE) or call.name == "calibrated" else call
        )

    if any(call.value("partitioner") for call in pipeline.of_kind(LOWERING)):
        yield RankedEdit(Rewire("no partitioner", undelegated, is_probe=True), 0)
    if pipeline.lowering and pipeline.is_quantized:
        yield RankedEdit(Rewire("no quantization", unquantized, is_probe=True), 0)
