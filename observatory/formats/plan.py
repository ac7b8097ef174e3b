"""Read one method of a `.pte`: its values, and its instructions as a graph with a memory plan."""

from __future__ import annotations

import json
import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from observatory.formats.dtypes import MOST_DIMENSIONS, dtype_of
from observatory.formats.flatbuffer import FlatTable
from observatory.schema.graph import Graph, Node, family_of
from observatory.schema.programs import Method, PlannedTensor, Value

# Field numbers in ExecuTorch's program.fbs, and the members of its two unions.
_NAME, _VALUES, _INPUTS, _OUTPUTS, _CHAINS, _OPERATORS, _DELEGATES, _ARENAS = 0, 2, 3, 4, 5, 6, 7, 8
_INSTRUCTIONS = 2
_SCALAR_TYPE, _SIZES, _DIM_ORDER, _DATA, _ALLOCATION, _DYNAMISM, _EXTRA = 0, 2, 3, 5, 6, 8, 9
_QUALIFIED_NAME, _IS_EXTERNAL = 1, 2
_VALUE_KINDS = dict(enumerate(("null", "int", "bool", "double", "tensor", "string", "intlist"), 1))
_VALUE_KINDS |= {8: "doublelist", 9: "boollist", 10: "tensorlist", 11: "optionaltensorlist"}
_KERNEL_CALL, _DELEGATE_CALL, _MOVE, _JUMP_IF_FALSE, _FREE = 1, 2, 3, 4, 5

_LONGEST_LITERAL = 64
"""A longer text or list is data, which an archive must not hold."""
_BLANK = Node("", "", "", "", "", "", "", "", "", "", "", "", "", "", (), -1, 0)


@dataclass
class _Slot:
    """Describes one of a method's values."""

    value: Value
    literal: Any = None
    members: list[int] | None = None
    """A list has the slots of its items here. An absent one is negative."""
    size: int = 0
    stored: int = 0
    """This is the number of its data in the file, from 1."""
    place: tuple[int, int] | None = None
    """This is its arena and offset."""
    name: str = ""
    external: bool = False

    @property
    def is_tensor(self) -> bool:
        return self.value.shape is not None


class StoredValue(NamedTuple):
    """Describes a tensor whose data is in the program, or in a `.ptd` beside it."""

    value: Value
    size: int
    number: int
    """This numbers its data among the program's constants, or among its initial states."""
    is_state: bool
    external_name: str
    """This is its key in the `.ptd`, if it is there."""


def tensor_value(scalar_type: int, sizes: list[int], order: list[int], dynamic: bool = False) -> Value:
    """The file says only that a tensor is dynamic, so each of its sizes is taken for a bound."""
    if len(sizes) > MOST_DIMENSIONS or min(sizes, default=0) < 0 or math.prod(sizes) >= 2**60:
        raise IndexError("no tensor has this shape")
    bounded = [dim for dim, size in enumerate(sizes) if dynamic and size > 1]
    return Value(
        dtype_of(scalar_type).name, sizes, None if order == sorted(order) else order, dynamic=bounded
    )


def _union(table: FlatTable) -> tuple[int, FlatTable]:
    return table.number(0, "<B"), table.member(1)


def _slot(table: FlatTable) -> _Slot:
    number, member = _union(table)
    kind = _VALUE_KINDS[number]
    if kind == "tensor":
        return _tensor(member)
    slot = _Slot(Value(kind))
    if kind in ("intlist", "tensorlist", "optionaltensorlist"):
        slot.members = member.numbers(0, "q" if kind == "intlist" else "i")
    elif kind in ("doublelist", "boollist"):
        items = member.numbers(0, "d" if kind == "doublelist" else "?")
        slot.literal = _shortened(list(map(_finite, items)))
    elif kind == "double":
        slot.literal = _finite(member.real(0))
    elif kind == "string":
        slot.literal = member.text(0)[:_LONGEST_LITERAL]
    elif kind != "null":
        slot.literal = member.number(0, "<q") if kind == "int" else bool(member.number(0, "<B"))
    return slot


def _tensor(table: FlatTable) -> _Slot:
    scalar_type, sizes = table.number(_SCALAR_TYPE, "<b"), table.numbers(_SIZES, "i")
    slot = _Slot(
        tensor_value(scalar_type, sizes, table.numbers(_DIM_ORDER, "B"), bool(table.number(_DYNAMISM, "<b")))
    )
    slot.size, slot.stored = math.prod(sizes) * dtype_of(scalar_type).width, table.number(_DATA, "<I")
    if planned := table.table(_ALLOCATION):
        slot.place = planned.number(0, "<I"), planned.number(1, "<I") + (planned.number(2, "<I") << 32)
    if extra := table.table(_EXTRA):
        slot.name, slot.external = extra.text(_QUALIFIED_NAME), bool(extra.number(_IS_EXTERNAL, "<b"))
    return slot


def _finite(number: float) -> float | str:
    return number if math.isfinite(number) else str(number)  # The front end's JSON has no NaN or infinity.


def _shortened(items: list[Any]) -> list[Any] | str:
    """A long list of constants is a weight in all but name."""
    return items if len(items) <= _LONGEST_LITERAL else f"<{len(items)} values>"


def signature_of(table: FlatTable) -> tuple[str, Method, Any]:
    """Returns a method's name, its inputs and outputs, and its value if that is one constant."""
    inputs, outputs = (
        [_slot(table.item(_VALUES, at)) for at in table.numbers(side, "i")] for side in (_INPUTS, _OUTPUTS)
    )
    named = [replace(it.value, name=f"input_{number}") for number, it in enumerate(inputs)]
    constant = outputs[0].literal if len(outputs) == 1 and not inputs else None
    return table.text(_NAME), Method(named, [it.value for it in outputs], {}, {}, []), constant


class ExecutionPlan:
    def __init__(self, table: FlatTable) -> None:
        self.name = table.text(_NAME)
        self.delegates = table.tables(_DELEGATES)
        self.delegate_nodes: dict[int, str] = {}
        self.delegate_calls: dict[int, int] = {}
        """For each instruction that calls a delegate, this has its index in `delegates`."""
        self._slots = slots = [_slot(value) for value in table.tables(_VALUES)]
        self._kernels = [".".join(filter(None, (it.text(0), it.text(1)))) for it in table.tables(_OPERATORS)]
        self._nodes: list[Node] = []
        self._writers: dict[int, int] = {}
        """This has the node that last wrote each slot."""
        self._planned: dict[int, PlannedTensor] = {}
        self._step = self._last_step = 0

        inputs, outputs = table.numbers(_INPUTS, "i"), table.numbers(_OUTPUTS, "i")
        self.method = Method([], [], Counter(), Counter(), table.numbers(_ARENAS, "q")[1:])
        for number, at in enumerate(inputs):
            name = f"input_{number}"
            self.method.inputs.append(replace(slots[at].value, name=name))
            self._add(_BLANK._replace(name=name, op="placeholder", role="input", label=name), [], [at])
        chains = table.tables(_CHAINS)
        calls = [_union(instruction) for chain in chains for instruction in chain.tables(_INSTRUCTIONS)]
        self._last_step = max(0, len(calls) - 1)
        self._state = {
            call.numbers(1, "i")[0]
            for kind, call in calls
            if kind == _KERNEL_CALL and self._kernels[call.number(0, "<i")] == "aten::copy_"
        }
        for step, (kind, call) in enumerate(calls):
            self._step = step
            node, reads, writes = self._instruction(kind, call)
            self._add(node._replace(name=f"{node.name}_{self._step}", handle=self._step), reads, writes)
        self._add(_BLANK._replace(name="output", op="output", role="output"), outputs, [])

        self.method.outputs = [slots[at].value for at in outputs]
        self.method.tensors = list(self._planned.values())
        self.graph = Graph(self._nodes)
        self.external_tensors = {it.name: it.value for it in slots if it.external}
        stored = [it for it in slots if it.stored and not it.external]
        self.constant_sizes = {it.stored: it.size for it in stored if it.place is None}
        self.state_sizes = {it.stored: it.size for it in stored if it.place is not None}
        self.stored_values = {
            _node_name(it, at): StoredValue(
                it.value, it.size, it.stored, it.place is not None, it.name if it.external else ""
            )
            for at, it in enumerate(slots)
            if it.stored or it.external
        }
        """The key is the name of the node, which the graph has only if an instruction reads the tensor."""
        self.constant: Any = None
        if not calls and not inputs and not any(slots[at].is_tensor for at in outputs):
            literals = [self._argument(at, {}) for at in outputs]
            self.constant = literals[0] if len(literals) == 1 else _shortened(literals)

    def _instruction(self, kind: int, call: FlatTable) -> tuple[Node, list[int], list[int]]:
        """Returns the node, and the slots that it reads and writes."""
        first = call.number(0, "<i")
        if kind == _KERNEL_CALL:
            return self._kernel_call(self._kernels[first], call.numbers(1, "i"))
        if kind == _DELEGATE_CALL:
            return self._delegate_call(first, call.numbers(1, "i"))
        name = {_MOVE: "move", _JUMP_IF_FALSE: "jump_if_false", _FREE: "free"}[kind]
        node, second = _BLANK._replace(name=name, op=name, role="op"), call.number(1, "<i")
        if kind == _MOVE:  # Each branch of a condition moves its result to the same slot.
            return node, [first, second] if second in self._writers else [first], [second]
        return node._replace(label=f"to instruction {second}" if kind == _JUMP_IF_FALSE else ""), [first], []

    def _kernel_call(self, kernel: str, arguments: list[int]) -> tuple[Node, list[int], list[int]]:
        """The last argument is the result. An out variant has also been given it before, to fill."""
        self.method.operators[kernel] += 1
        *reads, result = arguments
        writes = self._slots[result].members or [result]
        while reads and set(self._slots[reads[-1]].members or reads[-1:]) <= set(writes):
            reads.pop()
        op = (kernel if "." in kernel else f"{kernel}.default").replace("::", ".")
        name = family_of(op)
        role = next((it for it in ("quantize", "dequantize") if name.startswith(f"{it}_")), "op")
        return _BLANK._replace(name=name, op=op, role=role), reads, writes

    def _delegate_call(self, index: int, arguments: list[int]) -> tuple[Node, list[int], list[int]]:
        """The file does not say where inputs end. The outputs are the last ones, which hold nothing yet."""
        backend = self.delegates[index].text(0)
        self.method.backends[backend] += 1
        self.delegate_calls[self._step] = index
        self.delegate_nodes.setdefault(index, f"{backend}_{self._step}")
        count = len(arguments)
        while count and self._is_empty(arguments[count - 1]):
            count -= 1
        node = _BLANK._replace(name=backend, op="executorch_call_delegate", role="delegate", label=backend)
        return node, arguments[:count], arguments[count:]

    def _is_empty(self, at: int) -> bool:
        slot = self._slots[at]
        return slot.is_tensor and not (at in self._writers or at in self._state or slot.stored or slot.name)

    def _add(self, node: Node, reads: list[int], writes: list[int]) -> None:
        inputs: dict[int, int] = {}
        arguments = {str(position): self._argument(at, inputs) for position, at in enumerate(reads)}
        values = [self._slots[at].value for at in writes]
        self._nodes.append(
            node._replace(
                args=json.dumps(arguments, separators=(",", ":")) if arguments else "",
                inputs=tuple(inputs),
                shape=";".join(map(_shape, values)),
                dtype=";".join(value.dtype for value in values),
            )
        )
        for at in writes:
            self._writers[at] = len(self._nodes) - 1
            self._note_use(at, node.name)

    def _argument(self, at: int, inputs: dict[int, int], in_a_list: bool = False) -> Any:
        """Returns an argument as `Node.args` has it. `inputs` gains the nodes that it refers to."""
        if at < 0:
            return None
        slot = self._slots[at]
        if slot.is_tensor and at not in self._writers:
            name = _node_name(slot, at)
            self._add(_BLANK._replace(name=name, op="placeholder", role="weight", label=slot.name), [], [at])
            # No instruction made it, so it lives through the whole method.
            if state := self._planned.get(at):
                state.first, state.last = 0, self._last_step
        if at in self._writers:
            self._note_use(at, "")
            return f"%{inputs.setdefault(self._writers[at], len(inputs))}"
        if slot.members is None or in_a_list:
            return slot.literal
        count = len(inputs)
        items = [self._argument(member, inputs, in_a_list=True) for member in slot.members]
        return items if len(inputs) > count else _shortened(items)

    def _note_use(self, at: int, node: str) -> None:
        slot = self._slots[at]
        if slot.place and at not in self._planned:
            self._planned[at] = PlannedTensor(node, "", *slot.place, slot.size, self._step, self._step)
        if tensor := self._planned.get(at):
            tensor.last = max(tensor.last, self._step)


def _node_name(slot: _Slot, at: int) -> str:
    return f"{'state' if slot.place else 'constant'}_{at}"


def _shape(value: Value) -> str:
    if value.shape is None:
        return ""
    return (
        ",".join(f"≤{size}" if dim in value.dynamic else str(size) for dim, size in enumerate(value.shape))
        or "()"
    )
