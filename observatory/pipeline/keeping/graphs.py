"""Copy a graph as a flat list of calls. It is quick to take, and no later pass can change it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_arg

from observatory.pipeline.backend import Specs, precision_on
from observatory.pipeline.keeping.models import HALVES
from observatory.pipeline.keeping.ops import CALL, INPUT, WEIGHT, Op, Ref
from observatory.pipeline.running.interpreter import Interpreter, Substitutes
from observatory.pipeline.samples import NotReplayable
from observatory.schema.findings import Where
from observatory.schema.gaps import FLOAT32, QUANTIZED, coarsest
from observatory.schema.graph import Graph

Keep = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class _Delegate:
    name: str
    backend: str
    arguments: Iterator[Any]
    """These are what its inputs stand for in the graph that calls it."""


def _as_tuple(*values: Any) -> tuple[Any, ...]:
    return values


class GraphCopy:
    """Holds a graph as a flat list of calls. Delegates are replaced by the graphs that they were compiled from."""

    def __init__(self, program: Any, recorded: Graph | None, keep: Keep, signed: Any = None) -> None:
        """A pass leaves a bare graph module, whose weights are in the ExportedProgram `signed`."""
        self.recorded = recorded or Graph([])
        self.ops: list[Op] = []
        self.weights: dict[str, Tensor] = {}
        self.indexes: dict[str, int] = {}
        """This has the index of each weight's operator, by the weight's name."""
        self.updates: list[tuple[int, int]] = []
        """This pairs each buffer with the operator whose value it has in the next call."""
        self.delegates: dict[str, Specs] = {}
        """This has the compile specs of each backend."""
        self.work = 0
        """This estimates one call's cost: the values that it computes, and a share of the weights that it reads."""
        self.constants: dict[int, Tensor] = {}
        """These are the quantized weights that an interpreter has computed, kept for the next one."""
        self._precisions = {FLOAT32}
        self.outputs = self._add(program, signed or program, keep)
        self.inputs = [index for index, op in enumerate(self.ops) if op.kind == INPUT]
        self.precision = coarsest(self._precisions)

    def _add(self, program: Any, signed: Any, keep: Keep, delegate: _Delegate | None = None) -> list[Any]:
        """Appends the nodes of the whole program, or of one delegate in it, and returns the outputs."""
        module, held = getattr(program, "graph_module", program), _held_by(signed)
        body, backend = (delegate.name, delegate.backend) if delegate else ("", "")
        refs: dict[Any, Any] = {}
        weights: dict[str, Ref] = {}
        for node in module.graph.nodes:
            name = f"{body}/{node.name}" if body else node.name
            if node.op == "placeholder" and node.name in held:
                target, value = held[node.name]
                refs[node] = weights[target] = self._weight(name, body + target, value, keep)
            elif node.op == "placeholder" and delegate:
                refs[node] = next(delegate.arguments)
            elif node.op == "placeholder":
                refs[node] = self._append(Op(name, INPUT, _signature(node), rounding=_rounding(node.meta)))
            elif node.op == "get_attr" and node.target in weights:
                refs[node] = weights[node.target]
            elif node.op == "get_attr":
                value = operator.attrgetter(node.target)(module)
                if not hasattr(value, "original_module"):  # A delegate is added where it is called.
                    refs[node] = weights[node.target] = self._weight(name, body + node.target, value, keep)
            elif node.op == "output":
                results = node.args[0] if isinstance(node.args[0], (list, tuple)) else node.args[:1]
                return self._user_outputs(list(map_arg(list(results), refs.__getitem__)), signed, weights)
            elif getattr(node.target, "__name__", "") == "executorch_call_delegate":
                refs[node] = self._inline(node, name, module, refs, keep)
            elif node.op != "call_module":
                refs[node] = self._call(node, name, refs, backend)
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

    def _inline(self, node: Any, name: str, module: Any, refs: dict[Any, Any], keep: Keep) -> Ref:
        holder = node.args[0]
        lowered = operator.attrgetter(holder.target)(module)
        self.delegates[lowered.backend_id] = lowered.compile_specs
        inner, given = lowered.original_module, map_arg(node.args[1:], refs.__getitem__)
        results = self._add(inner, inner, keep, _Delegate(holder.name, lowered.backend_id, iter(given)))
        sources = [each.index for each in results if isinstance(each, Ref)]
        return self._append(Op(name, CALL, _as_tuple, tuple(results), sources=sources))

    def _call(self, node: Any, name: str, refs: dict[Any, Any], backend: str) -> Ref:
        target = getattr(torch.Tensor, node.target) if node.op == "call_method" else node.target
        args, kwargs = map_arg((node.args, node.kwargs), refs.__getitem__)
        sources = [refs[source].index for source in node.all_input_nodes]
        op = Op(name, CALL, target, args, kwargs, sources, backend, _rounding(node.meta))
        if isinstance(value := node.meta.get("val"), torch.Tensor):
            self._precisions.add(HALVES.get(value.dtype, FLOAT32))
            if type(count := value.numel()) is int:  # Not where a size is dynamic.
                self.work += count
        if op.role or op.rounding:
            self._precisions.add(QUANTIZED)
        return self._append(op)

    def _user_outputs(self, results: list[Any], signed: Any, weights: dict[str, Ref]) -> list[Any]:
        specs = getattr(getattr(signed, "graph_signature", None), "output_specs", ())
        if len(specs) != len(results):
            return results
        for spec, result in zip(specs, results, strict=True):
            if spec.kind.name == "BUFFER_MUTATION" and spec.target in weights:
                self.updates.append((weights[spec.target].index, result.index))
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
        """Returns the values that an operator changes in place, also through a view."""
        written = {buffer for buffer, _ in self.updates}
        owners = list(range(len(self.ops)))  # For each value, the one whose memory it is in.
        for index, op in enumerate(self.ops):
            operands = (self.ops[source].target for source in op.sources)
            if any(isinstance(body, GraphCopy) and body.written for body in operands):
                written.update(owners[source] for source in op.sources)
            written.update(owners[it.index] for it in op.written_arguments)
            written.update(it.index for it in op.written_statistics)
            if op.sources and (op.target is operator.getitem or op.returns_an_alias):
                owners[index] = owners[op.sources[0]]
        return written

    @functools.cached_property
    def state(self) -> list[int]:
        """Returns the buffers through which one call affects the next."""
        return sorted(index for index in self.written if isinstance(self.ops[index].target, torch.Tensor))

    @functools.cached_property
    def fixed(self) -> set[int]:
        """Returns the weights, and what is computed from them alone."""
        fixed: set[int] = set()
        for index, op in enumerate(self.ops):
            derived = op.kind == CALL and op.sources and fixed.issuperset(op.sources)
            if (op.kind == WEIGHT or derived) and index not in self.written:
                fixed.add(index)
        return fixed

    @property
    def runtime_precision(self) -> str:
        return coarsest([self.precision, precision_on(self.delegates)])

    def take_scales_from(self, module: Any) -> bool:
        """Takes over the scales that were set by hand in the converted `module`, and says whether there were any."""
        nodes, changed = {node.name: node for node in module.graph.nodes}, False
        for op in self.ops:
            if not (op.role and op.id in nodes and nodes[op.id].target == op.target):
                continue
            given = tuple(nodes[op.id].args[1:])
            if given and isinstance(given[0], float) and given != op.args[1:]:
                op.args, changed = (op.args[0], *given), True
                source = self.ops[op.sources[0]]
                if source.role == "quantize" and source.id not in nodes:  # A weight's, folded away since.
                    source.args = (source.args[0], *given)
        return changed

    def where(self, index: int) -> Where:
        """One of an operator's several results has the place of that operator."""
        if self.ops[index].target is operator.getitem and self.ops[index].sources:
            return self.where(self.ops[index].sources[0])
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
        """Runs the graph as the body of `torch.cond` or a loop."""
        interpreter = self.start()
        for _ in interpreter.walk(inputs, copy_inputs=False):
            pass
        return tuple(interpreter.resolve(self.outputs))


def _held_by(program: Any) -> dict[str, tuple[str, Any]]:
    """Returns the name in the state dict and the value of each placeholder that is no input."""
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
