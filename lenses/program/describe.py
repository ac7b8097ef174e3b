"""Read a live ExecutorchProgramManager."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from observatory.lens import Graph
from observatory.schema.plain import dtype_name
from observatory.schema.programs import Buffer, Method, PlannedTensor, Program, Value


def describe(manager: Any, graphs: dict[str, Graph]) -> Program:
    emitted = manager._emitter_output
    named = manager._named_data
    shared = {entry.buffer_index for entry in named.pte_data.values()} if named else set()
    parts = {
        "delegate blobs": sum(len(blob.data) for blob in emitted.program.backend_delegate_data),
        "delegates' weights": sum(len(named.buffers[index]) for index in shared),
        "constants": sum(len(buffer.storage) for buffer in emitted.program.constant_buffer),
        "initial state": sum(len(buffer.storage) for buffer in emitted.mutable_data or ()),
    }
    total = len(manager._pte_data)
    parts["instructions, tables and padding"] = max(0, total - sum(parts.values()))
    methods = {
        plan.name: _method(plan, manager._execution_programs.get(plan.name), graphs.get(plan.name))
        for plan in emitted.program.execution_plan
    }
    data_files = manager._tensor_data or {}
    return Program(
        _digest(manager),
        total,
        {name: count for name, count in parts.items() if count},
        methods,
        {f"{name}.ptd": len(data) for name, data in data_files.items()},
        list(map(_digest, data_files.values())),
    )


def _digest(content: Any) -> str:
    """Asking for the bytes would keep a second copy of them for good."""
    digest = hashlib.sha256()
    content.write_to_file(SimpleNamespace(write=digest.update))
    return digest.hexdigest()


def _method(plan: Any, program: Any, graph: Graph | None) -> Method:
    calls = [instruction.instr_args for chain in plan.chains for instruction in chain.instructions]
    kernels = (plan.operators[call.op_index] for call in calls if hasattr(call, "op_index"))
    method = Method(
        inputs=[_value(plan.values[index].val) for index in plan.inputs],
        outputs=[_value(plan.values[index].val) for index in plan.outputs],
        operators=Counter(".".join(filter(None, (kernel.name, kernel.overload))) for kernel in kernels),
        backends=Counter(
            plan.delegates[call.delegate_index].id for call in calls if hasattr(call, "delegate_index")
        ),
        arenas=list(plan.non_const_buffer_sizes[1:]),
    )
    if program is not None and graph is not None:  # A constant method has neither.
        signature = program.graph_signature
        _name(
            method.inputs,
            [spec.arg.name for spec in signature.input_specs if spec.kind.name == "USER_INPUT"],
            graph,
        )
        _name(
            method.outputs,
            [spec.arg.name for spec in signature.output_specs if spec.kind.name == "USER_OUTPUT"],
            graph,
        )
        method.written_inputs = len(signature.user_inputs_to_mutate)
        method.written_names = [
            it.target for it in signature.output_specs if it.kind.name == "USER_INPUT_MUTATION"
        ]
        method.tensors = list(_planned(program, graph))
        method.buffers = list(_mutated(program))
    return method


def _value(value: Any) -> Value:
    if not hasattr(value, "sizes"):
        return Value(type(value).__name__.lower())
    from executorch.exir.tensor import get_scalar_type

    order = list(value.dim_order)
    dtype = dtype_name(get_scalar_type(value.scalar_type))
    dynamic = list(range(len(order))) if value.shape_dynamism else []
    return Value(dtype, list(value.sizes), None if order == sorted(order) else order, dynamic=dynamic)


def _name(values: list[Value], names: list[str], graph: Graph) -> None:
    """The `.pte` says only that a tensor is dynamic. The graph says which dimensions are."""
    for value, name in zip(values[::-1], names[::-1], strict=False):
        value.name = name
        if node := graph.find(name):
            value.dynamic = [dim for dim, size in enumerate(node.sizes) if isinstance(size, str)]


def _planned(program: Any, graph: Graph) -> Iterator[PlannedTensor]:
    seen: set[int] = set()
    for node in program.graph.nodes:
        if getattr(node.target, "__name__", "") == "alloc":
            continue  # The operator that fills the tensor has the same spec, and a better name.
        specs = node.meta.get("spec")
        for spec in specs if isinstance(specs, (list, tuple)) else [specs]:
            if getattr(spec, "mem_offset", None) is None or id(spec) in seen or None in spec.lifetime:
                continue
            seen.add(id(spec))
            recorded = graph.find(node.name)
            yield PlannedTensor(
                node.name,
                recorded.module if recorded else "",
                spec.mem_id,
                spec.mem_offset,
                spec.allocated_memory,
                *spec.lifetime,
            )


def _mutated(program: Any) -> Iterator[Buffer]:
    signature = program.graph_signature
    changed = set(signature.buffers_to_mutate.values())
    for node in program.graph.find_nodes(op="placeholder"):
        if (name := signature.inputs_to_buffers.get(node.name)) in changed:
            value = {**program.constants, **program.state_dict}[name]
            read = any(not ("copy_" in str(user.target) and user.args[0] is node) for user in node.users)
            yield Buffer(
                name, node.name, bool(node.meta["spec"].const), read, value.is_meta or not value.any()
            )
