"""A graph as a flat list of calls. It is quick to take, no later pass can change it, and it runs step by step."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate, map_arg

from observatory.pipeline.backend import Specs, backend_named
from observatory.pipeline.measure import leaves
from observatory.pipeline.models import HALVES
from observatory.pipeline.samples import NotReplayable
from observatory.pipeline.tensors import copies, release
from observatory.schema.findings import Where
from observatory.schema.gaps import FLOAT32, QUANTIZED, coarsest
from observatory.schema.graph import Graph

INPUT, WEIGHT, CALL = "input", "weight", "call"

_ROLE = re.compile(r"(quantize|dequantize)_(per|affine)")

Keep = Callable[[Tensor], Tensor]
Substitutes = Mapping[int, Callable[..., Any]]


@dataclass(frozen=True, slots=True)
class Ref:
    index: int


@dataclass(slots=True)
class Op:
    id: str
    """As in the recorded graph."""
    kind: str
    target: Any = None
    """What is called, a weight's value, or an input's dtype and sizes."""
    args: Any = ()
    kwargs: Any = field(default_factory=dict)
    sources: Sequence[int] = ()
    backend: str = ""
    rounding: tuple[float, int, int, int] | None = None
    """Scale, zero point and limits, where a backend has folded the quantize node into the operator."""

    @property
    def role(self) -> str:
        """`quantize`, `dequantize` or empty."""
        return _role_of(self.target) if self.kind == CALL else ""

    @property
    def schema(self) -> Any:
        schema = getattr(self.target, "_schema", None) if self.kind == CALL else None
        return getattr(schema, "schema", schema)

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that were given, by the schema's names."""
        return {
            **dict(zip((each.name for each in self.schema.arguments), self.args, strict=False)),
            **self.kwargs,
        }

    @property
    def is_view(self) -> bool:
        return bool(self.schema and self.schema.is_mutable is False and _returns_alias(self.schema))


@functools.lru_cache(maxsize=2048)
def _role_of(target: Any) -> str:
    found = _ROLE.search(getattr(target, "__name__", ""))
    return found[1] if found else ""


def _returns_alias(schema: Any) -> bool:
    return any(result.alias_info for result in schema.returns)


def _as_tuple(*values: Any) -> tuple[Any, ...]:
    return values


class GraphCopy:
    """Delegates are replaced by the graphs that they were compiled from."""

    def __init__(self, program: Any, recorded: Graph | None, keep: Keep, signed: Any = None) -> None:
        """A pass leaves a bare graph module, whose weights are in the ExportedProgram `signed`."""
        self.recorded = recorded or Graph([])
        self.ops: list[Op] = []
        self.weights: dict[str, Tensor] = {}
        self.indexes: dict[str, int] = {}
        """Of each weight's operator, by the weight's name."""
        self.updates: list[tuple[int, int]] = []
        """Each buffer, with the operator whose value it has in the next call."""
        self.delegates: dict[str, Specs] = {}
        """Compile specs by backend."""
        self.work = 0
        """One call's cost: the values that it computes, and a share of the weights that it reads."""
        self.constants: dict[int, Tensor] = {}
        self._precisions = {FLOAT32}
        self.outputs = self._add(program, signed or program, keep, "", "", None)
        self.inputs = [index for index, op in enumerate(self.ops) if op.kind == INPUT]
        self.precision = coarsest(self._precisions)

    def _add(self, program: Any, signed: Any, keep: Keep, body: str, backend: str, given: Any) -> list[Any]:
        module, held = getattr(program, "graph_module", program), _held_by(signed)
        values: dict[Any, Any] = {}
        targets: dict[str, Any] = {}
        for node in module.graph.nodes:
            name = f"{body}/{node.name}" if body else node.name
            if node.op == "placeholder" and node.name in held:
                target, value = held[node.name]
                values[node] = targets[target] = self._weight(name, f"{body}{target}", value, keep)
            elif node.op == "placeholder":
                own = Op(name, INPUT, _signature(node), rounding=_rounding(node.meta))
                values[node] = self._append(own) if given is None else given.pop(0)
            elif node.op == "get_attr":
                value = operator.attrgetter(node.target)(module)
                if not hasattr(value, "original_module"):
                    values[node] = targets.get(node.target) or self._weight(
                        name, body + node.target, value, keep
                    )
                    targets[node.target] = values[node]
            elif node.op == "output":
                results = node.args[0] if isinstance(node.args[0], (list, tuple)) else node.args[:1]
                return self._user_outputs(list(map_arg(list(results), values.__getitem__)), signed, targets)
            elif getattr(node.target, "__name__", "") == "executorch_call_delegate":
                values[node] = self._inline(node, name, module, values, keep)
            elif node.op != "call_module":
                values[node] = self._call(node, name, values, backend)
            elif node.users:  # One without users only checks the inputs.
                raise NotReplayable(f"its graph calls the module `{node.target}`")
        return []

    def _append(self, op: Op) -> Ref:
        self.ops.append(op)
        return Ref(len(self.ops) - 1)

    def _weight(self, name: str, target: str, value: Any, keep: Keep) -> Ref:
        if isinstance(value, torch.fx.GraphModule):
            value = GraphCopy(value, None, keep)
            self._precisions.add(value.precision)
        elif isinstance(value, torch.Tensor):
            value = self.weights[target] = keep(value)
            self.indexes[target] = len(self.ops)
            self.work += value.numel() // 8
            if type(value).__module__.startswith("torchao"):
                self._precisions.add(QUANTIZED)
        return self._append(Op(name, WEIGHT, value))

    def _inline(self, node: Any, name: str, module: Any, values: dict[Any, Any], keep: Keep) -> Ref:
        holder = node.args[0]
        lowered = operator.attrgetter(holder.target)(module)
        self.delegates[lowered.backend_id] = lowered.compile_specs
        inner, given = lowered.original_module, list(map_arg(node.args[1:], values.__getitem__))
        results = self._add(inner, inner, keep, holder.name, lowered.backend_id, given)
        sources = [each.index for each in results if isinstance(each, Ref)]
        return self._append(Op(name, CALL, _as_tuple, tuple(results), sources=sources))

    def _call(self, node: Any, name: str, values: dict[Any, Any], backend: str) -> Ref:
        target = getattr(torch.Tensor, node.target) if node.op == "call_method" else node.target
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        sources = [values[source].index for source in node.all_input_nodes]
        op = Op(name, CALL, target, args, kwargs, sources, backend, _rounding(node.meta))
        if isinstance(value := node.meta.get("val"), torch.Tensor):
            self._precisions.add(HALVES.get(value.dtype, FLOAT32))
            self.work += count if type(count := value.numel()) is int else 0
        if op.role or op.rounding:
            self._precisions.add(QUANTIZED)
        return self._append(op)

    def _user_outputs(self, results: list[Any], signed: Any, targets: dict[str, Any]) -> list[Any]:
        specs = getattr(getattr(signed, "graph_signature", None), "output_specs", ())
        if len(specs) != len(results):
            return results
        for spec, result in zip(specs, results, strict=True):
            if spec.kind.name == "BUFFER_MUTATION" and spec.target in targets:
                self.updates.append((targets[spec.target].index, result.index))
        return [it for spec, it in zip(specs, results, strict=True) if spec.kind.name == "USER_OUTPUT"]

    @functools.cached_property
    def users(self) -> list[list[int]]:
        users: list[list[int]] = [[] for _ in self.ops]
        for index, op in enumerate(self.ops):
            for source in op.sources:
                users[source].append(index)
        return users

    @functools.cached_property
    def written(self) -> set[int]:
        """The values that an operator changes in place, also through a view."""
        roots, written = list(range(len(self.ops))), {buffer for buffer, _ in self.updates}
        for index, op in enumerate(self.ops):
            bodies = [it for source in op.sources if isinstance(it := self.ops[source].target, GraphCopy)]
            if any(body.written for body in bodies):
                written.update(roots[source] for source in op.sources)
            if op.schema and op.schema.is_mutable:
                for argument in op.schema.arguments:
                    value = op.arguments.get(argument.name)
                    if argument.alias_info and argument.alias_info.is_write and isinstance(value, Ref):
                        written.add(roots[value.index])
            if op.schema and "norm" in op.schema.name and (given := op.arguments).get("training"):
                # A norm in training writes to these, though its schema does not say so.
                statistics = given.get("running_mean"), given.get("running_var")
                written.update(each.index for each in statistics if isinstance(each, Ref))
            if op.sources and (op.target is operator.getitem or (op.schema and _returns_alias(op.schema))):
                roots[index] = roots[op.sources[0]]
        return written

    @functools.cached_property
    def state(self) -> list[int]:
        """The buffers through which one call affects the next."""
        return sorted(index for index in self.written if isinstance(self.ops[index].target, torch.Tensor))

    @functools.cached_property
    def fixed(self) -> set[int]:
        """The weights, and what is computed from them alone."""
        fixed: set[int] = set()
        for index, op in enumerate(self.ops):
            derived = op.kind == CALL and op.sources and fixed.issuperset(op.sources)
            if (op.kind == WEIGHT or derived) and index not in self.written:
                fixed.add(index)
        return fixed

    @staticmethod
    def precision_on(delegates: Mapping[str, Specs]) -> str:
        return coarsest(backend_named(name).precision(specs) for name, specs in delegates.items())

    @property
    def runtime_precision(self) -> str:
        return coarsest([self.precision, self.precision_on(self.delegates)])

    def take_scales_from(self, module: Any) -> bool:
        """Whether any were set by hand in the converted `module`, of which this is an earlier copy."""
        nodes, changed = {node.name: node for node in module.graph.nodes}, False
        for op in (op for op in self.ops if op.role and op.id in nodes):
            given = tuple(nodes[op.id].args[1:])
            if (
                given
                and isinstance(given[0], float)
                and nodes[op.id].target == op.target
                and given != op.args[1:]
            ):
                source, changed = self.ops[op.sources[0]], True
                # A weight's quantize node has been folded away since.
                for each in (op, source) if source.role == "quantize" and source.id not in nodes else (op,):
                    each.args = (each.args[0], *given)
        return changed

    def where(self, index: int) -> Where:
        node = self.recorded.find(self.ops[index].id)
        return node.where if node else Where(node=self.ops[index].id)

    def fits(self, inputs: Sequence[Any]) -> bool:
        def fit(wanted: Any, value: Any) -> bool:
            if wanted is None:
                return True
            dtype, sizes = wanted
            if getattr(value, "dtype", None) != dtype or value.dim() != len(sizes):
                return False
            return all(size in (None, given) for size, given in zip(sizes, value.shape, strict=True))

        wanted = [self.ops[index].target for index in self.inputs]
        return len(inputs) == len(wanted) and all(map(fit, wanted, inputs))

    def start(self, substitutes: Substitutes | None = None) -> Interpreter:
        return Interpreter(self, substitutes or {})

    def __call__(self, *inputs: Any) -> Any:
        """As the body of `torch.cond` or a loop."""
        interpreter = self.start()
        for _ in interpreter.walk(inputs, copy_inputs=False):
            pass
        return tuple(interpreter.resolve(self.outputs))


class Interpreter:
    """One instance of a graph. Like a loaded method, it keeps its buffers from call to call."""

    def __init__(self, graph: GraphCopy, substitutes: Substitutes) -> None:
        self.graph = graph
        self.substitutes = substitutes
        """What to call in place of some operators."""
        self.state = {index: graph.ops[index].target.clone() for index in graph.state}
        self.values: dict[int, Any] = {}

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        for _ in self.walk(inputs):
            pass
        return self.outputs()

    def buffers(self) -> dict[str, Tensor]:
        return {name: self.state[index] for name, index in self.graph.indexes.items() if index in self.state}

    def set_buffers(self, values: Mapping[str, Tensor]) -> None:
        indexes = self.graph.indexes
        self.state.update({indexes[name]: it.clone() for name, it in values.items() if name in indexes})

    def outputs(self) -> list[Tensor]:
        return [value.clone() for value in leaves(list(self.resolve(self.graph.outputs)))]

    def walk(self, inputs: Sequence[Any], copy_inputs: bool = True) -> Iterator[int]:
        """Yields each operator's index once `values` has its result, which the caller may replace."""
        graph, values = self.graph, self.values
        values.update(zip(graph.inputs, copies(inputs) if copy_inputs else inputs, strict=True))
        needed = {it.index for it in graph.outputs if isinstance(it, Ref)}
        needed.update(result for _, result in graph.updates)
        for index, op in enumerate(graph.ops):
            if op.kind == WEIGHT:
                values[index] = self.state.get(index, op.target)
            elif op.kind == CALL:
                values[index] = self.evaluate(index)
            if op.rounding:
                values[index] = _rounded(values[index], *op.rounding)
            yield index
            for source in op.sources:
                if graph.users[source][-1] == index and source not in needed:
                    release(values.pop(source, None))
        self.state.update({buffer: values[result] for buffer, result in graph.updates})

    def resolve(self, arguments: Any) -> Any:
        def value(item: Any) -> Any:
            if isinstance(item, Ref):
                return self.values[item.index]
            return torch.device("cpu") if isinstance(item, torch.device) else item

        return map_aggregate(arguments, value)

    def evaluate(self, index: int) -> Any:
        graph, op = self.graph, self.graph.ops[index]
        if index in self.substitutes:
            return self.substitutes[index](*self.resolve(op.args), **self.resolve(op.kwargs))
        if index in graph.constants:
            return graph.constants[index]
        result = op.target(*self.resolve(op.args), **self.resolve(op.kwargs))
        # Quantizing the weights anew would take most of each call.
        if op.role and index in graph.fixed and type(result) is torch.Tensor and self._is_as_given(op):
            graph.constants[index] = result
        return result

    def _is_as_given(self, op: Op) -> bool:
        ops = self.graph.ops
        return all(ops[source].kind == WEIGHT or source in self.graph.constants for source in op.sources)


def _held_by(program: Any) -> dict[str, tuple[str, Any]]:
    """The name in the state dict and the value of each placeholder that is no input."""
    if (signature := getattr(program, "graph_signature", None)) is None:
        return {}
    values = {**program.constants, **program.state_dict}
    specs = (spec for spec in signature.input_specs if spec.target in values)
    return {spec.arg.name: (spec.target, values[spec.target]) for spec in specs}


def _signature(node: Any) -> tuple[Any, list[int | None]] | None:
    if not isinstance(value := node.meta.get("val"), torch.Tensor):
        return None
    return value.dtype, [size if type(size) is int else None for size in value.shape]


def _rounding(meta: dict[str, Any]) -> tuple[float, int, int, int] | None:
    folded = meta.get("quant_attrs")
    if not isinstance(folded, dict) or not isinstance(folded.get("scale"), float):
        return None
    return folded["scale"], folded["zero_point"], folded["quant_min"], folded["quant_max"]


def _rounded(value: Any, scale: float, zero_point: int, least: int, most: int) -> Any:
    if not isinstance(value, torch.Tensor) or not value.is_floating_point():
        return value
    return (value / scale).round_().clamp_(least - zero_point, most - zero_point).mul_(scale)
