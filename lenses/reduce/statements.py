"""Write a graph's operators as statements of a script. Unlike the operators themselves, they can be pickled."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from observatory.pipeline import leaves_in
from observatory.pipeline.keeping import CALL, Ref

if TYPE_CHECKING:
    from observatory.pipeline.keeping import GraphCopy

GETITEM = "operator.getitem"
_BOOKKEEPING = re.compile(r"_assert|sym_constrain_range|_guards_fn")


@dataclass(frozen=True)
class Name:
    """Refers to the value of an input, a weight or an operator."""

    name: str


@dataclass(frozen=True)
class Statement:
    name: str
    function: str
    """This is a dotted name, such as `torch.ops.aten.add.Tensor`."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    module: str = ""

    @property
    def label(self) -> str:
        return self.function.removeprefix("torch.ops.")


@dataclass(frozen=True)
class Body:
    """Describes a function that an operator such as `cond` calls."""

    inputs: list[str]
    statements: list[Statement]
    result: Any


def statements_of(graph: GraphCopy) -> dict[int, Statement]:
    """Returns a statement for each operator that computes something, by the operator's index."""
    return {
        index: Statement(
            op.id,
            _dotted(_out_of_place(graph, index)),
            _named(graph, op.args),
            _named(graph, op.kwargs),
            graph.where(index).module or "",
        )
        for index, op in enumerate(graph.ops)
        if op.kind == CALL and not _BOOKKEEPING.search(str(op.target))
    }


def _named(graph: GraphCopy, arguments: Any) -> Any:
    from torch.fx.node import map_aggregate

    from observatory.pipeline.keeping import GraphCopy

    def named(leaf: Any) -> Any:
        if not isinstance(leaf, Ref):
            return leaf
        if isinstance(body := graph.ops[leaf.index].target, GraphCopy):
            inputs = [body.ops[index].id for index in body.inputs]
            return Body(inputs, list(statements_of(body).values()), _named(body, tuple(body.outputs)))
        return Name(graph.ops[leaf.index].id)

    return _thawed(map_aggregate(arguments, named))


def _thawed(value: Any) -> Any:
    """Turns fx's own immutable lists and dicts into plain ones."""
    if isinstance(value, dict):
        return {key: _thawed(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(_thawed, value))
    return value


def names_in(statement: Statement) -> list[str]:
    return [leaf.name for leaf in leaves_in((statement.args, statement.kwargs)) if isinstance(leaf, Name)]


def _dotted(target: Any) -> str:
    if hasattr(target, "_schema"):
        return f"torch.ops.{target}"
    if hasattr(target, "namespace"):
        return f"torch.ops.{target.namespace}.{target.__name__}"
    return f"{str(target.__module__).lstrip('_')}.{target.__name__}"


def _out_of_place(graph: GraphCopy, index: int) -> Any:
    """`relu_` on a cut edge would change the cut's input. Where nothing else sees the tensor, `relu` is the same."""
    import torch

    op = graph.ops[index]
    written = graph.ops[op.sources[0]] if op.sources else None
    if not (op.schema and op.schema.name.endswith("_") and written and written.kind == CALL):
        return op.target
    if written.is_view or len(graph.users[op.sources[0]]) > 1 or graph.state:
        return op.target
    namespace, _, name = op.schema.name.partition("::")
    overloads = getattr(getattr(torch.ops, namespace), name.removesuffix("_"), None)
    return getattr(overloads, op.schema.overload_name or "default", op.target)
