"""Mix precisions for PT2E, by running each operator in the converted graph of its own level."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import torch

from observatory.lens import Invocation, Pipeline, Where
from observatory.pipeline import Outputs, Sample, by_instance, rewritten
from observatory.pipeline.editing import LAYER_OF, TunableLayer
from observatory.pipeline.judging import leaves
from observatory.pipeline.keeping import CALL, INPUT, WEIGHT, GraphCopy, Op, Ref, copies
from observatory.pipeline.running import Builder, Interpreter, Substitutes
from observatory.schema.export import EXPORT

from .screening import with_own_quantizer

_PRODUCTS = ("matmul", "bmm", "mm")


@dataclass(frozen=True)
class _Mark:
    """This is what the quantizer asked for at one operator."""

    layer: str
    reads: bool = False
    """It says whether it has scales of its own for its inputs. One that has not is fused, or shares its input's."""
    writes: bool = False


@dataclass(eq=False)
class _Form:
    graph: GraphCopy
    marks: dict[str, _Mark]
    off: Substitutes

    def __post_init__(self) -> None:
        self.indexes = {op.id: index for index, op in enumerate(self.graph.ops)}
        self.rounding: set[int] = set()
        for index, op in enumerate(self.graph.ops):
            is_a_scale = op.target is operator.getitem and op.sources[0] in self.rounding
            if op.role or (op.kind == CALL and "choose_qparams" in str(op.target)) or is_a_scale:
                self.rounding.add(index)

    def quantizers(self) -> Iterator[tuple[int, list[int]]]:
        """Yields each quantize node, with its dequantize nodes."""
        for index, op in enumerate(self.graph.ops):
            users = self.graph.users[index]
            if op.role == "quantize" and all(self.graph.ops[user].role == "dequantize" for user in users):
                yield index, users

    def without(self, is_off: Callable[[int], bool]) -> _Form:
        off = {
            it: _unchanged for index, users in self.quantizers() if is_off(index) for it in (index, *users)
        }
        return replace(self, off=off)

    def producer(self, index: int) -> int:
        while index in self.rounding:
            index = self.graph.ops[index].sources[0]
        return index

    def weights(self, name: str) -> Iterator[tuple[int, int]]:
        """Yields the number of values and the bits of each matrix or kernel that an operator reads."""
        ops = self.graph.ops
        for source in ops[self.indexes[name]].sources if name in self.indexes else ():
            weight = ops[self.producer(source)].target
            if isinstance(weight, torch.Tensor) and weight.dim() > 1 and weight.is_floating_point():
                yield weight.numel(), _bits_of(ops[source]) or 8 * weight.element_size()

    def rounded_result(self, index: int) -> int:
        ops, users = self.graph.ops, self.graph.users
        return next((users[it][0] for it in users[index] if ops[it].role == "quantize" and users[it]), index)


def _bits_of(op: Op) -> int:
    """Every dequantize operator has its limits as its last two integers in a row. Not all have a schema."""
    limits = [pair for pair in pairwise(op.args) if op.role and all(type(it) is int for it in pair)]
    return int(limits[-1][1] - limits[-1][0]).bit_length() if limits else 0


def _unchanged(value: Any, *_: Any, **__: Any) -> Any:
    return value


class GraphMixer:
    def __init__(
        self, convert: Invocation | None, pipeline: Pipeline | None, kept: GraphCopy, call: Sample
    ) -> None:
        """Without `convert`, as after training, there is only the graph that was `kept`."""
        self._convert, self._exports = convert, Builder()
        self.own = self.form_of(pipeline) if convert and pipeline else _Form(kept, _guessed_marks(kept), {})
        self._float = self.own.without(lambda _: True)
        self._halves: dict[tuple[_Form, bool], _Form] = {}
        graph, rounding = self.own.graph, self.own.rounding
        self._steps = [
            index for index, op in enumerate(graph.ops) if op.kind == CALL and index not in rounding
        ]
        self._layer_of = self._group(kept)
        self.layers = list(dict.fromkeys(self._layer_of.values()))
        last_reader = {
            self.own.producer(it): index for index in self._steps for it in graph.ops[index].sources
        }
        results = {self.own.producer(it.index) for it in graph.outputs if isinstance(it, Ref)}
        self._done_after: dict[int, list[str]] = {}
        for index in last_reader.keys() - results:
            self._done_after.setdefault(last_reader[index], []).append(graph.ops[index].id)
        self._call({}, call, self._state(), self._count)

    def form_of(self, edited: Pipeline) -> _Form:
        assert self._convert
        convert = next(stage for stage in edited.stages if stage.record == self._convert.record)
        builder = Builder()
        for export in (it for it in Pipeline(convert).of_kind(EXPORT) if it.succeeded):
            builder.results[export] = self._exports.evaluate(export)
        unfolded = rewritten(convert.with_arguments(fold_quantize=False), with_own_quantizer)
        module = builder.evaluate(unfolded)
        return _Form(GraphCopy(module, None, lambda it: it.detach()), _marks(module), {})

    def _group(self, kept: GraphCopy) -> dict[str, TunableLayer]:
        """Returns the layer of each quantized operator, by the operator's name."""
        form, layers, layer_of = self.own, dict[str, TunableLayer](), dict[str, TunableLayer]()
        for op in (form.graph.ops[index] for index in self._steps):
            mark = form.marks[op.id]
            node = kept.recorded.find(op.id)
            layer = layers.setdefault(
                mark.layer, TunableLayer(mark.layer, node.where if node else Where(node=op.id))
            )
            layer.operators.add(_name_of(op.target))
            before = layer_of.get(form.graph.ops[form.producer(op.sources[0])].id) if op.sources else None
            if mark.reads or mark.writes:
                layer_of[op.id] = layer if mark.reads else before or layer
                layer_of[op.id].nodes.append(op.id)
        for name, layer in layers.items():
            layer.is_leaf = bool(layer.where.module) and not any(it.startswith(f"{name}.") for it in layers)
        return layer_of

    def _count(self, name: str, arguments: list[Any], result: Any) -> None:
        if not (layer := self._layer_of.get(name)):
            return
        graph = self.own.graph
        op = graph.ops[self.own.indexes[name]]
        kind, each = _name_of(op.target), 1
        if kind in _PRODUCTS:
            each = arguments[0].shape[-1]
        elif kind == "linear" or kind.startswith("conv"):
            each = arguments[1][0].numel()
        layer.weights += sum(count for count, _ in self.own.weights(name))
        layer.work += each * sum(it.numel() for it in leaves(result))

    def stored_bits(self, form: _Form, layer: TunableLayer) -> int:
        return sum(count * bits for name in layer.nodes for count, bits in form.weights(name))

    def halves(self, form: _Form, layer: TunableLayer) -> tuple[_Form | None, _Form | None]:
        graph = form.graph
        own = [form.indexes[name] for name in layer.nodes]
        read = {it in graph.fixed for index in own for it in graph.ops[index].sources if it in form.rounding}
        kinds = read | {False for name in layer.nodes if form.marks[name].writes}

        def half(of_weights: bool) -> _Form | None:
            if (form, of_weights) not in self._halves:
                self._halves[form, of_weights] = form.without(lambda it: (it in graph.fixed) != of_weights)
            return self._halves[form, of_weights] if of_weights in kinds else None

        return half(True), half(False)

    def run(self, forms: Mapping[TunableLayer, _Form], calls: Sequence[Sample]) -> Outputs:
        chosen = {
            name: form
            for name, layer in self._layer_of.items()
            if (form := forms.get(layer)) and (mark := form.marks.get(name)) and (mark.reads or mark.writes)
        }
        outputs: Outputs = []
        for series in by_instance(calls):
            state = self._state()
            outputs += (self._call(chosen, call, state) for call in series)
        return outputs

    def _state(self) -> dict[str, Any]:
        return {self.own.graph.ops[index].id: value for index, value in self.own.graph.start().state.items()}

    def _call(
        self,
        chosen: Mapping[str, _Form],
        call: Sample,
        state: dict[str, Any],
        watch: Callable[[str, list[Any], Any], None] | None = None,
    ) -> list[Any]:
        graph = self.own.graph
        inputs = zip((graph.ops[index].id for index in graph.inputs), copies(call.inputs), strict=True)
        run = _Run(chosen, self._float, {**state, **dict(inputs)})
        for index in self._steps:
            name = graph.ops[index].id
            form = chosen.get(name, self._float)
            reader = run.reader(form)
            run.results[name] = reader.evaluate(form.indexes[name])
            if watch:
                watch(name, reader.resolve(graph.ops[index].args), run.results[name])
            for done in self._done_after.get(index, ()):
                run.results.pop(done, None)
        return [it.clone() for it in leaves(list(run.reader(self._float).resolve(graph.outputs)))]


@dataclass
class _Run:
    chosen: Mapping[str, _Form]
    in_float: _Form
    results: dict[str, Any]
    """It holds each operator's result by its name, before any rounding."""

    def reader(self, form: _Form) -> Interpreter:
        return _Reader(form, self)


class _Reader(Interpreter):
    """Gives one operator its arguments as its form would, from results that other forms may have computed."""

    def __init__(self, form: _Form, run: _Run) -> None:
        self.graph, self.substitutes, self.values = form.graph, form.off, _OnDemand(self._value)
        self._form, self._run = form, run

    def _value(self, index: int) -> Any:
        op, run = self.graph.ops[index], self._run
        if index in self._form.rounding:
            return self.evaluate(index)
        if op.kind == WEIGHT:
            return run.results.get(op.id, op.target)
        maker = run.chosen.get(op.id)
        if op.kind == INPUT or maker in (None, self._form) or not (maker and maker.marks[op.id].writes):
            return run.results[op.id]
        return run.reader(maker).values[maker.rounded_result(maker.indexes[op.id])]


class _OnDemand(dict[int, Any]):
    """It keeps nothing, so that each tensor is freed as soon as it has been read."""

    def __init__(self, compute: Callable[[int], Any]) -> None:
        self._compute = compute

    def __missing__(self, index: int) -> Any:
        return self._compute(index)


def _name_of(target: Any) -> str:
    return str(getattr(target, "__name__", "")).partition(".")[0]


def _marks(module: torch.fx.GraphModule) -> dict[str, _Mark]:
    namespace: dict[str, Any] = {}
    exec(LAYER_OF, namespace)  # The very function that a setting's code has.
    marks = {}
    for node in module.graph.nodes:
        annotation = node.meta.get("quantization_annotation")
        specs = list(filter(None, (getattr(annotation, "input_qspec_map", None) or {}).values()))
        is_shared = [hasattr(spec, "edge_or_node") for spec in specs]
        writes = getattr(annotation, "output_qspec", None) is not None
        marks[node.name] = _Mark(namespace["layer_of"](node), not all(is_shared), writes)
    return marks


def _guessed_marks(graph: GraphCopy) -> dict[str, _Mark]:
    """A copy has no annotations, so the quantize nodes around an operator stand for them."""
    return {
        op.id: _Mark(
            graph.where(index).module or op.id,
            any(graph.ops[source].role for source in op.sources),
            any(graph.ops[user].role for user in graph.users[index]),
        )
        for index, op in enumerate(graph.ops)
    }
