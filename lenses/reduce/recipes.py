"""Describe what the user did to their model after export, so that it can be done to a part of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from observatory.backends.qnn import TO_QNN
from observatory.lens import Invocation, Pipeline, SetArgument
from observatory.pipeline.editing import SourceWriter
from observatory.pipeline.running import calibrated
from observatory.schema.export import EXPORT
from observatory.schema.lowering import LOWERING
from observatory.schema.programs import PROGRAM, QNN
from observatory.schema.quantization import CONVERT, PREPARE

Predicate = Callable[[Any], bool]
Models = Mapping[str, tuple[Any, tuple[Any, ...]]]
"""Each method has a module and its example."""

_PT2E = "torchao.quantization.pt2e.quantize_pt2e"
_HTP_SPEC = "generate_htp_compiler_spec"


@dataclass(frozen=True)
class LoweringRecipe:
    """Quantizes and lowers a part of the model as the user did the whole, in a trial and in the script."""

    prepare: Invocation | None
    lowering: Pipeline | None
    """This is the user's own lowering, where it can be repeated."""
    other_precision: str | None = None
    """A bracket sets this, in place of the user's quantizer and precision."""

    @property
    def precision(self) -> str:
        if self.other_precision or self.prepare:
            return self.other_precision or "quantized"
        return "fp16" if self.lowering and any(it.name == QNN for it in self.lowering.backends) else "fp32"

    @property
    def is_quantized(self) -> bool:
        return not self.precision.startswith("fp")

    def other_precisions(self) -> list[str]:
        choices = ["fp32"] if self.prepare else []
        if self.lowering and self.lowering.calls(_HTP_SPEC):
            choices = ["fp16", "16a8w", "8a8w"]
        return [choice for choice in choices if choice != self.precision]

    def _prepare(self) -> Invocation:
        """Returns the call of `prepare_pt2e`, still without its model."""
        if self.prepare and not self.other_precision:
            return Invocation(
                self.prepare.function, {"quantizer": self.prepare.value("quantizer")}, kind=PREPARE
            )
        from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype

        arguments = {
            "self": Invocation(QnnQuantizer),
            "quant_dtype": QuantDtype[f"use_{self.other_precision}"],
        }
        quantizer = Invocation(
            f"{QnnQuantizer.__module__}:QnnQuantizer.set_default_quant_config", arguments, in_place=True
        )
        return Invocation(f"{_PT2E}:prepare_pt2e", {"quantizer": quantizer}, kind=PREPARE)

    def _lowered(self, programs: Mapping[str, Any], inputs: Mapping[str, Any] | None = None) -> Pipeline:
        assert self.lowering
        pipeline = self.lowering.lowering_another(programs, inputs)
        if self.other_precision:
            for spec in pipeline.calls(_HTP_SPEC):
                pipeline = SetArgument(spec, "use_fp16", not self.is_quantized).apply(pipeline)
        return pipeline

    def quantized(self, model: Any, inputs: tuple[Any, ...]) -> Any:
        if not self.is_quantized:
            return model
        module = Invocation("torch.export:ExportedProgram.module", {"self": _exported(model, inputs)})
        prepared = self._prepare().with_arguments(model=module)
        ready = Invocation(calibrated, {"model": prepared, "batches": [(inputs, {})]}, in_place=True)
        return Invocation(f"{_PT2E}:convert_pt2e", {"model": ready}, kind=CONVERT)

    def pipeline(self, models: Models) -> Pipeline:
        """Returns the pipeline that takes these models all the way to a program."""
        modules = {method: self.quantized(*pair) for method, pair in models.items()}
        examples = {method: inputs for method, (_, inputs) in models.items()}
        if self._exports_by_itself:
            return self._lowered(modules, examples)
        return self._lowered(
            {method: _exported(module, examples[method]) for method, module in modules.items()}
        )

    @property
    def _exports_by_itself(self) -> bool:
        return bool(self.lowering and self.lowering.calls(TO_QNN))

    def quantize_lines(self, writer: SourceWriter) -> list[str]:
        if not self.is_quantized:
            return []
        prepare, exported = self._prepare(), "torch.export.export(model, inputs)"
        quantizer = writer.expression(prepare.value("quantizer"))
        return [
            *_drained(writer.statements),
            f"prepared = {writer.imported(_PT2E, prepare.name)}({exported}.module(), {quantizer})",
            "prepared(*inputs)",
            f"model = {writer.imported(_PT2E, 'convert_pt2e')}(prepared)",
        ]

    def lower_lines(self, writer: SourceWriter, methods: list[str]) -> list[str]:
        """Writes the body of `lower(model, inputs)`. With several methods, both arguments are dicts."""
        exported = "torch.export.export(model, inputs)"
        if len(methods) > 1:
            exported = "{name: torch.export.export(model[name], inputs[name]) for name in model}"
        lines = []
        for stage in (
            it for it in self._lowered(dict.fromkeys(methods)).stages if it.kind in (LOWERING, PROGRAM)
        ):
            left_out = (stage.first_parameter, "inputs")
            settings = {
                name: _for_the_script(it, methods)
                for name, it in stage.arguments.items()
                if name not in left_out
            }
            arguments = writer.arguments({name: it for name, it in settings.items() if it is not None})
            if "self" in stage.parameters:
                call = f"edge.{stage.name}({', '.join(arguments)})"
            else:
                given = "model, inputs" if self._exports_by_itself else exported
                call = f"{writer.imported(stage.package, stage.name)}({', '.join([given, *arguments])})"
            lines += [
                *_drained(writer.statements),
                f"return {call}.buffer" if stage.kind == PROGRAM else f"edge = {call}",
            ]
        return lines


def _for_the_script(value: Any, methods: list[str]) -> Any:
    """In the script, a single method is `forward`, and its settings are not in a dict."""
    return (
        value[methods[0]] if len(methods) == 1 and isinstance(value, dict) and methods[0] in value else value
    )


def _exported(model: Any, inputs: tuple[Any, ...]) -> Invocation:
    return Invocation("torch.export:export", {"mod": model, "args": inputs}, kind=EXPORT)


def _drained(statements: list[str]) -> list[str]:
    taken = statements[:]
    statements.clear()
    return taken
