"""Set what a `.pte` really holds and runs beside the nodes of its recorded graph, which know the user's modules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from observatory.formats import xnnpack
from observatory.formats.contents import Instruction, StoredDelegate, StoredTensor
from observatory.formats.dtypes import bits_in
from observatory.lens import Graph, Node
from observatory.pipeline import backend_named
from observatory.schema.gaps import QUANTIZED
from observatory.schema.profile import CPU
from observatory.schema.work import is_heavy

from .flow import DataFlow, is_operator, only_carries, values_in


@dataclass
class PartWeight:
    stored: StoredTensor
    label: str = ""
    """This is its name in the model, where that is known."""
    is_estimate: bool = False
    """This says whether it lies in a delegate that cannot be read, so that only the graph tells of it."""


@dataclass(eq=False)
class Part:
    """Describes one kernel call, or one step inside a delegate."""

    method: str
    instruction: int
    runs_on: str
    node: Node | None
    """This is what it was made from, where that can be told."""
    computes: str = ""
    weights: list[PartWeight] = field(default_factory=list)
    kind: str = ""
    """This is XNNPACK's name for the step."""


def label_of(backend: str) -> str:
    return backend_named(backend).label or backend


def parts_of_a_file(method: str, instructions: list[Instruction], graph: Graph) -> Iterator[Part]:
    """Without a recorded graph, each instruction and each step of XNNPACK stands for itself."""
    for instruction in instructions:
        node = graph.find(instruction.node.id) or instruction.node  # An ETRecord may have given it a module.
        weights = [PartWeight(tensor) for tensor in instruction.tensors]
        if (delegate := instruction.delegate) is None:
            if "." in node.op:  # Jumps and moves are the runtime's own work.
                yield Part(method, node.handle, CPU, node, node.dtype.partition(";")[0], weights)
            continue
        runs_on = delegate.backend.removesuffix("Backend").upper()
        if weights:
            yield Part(
                method, node.handle, runs_on, node._replace(name="arguments", body=node.name), "", weights
            )
        for number, (step, tensors) in enumerate(delegate.steps or ()):
            inner = node._replace(name=f"{step.kind}_{number}", body=node.name, op=step.kind, role="op")
            yield Part(
                method, node.handle, runs_on, inner, step.computes, [*map(PartWeight, tensors)], step.kind
            )


def parts_of_a_graph(method: str, instructions: list[Instruction], flow: DataFlow) -> Iterator[Part]:
    for instruction, node in zip(instructions, _nodes_of(instructions, flow), strict=True):
        number, delegate = instruction.node.handle, instruction.delegate
        if delegate is None:
            # Arithmetic on sizes, and the instructions that have no node, are the runtime's own work.
            if instruction.tensors or (node and not node.dtype.startswith("Sym")):
                weights = _labelled(instruction.tensors, node, flow)
                yield Part(method, number, CPU, node, _kernel_dtype(node, flow) if node else "", weights)
            continue
        runs_on, body = label_of(delegate.backend), flow.body(node) if node else []
        passed = {it.name for it in flow.inputs(node)} if node else set()
        for reader, weight in _passed_weights(
            instruction.tensors, [it for it in body if it.name in passed], flow
        ):
            yield Part(method, number, runs_on, reader, "", [weight])
        if delegate.steps is None:
            yield from _parts_of_an_opaque_delegate(
                Part(method, number, runs_on, None), delegate, body, passed, flow
            )
            continue
        origins = _origins([step for step, _ in delegate.steps], body)
        for (step, tensors), origin in zip(delegate.steps, origins, strict=True):
            yield Part(
                method, number, runs_on, origin, step.computes, _labelled(tensors, origin, flow), step.kind
            )
        # What XNNPACK fused into a neighbour has no step, and is still a layer of the user's.
        made = set(origins)
        yield from (Part(method, number, runs_on, it) for it in body if it.role == "op" and it not in made)


def _nodes_of(instructions: list[Instruction], flow: DataFlow) -> list[Node | None]:
    """Finds each instruction's node by the order of its operator's calls. Debug handles start afresh in each branch."""
    nodes: defaultdict[str, list[Node]] = defaultdict(list)
    for node in flow.graph:
        if (is_operator(node) or node.role == "delegate") and not flow.is_in_a_delegate(node):
            nodes[node.op].append(node)
    calls: defaultdict[str, list[int]] = defaultdict(list)
    for instruction in instructions:
        calls[instruction.node.op].append(instruction.node.handle)
    found: dict[int, Node] = {}
    for op, numbers in calls.items():
        if len(numbers) == len(nodes[op]):
            found.update(zip(numbers, nodes[op], strict=True))
        else:  # The emitter has added calls of its own, as it does for a loop.
            found.update((node.handle, node) for node in nodes[op] if node.handle in numbers)
    return [found.get(instruction.node.handle) for instruction in instructions]


def _kernel_dtype(node: Node, flow: DataFlow) -> str:
    """A product's inputs say more than its result, which an integer kernel may give in float."""
    sources = flow.inputs(node) if is_heavy(node) else []
    return (sources[0] if sources else node).dtype.partition(";")[0]


def _labelled(tensors: list[StoredTensor], node: Node | None, flow: DataFlow) -> list[PartWeight]:
    """A backend may lay a weight out anew, so it is known by its number of values."""
    candidates = list(flow.weights_behind(node)) if node and tensors else []
    weights = []
    for tensor in tensors:
        match = next((it for it in candidates if values_in(it) == tensor.values), None)
        if match:
            candidates.remove(match)
        weights.append(PartWeight(tensor, match.label if match else ""))
    return weights


def _passed_weights(
    tensors: list[StoredTensor], inputs: list[Node], flow: DataFlow
) -> Iterator[tuple[Node | None, PartWeight]]:
    """Yields the constants that a delegate is given in each call, each with the operator inside that reads it."""
    candidates = [node for node in inputs if node.role == "weight"]
    for tensor in tensors:
        match = next((it for it in candidates if it.sizes == tensor.shape), None)
        if match:
            candidates.remove(match)
            yield _reader_of(match, flow), PartWeight(tensor, match.label)
        else:
            yield None, PartWeight(tensor)


def _reader_of(weight: Node, flow: DataFlow) -> Node | None:
    way = next(flow.paths_to_operators(weight), None)
    return way[-1] if way else next(filter(is_operator, flow.readers(weight)), None)


def _origins(steps: list[xnnpack.XnnNode], body: list[Node]) -> list[Node | None]:
    """Returns, for each of XNNPACK's steps, the operator that it was made from or that it serves."""
    by_handle: defaultdict[int | None, list[Node]] = defaultdict(list)
    for node in filter(is_operator, body):
        by_handle[node.handle].append(node)
    products = [node for node in body if is_heavy(node)]
    unclaimed = set(products)
    origins: list[Node | None] = []
    for step in steps:
        # The operators into which one call was decomposed share a handle.
        nodes = sorted(by_handle[step.handle], key=only_carries)
        if step.kind in xnnpack.PRODUCTS:
            # A pass that rebuilds a product may lose its handle, but keeps the order of the products.
            product = next((it for it in (nodes or products) if it in unclaimed), None)
            if product:
                unclaimed.remove(product)
                nodes = [product]
        origins.append(nodes[0] if nodes else None)
    readers = {value: index for index, step in reversed(list(enumerate(steps))) for value in step.inputs}
    for index, step in reversed(list(enumerate(steps))):
        if origins[index] is None and step.output in readers:
            origins[index] = origins[readers[step.output]]
    writers = {step.output: index for index, step in enumerate(steps)}
    for index, step in enumerate(steps):
        if origins[index] is None and step.inputs and step.inputs[0] in writers:
            origins[index] = origins[writers[step.inputs[0]]]
    return origins


def _parts_of_an_opaque_delegate(
    call: Part, delegate: StoredDelegate, body: list[Node], passed: set[str], flow: DataFlow
) -> list[Part]:
    """A delegate whose format is not known is taken to hold and compute what its graph asks for."""
    precision = backend_named(delegate.backend).precision(delegate.specs)

    def in_backend(dtype: str) -> str:
        return precision if dtype == "float32" and precision != QUANTIZED else dtype

    parts = {}
    for node in (it for it in body if it.role == "op"):
        sources = flow.inputs(node)
        asked = _quantized_as(sources[0], flow) if sources else ""
        computes = asked or _quantized_as(node, flow) or in_backend(node.dtype.partition(";")[0])
        parts[node] = Part(call.method, call.instruction, call.runs_on, node, computes)
    for weight in (it for it in body if it.role == "weight" and it.name not in passed):
        reader, count = _reader_of(weight, flow), values_in(weight)
        if reader in parts and count:
            quantizers = (
                _quantized_as(it, flow) for it in (weight, *flow.readers(weight)) if it.role != "op"
            )
            dtype = next(filter(None, quantizers), "") or in_backend(weight.dtype)
            shape = tuple(int(size) for size in weight.sizes)
            key = f"{delegate.backend} {call.method} {weight.label}"
            stored = StoredTensor(key, count * bits_in(dtype) // 8, dtype, shape)
            parts[reader].weights.append(PartWeight(stored, weight.label, is_estimate=True))
    return list(parts.values())


def _quantized_as(node: Node, flow: DataFlow) -> str:
    """Returns the integer dtype that a value has for the backend, or nothing."""
    if node.role == "dequantize" and node.inputs:
        return flow.inputs(node)[0].dtype
    return node.dtype if node.role == "quantize" else node.quant.partition(" ")[0]
