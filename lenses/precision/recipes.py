"""Offer changes to the whole model that make its program smaller or faster, each as a few lines of source."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from observatory.lens import Edit, Invocation, Pipeline, SetArgument, Snippet
from observatory.pipeline.editing import (
    Change,
    NewCall,
    NewImports,
    Together,
    bracketed,
    set_nested,
    unused_name,
)
from observatory.pipeline.keeping import model_copy_in
from observatory.pipeline.running import stages_in
from observatory.schema.export import EXPORT
from observatory.schema.quantization import QUANTIZE

from .linears import replacing

GROUP = 32
"""It says how many int4 weights share a scale. XNNPACK's groups are multiples of it."""

_XNNPACK = "executorch.backends.xnnpack"
_KERNELS = "executorch.kernels.quantized"
_CALIBRATED_ON_THE_EXAMPLE = (
    "The patch calibrates on the export's example alone. Calibrate on a few dozen real inputs in its place."
)


def float_exports(pipeline: Pipeline, methods: Sequence[str]) -> list[Invocation]:
    """Returns for each method, the export that is given the user's own module. It is empty if a method has none."""
    firsts = [
        next((it for it in stages_in(pipeline.methods[method]) if it.kind == EXPORT), None)
        for method in methods
    ]
    exports = [it for it in firsts if it and it.place and not it.place.library]
    if len(exports) < len(methods):
        return []
    return [it for at, it in enumerate(exports) if not any(map(it.is_written_at, exports[:at]))]


def quantized_copy(
    exports: Sequence[Invocation],
    embedding_bits: int | None,
    linear_bits: int | None,
    in_float: Sequence[str] = (),
    disguised: Sequence[str] = (),
) -> Edit:
    """`quantize_` changes what it is given, and the script may go on to use its float model. So it gets a copy.

    `disguised` names the classes of linear layers that it would pass over.
    """
    lines, names = ["model = copy.deepcopy(model)", *replacing(disguised)], {"quantize_"}
    if in_float:
        lines.append(bracketed("in_float = [", [f'"{name}"' for name in in_float], "]"))
    for kind, bits, config in (
        ("Embedding", embedding_bits, "IntxWeightOnlyConfig"),
        ("Linear", linear_bits, "Int8DynamicActivationIntxWeightConfig"),
    ):
        if bits is None:
            continue
        granularity, argument = ("PerAxis", 0) if bits == 8 else ("PerGroup", GROUP)
        names |= {config, granularity}
        made = f"{config}(torch.int{bits}, {granularity}({argument}))"
        if kind == "Linear" and not in_float:  # Linears are what it takes by default.
            lines.append(f"quantize_(model, {made})")
            continue
        test = f"isinstance(layer, torch.nn.{kind})" + (" and name not in in_float" if in_float else "")
        if kind == "Embedding" and any(map(_has_a_padding_index, exports)):
            lines += [
                "for name, layer in model.named_modules():" if in_float else "for layer in model.modules():",
                f"    if {test}:",
                "        layer.padding_idx = None  # Only training uses it, and the quantized kernel has none.",
                f"        quantize_(layer, {made}, lambda *_: True)",
            ]
            continue
        chosen = f"lambda layer, {'name' if in_float else '_'}: {test}"
        lines += [f"config = {made}", f"quantize_(model, config, {chosen})"]
    imports = ("import copy", "import torch", f"from torchao.quantization import {', '.join(sorted(names))}")
    code = _function(exports[0], "quantized_copy", "model", [*lines, "return model"], imports)
    words = [f"int{embedding_bits} embeddings"] if embedding_bits else []
    if linear_bits:
        words.append(f"dynamic int{linear_bits} linears")
    edits = [_QuantizedCopy(export, export.first_parameter, code) for export in exports]
    return Together(edits, " and ".join(words))


def _has_a_padding_index(export: Invocation) -> bool:
    """ExecuTorch does not recognise the lookup of such an embedding, and `to_executorch` then fails."""
    model = model_copy_in(export.subject)
    layers = model.modules().values() if model else ()
    return any(isinstance(it, torch.nn.Embedding) and it.padding_idx is not None for it in layers)


def quantized_graph(exports: Sequence[Invocation], is_dynamic: bool) -> Edit:
    """Quantizes with PT2E, which also takes convolutions and the products that are no `nn.Linear`."""
    flags = "is_per_channel=True, is_dynamic=True" if is_dynamic else "is_per_channel=True"
    imports = (
        "import torch",
        f"from {_XNNPACK}.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config",
        "from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e",
    )
    lines = [
        "args, kwargs = program.example_inputs",
        f"config = get_symmetric_quantization_config({flags})",
        "prepared = prepare_pt2e(program.module(), XNNPACKQuantizer().set_global(config))",
        "prepared(*args, **kwargs)" + ("" if is_dynamic else "  # Calibrate on real inputs here."),
        "return torch.export.export(convert_pt2e(prepared), args, kwargs, dynamic_shapes=dynamic_shapes)",
    ]
    code = _function(exports[0], "in_int8", "program, dynamic_shapes=None", lines, imports)
    with_shapes = replace(code, text=code.text.replace("$it", "$it, $dynamic_shapes"))
    edits = [_AfterExport(it, with_shapes if it.value("dynamic_shapes") else code) for it in exports]
    if is_dynamic:
        return Together(edits, "dynamic int8 throughout")
    return Together(edits, "static int8 throughout", supposes=_CALIBRATED_ON_THE_EXAMPLE)


def folded_before_lowering(exports: Sequence[Invocation]) -> Edit:
    """Folds the constants of a float graph. In a quantized one it would turn the weights back into float."""
    imports = ("from executorch.exir.passes.constant_prop_pass import constant_prop_pass",)
    code = Snippet("constant_prop_pass($it)", imports)
    return Together([_AfterExport(export, code) for export in exports], "constants folded")


def fused_after_lowering(pipeline: Pipeline) -> Edit:
    """Fuses the quantized operators, or each call of a quantized embedding would turn its whole table back into
    float."""
    from executorch.exir import ExecutorchBackendConfig

    path = [("config", ExecutorchBackendConfig)]
    fusion = set_nested(pipeline.last, path, "do_quant_fusion_and_const_prop", True)
    return Together([fusion, _QuantizedKernels(pipeline.last)], "constants folded")


def on_xnnpack(lowering: Invocation) -> Edit:
    imports = (f"from {_XNNPACK}.partition.xnnpack_partitioner import XnnpackPartitioner",)
    return SetArgument(lowering, "partitioner", Snippet("[XnnpackPartitioner()]", imports), words="XNNPACK")


def code_of(change: Change) -> str:
    """Returns a change as text to copy from: what it imports and defines, and then what goes into which call."""
    imports = dict.fromkeys(line for rewrite in change for line in rewrite.code.imports)
    definitions = dict.fromkeys(text for rewrite in change for text in rewrite.code.definitions)
    parts = "\n".join(imports), *definitions, "\n".join(dict.fromkeys(_uses(change)))
    return "\n\n".join(filter(None, parts))


def lines_in(change: Change) -> int:
    """Returns about how many lines its patch adds or changes."""
    return len(code_of(change).splitlines())


def _uses(change: Change) -> Iterator[str]:
    for rewrite in change:
        name, code = rewrite.site.name, rewrite.code
        if parameter := getattr(rewrite, "parameter", ""):
            yield f"# In the call of {name}: {parameter}={code.filled({'it': '...'})}"
        elif code.text:
            yield f"# Around the call of {name}: {code.filled(dict.fromkeys(code.placeholders, '...'))}"


def _function(
    beside: Invocation, name: str, parameters: str, lines: Sequence[str], imports: tuple[str, ...]
) -> Snippet:
    name, body = unused_name(name, beside), textwrap.indent("\n".join(lines), "    ")
    return Snippet(f"{name}($it)", imports, (f"def {name}({parameters}):\n{body}",))


@dataclass(frozen=True)
class _QuantizedCopy(SetArgument):
    """It is a stage of the kind of `quantize_`, so that a trial finds the float model behind it."""

    def _changed(self, call: Invocation) -> Invocation:
        def quantize_(model: Any) -> Any:
            return self.value.evaluated(it=model)

        stage = Invocation(quantize_, {"model": call.value(self.parameter)}, kind=QUANTIZE)
        return call.with_arguments(**{self.parameter: stage})


@dataclass(frozen=True)
class _AfterExport(Edit):
    """Gives the result of an export to a function. `$it` stands for that result."""

    call: Invocation
    code: Snippet

    def apply(self, pipeline: Pipeline) -> Pipeline:
        def wrapped(call: Invocation) -> Invocation:
            if not call.is_written_at(self.call):
                return call
            return self.code.applied(**{**call.arguments, "it": call})

        return pipeline.rewritten(wrapped)

    def source(self) -> Change:
        return (NewCall(self.call.site, self.code),)


@dataclass(frozen=True)
class _QuantizedKernels(Edit):
    """It imports the module by its full name, as many a script has a variable that is called `quantized`."""

    before: Invocation

    def apply(self, pipeline: Pipeline) -> Pipeline:
        return replace(pipeline, imports=(*pipeline.imports, _KERNELS))

    def source(self) -> Change:
        return (NewImports(self.before.site, Snippet("", (f"import {_KERNELS}  # noqa: F401",))),)
