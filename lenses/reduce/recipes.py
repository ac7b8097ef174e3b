"""What the user did to their model after export, such that it can be done to a part of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from observatory.pipeline.backend import options_of

from .source import Namer

TO_QNN = "to_edge_transform_and_lower_to_qnn"

_QNN = "executorch.backends.qualcomm"
_PT2E = "torchao.quantization.pt2e.quantize_pt2e"
# These belong to the whole model, and mean nothing for a part.
_NOT_CARRIED_OVER = frozenset({"inputs", "dynamic_shapes", "constant_methods", "generate_etrecord"})
_PARAMETERS = {
    "prepare_pt2e": ("model", "quantizer"),
    "prepare_qat_pt2e": ("model", "quantizer"),
    "to_edge": ("programs", "constant_methods", "compile_config"),
    "to_edge_transform_and_lower": (
        "programs",
        "transform_passes",
        "partitioner",
        "constant_methods",
        "compile_config",
    ),
    TO_QNN: (
        "module",
        "inputs",
        "compiler_specs",
        "constant_methods",
        "dynamic_shapes",
        "dep_table",
        "passes_job",
        "skip_node_id_set",
        "skip_node_op_set",
        "skip_mutable_buffer",
    ),
    "transform": ("self", "passes", "compile_config"),
    "to_backend": ("self", "partitioner"),
    "to_executorch": ("self", "config"),
}


@dataclass(frozen=True)
class Stage:
    """One of the user's calls, less the model."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Stage:
        names = _PARAMETERS[name]
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        left_out = _NOT_CARRIED_OVER | {names[0]}
        return cls(
            name,
            {
                key: _without_programs(value)
                for key, value in given.items()
                if key not in left_out and value is not None
            },
        )

    def for_method(self, method: str) -> Stage:
        def own(value: Any) -> Any:
            return value[method] if isinstance(value, dict) and method in value else value

        return replace(self, arguments={name: own(value) for name, value in self.arguments.items()})


@dataclass(frozen=True)
class Recipe:
    quantize: Stage | None
    lower: tuple[Stage, ...]
    other_precision: str | None = None
    """Set by a bracket, in place of the user's quantizer and precision."""

    @property
    def qnn_options(self) -> dict[str, Any]:
        return next(
            (
                options_of("QnnBackend", it.arguments["compiler_specs"])
                for it in self.lower
                if it.name == TO_QNN
            ),
            {},
        )

    @property
    def precision(self) -> str:
        if self.other_precision or self.quantize:
            return self.other_precision or "quantized"
        delegated_to_qnn = self.qnn_options or "Qnn" in str(
            [stage.arguments.get("partitioner") for stage in self.lower]
        )
        return "fp16" if delegated_to_qnn else "fp32"

    @property
    def is_quantized(self) -> bool:
        return not self.precision.startswith("fp")

    def other_precisions(self) -> list[str]:
        choices = ["fp16", "16a8w", "8a8w"] if self.qnn_options else ["fp32"] * bool(self.quantize)
        return [choice for choice in choices if choice != self.precision]

    def quantize_lines(self, namer: Namer) -> list[str]:
        if not self.is_quantized:
            return []
        if self.other_precision:
            module = f"{_QNN}.quantizer.quantizer"
            quantizer, prepare = "quantizer", "prepare_pt2e"
            dtype = f"{namer.imported(module, 'QuantDtype')}.use_{self.other_precision}"
            namer.statements.append(f"quantizer = {namer.imported(module, 'QnnQuantizer')}()")
            namer.statements.append(f"quantizer.set_default_quant_config({dtype})")
        else:
            assert self.quantize is not None
            quantizer, prepare = namer.expression(self.quantize.arguments["quantizer"]), self.quantize.name
        return [
            *_taken(namer.statements),
            f"prepared = {namer.imported(_PT2E, prepare)}(torch.export.export(model, inputs).module(), {quantizer})",
            "prepared(*inputs)",
            f"model = {namer.imported(_PT2E, 'convert_pt2e')}(prepared)",
        ]

    def lower_lines(self, namer: Namer) -> list[str]:
        lines = []
        for stage in self.lower:
            kept = {
                name: value
                for name, value in stage.arguments.items()
                if not (self.other_precision and name == "compiler_specs")
            }
            arguments = namer.arguments((), kept)
            if stage.name == TO_QNN:
                arguments += [f"compiler_specs={self._other_spec(namer)}"] * bool(self.other_precision)
                call = f"{namer.imported(f'{_QNN}.utils.utils', TO_QNN)}({', '.join(['model', 'inputs', *arguments])})"
            elif stage.name.startswith("to_edge"):
                exported = "torch.export.export(model, inputs)"
                call = f"{namer.imported('executorch.exir', stage.name)}({', '.join([exported, *arguments])})"
            else:
                call = f"edge.{stage.name}({', '.join(arguments)})"
            lines += [
                *_taken(namer.statements),
                f"return {call}.buffer" if stage.name == "to_executorch" else f"edge = {call}",
            ]
        return lines

    def _other_spec(self, namer: Namer) -> str:
        def named(name: str) -> str:
            return namer.imported(f"{_QNN}.utils.utils", name)

        chipsets = namer.imported(f"{_QNN}.serialization.qc_schema", "QcomChipset")
        soc = f"{chipsets}.{self.qnn_options['soc_info.soc_model']}"
        backend = f"{named('generate_htp_compiler_spec')}(use_fp16={not self.is_quantized})"
        return f"{named('generate_qnn_executorch_compiler_spec')}({soc}, {backend})"


@dataclass(frozen=True)
class Device:
    """What it takes to make another SimpleADB like the user's."""

    config: Any
    workspace: str
    runner: str

    @classmethod
    def like(cls, adb: Any) -> Device:
        # A push wipes its workspace, so trials get one of their own.
        return cls(adb.qnn_config, f"{adb.workspace.rstrip('/')}-reduce", adb.runner)


Predicate = Callable[[Any], bool]


def _without_programs(value: Any) -> Any:
    """QNN writes the program, weights and all, into the pass jobs that it is given."""
    if isinstance(value, dict):
        return {key: _without_programs(item) for key, item in value.items()}
    return None if type(value).__name__ == "ExportedProgram" else value


def _taken(statements: list[str]) -> list[str]:
    taken = statements[:]
    statements.clear()
    return taken
