"""Describe a graph as plain data."""

from __future__ import annotations

import functools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from observatory.schema.findings import Where

_NUMBER_COLUMNS = ("inputs", "parent", "handle")


class Node(NamedTuple):
    """This is one node of a recorded graph. Text that is not known is empty."""

    name: str
    body: str
    """This is the delegate or control-flow body that holds it, such as `lowered_module_0`; empty at the top."""
    op: str
    """This is the operator's name, such as `aten.convolution.default`."""
    role: str
    """This is one of input, weight, op, quantize, dequantize, getitem, delegate, control and output."""
    label: str
    """This is an input's name, a weight's name in the state dict, or a delegate's backend."""
    args: str
    """This is a JSON object of the arguments, by the operator's own names for them. `"%2"` stands for `inputs[2]`."""
    shape: str
    """A shape reads `1,3,s0`, or `()` for a scalar. Several results are joined with `;`, as their dtypes are."""
    dtype: str
    quant: str
    """This gives the quantization parameters in words."""
    module: str
    """This is the path that `named_modules()` gives in the user's model."""
    module_type: str
    source: str
    """This is the `file:line` in the user's model."""
    code: str
    """This is the text of the line in the user's model."""
    origin: str
    """This is the name of the earliest node from which this one was derived."""
    inputs: tuple[int, ...]
    parent: int
    """This is the index of the node whose body holds this one, or -1. A body comes just before that node."""
    handle: int
    """This is ExecuTorch's debug handle, or 0."""

    @property
    def id(self) -> str:
        """Returns a name that is unique in the graph, bodies included."""
        return f"{self.body}/{self.name}" if self.body else self.name

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(json.loads(self.args or "{}"))

    @property
    def sizes(self) -> tuple[int | str, ...]:
        """Returns the first result's shape. A dynamic size is text."""
        first = self.shape.partition(";")[0]
        if first in ("", "()"):
            return ()
        return tuple(int(size) if size.isdigit() else size for size in first.split(","))

    @property
    def where(self) -> Where:
        file, _, line = self.source.rpartition(":")
        return Where(self.module or None, self.op, self.id, None, file or None, int(line) if file else None)


class Graph(Sequence[Node]):
    """A graph is a sequence of nodes in which each node comes after its inputs."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = tuple(nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def __getitem__(self, index: Any) -> Any:
        return self._nodes[index]

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._nodes == other._nodes

    def __hash__(self) -> int:
        return hash(self._nodes)

    def __repr__(self) -> str:
        return f"<Graph of {len(self)} nodes>"

    def find(self, node_id: str | None) -> Node | None:
        return self._by_id.get(node_id or "")

    def argument(self, node: Node, name: str) -> Node | None:
        """Returns the node that gives `node` its argument `name`."""
        value = node.arguments.get(name)
        if isinstance(value, str) and value.startswith("%") and value[1:].isdigit():
            return self._nodes[node.inputs[int(value[1:])]]
        return None

    @functools.cached_property
    def _by_id(self) -> dict[str, Node]:
        return {node.id: node for node in self}

    @functools.cached_property
    def signatures(self) -> list[int]:
        """Returns a hash of what each node computes from the inputs, whatever its name. Do not store these."""
        signatures: list[int] = []
        ordinals: Counter[str] = Counter()
        for node in self:
            if node.role == "input":
                ordinals[node.body] += 1
            identity = ordinals[node.body] if node.role == "input" else node.label
            feeds = [signatures[index] for index in node.inputs]
            signatures.append(
                hash((node.op, identity, node.args, node.shape, node.dtype, node.quant, *feeds))
            )
        return signatures

    def same_as(self, other: Graph) -> bool:
        """Says whether two graphs compute the same way, whatever their nodes are called."""
        return self is other or sorted(self.signatures) == sorted(other.signatures)

    def to_columns(self) -> dict[str, Any]:
        """Returns the stored form: one list for each field, with every distinct string written once."""
        strings = {"": 0}
        columns = dict(zip(Node._fields, zip(*self._nodes, strict=True), strict=False))
        text = {
            field: [strings.setdefault(value, len(strings)) for value in columns.get(field, ())]
            for field in Node._fields
            if field not in _NUMBER_COLUMNS
        }
        numbers = {field: columns.get(field, ()) for field in _NUMBER_COLUMNS}
        return {"strings": list(strings), "text": text, **numbers}

    @classmethod
    def from_columns(cls, stored: dict[str, Any]) -> Graph:
        strings = stored["strings"]
        columns = {field: [strings[index] for index in column] for field, column in stored["text"].items()}
        columns.update(
            inputs=list(map(tuple, stored["inputs"])), parent=stored["parent"], handle=stored["handle"]
        )
        nodes = [Node._make(row) for row in zip(*(columns[field] for field in Node._fields), strict=True)]
        if not all(isinstance(text, str) for text in strings) or any(
            not -1 <= node.parent < len(nodes)
            or 0 <= node.parent <= index
            or (node.inputs and not 0 <= min(node.inputs) <= max(node.inputs) < index)
            for index, node in enumerate(nodes)
        ):
            raise ValueError("Inputs come before their node, and a body before its owner.")
        return cls(nodes)


def is_within(module: str, path: str) -> bool:
    """Says whether a module is the one at `path`, or inside it. The empty path is the whole model."""
    return not path or f"{module}.".startswith(f"{path}.")


def family_of(op: str) -> str:
    """Returns `add` for `aten.add.Tensor`, and an empty string for what is no operator, such as control flow."""
    return op.partition(".")[2].partition(".")[0]
