"""An exported model as a plain list of operators, which can be cut up and run without the user's code."""

from __future__ import annotations

import importlib
import operator
import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from observatory.lens import Graph

GETITEM = "operator.getitem"

_BOOKKEEPING = re.compile(r"_assert|sym_constrain_range|_guards_fn")


@dataclass(frozen=True)
class Ref:
    """The value of the input, weight or operator with this name."""

    name: str


@dataclass(frozen=True)
class Op:
    name: str
    function: str
    """Its dotted name, such as `torch.ops.aten.add.Tensor`. Operators themselves cannot be pickled."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    module: str = ""

    @property
    def target(self) -> Any:
        module, _, path = self.function.partition(".")
        return operator.attrgetter(path)(importlib.import_module(module))

    @property
    def label(self) -> str:
        """Such as `aten.add.Tensor`."""
        return self.function.removeprefix("torch.ops.")

    def needs(self) -> list[str]:
        return [ref.name for ref in refs_in((self.args, self.kwargs))]

    def run(self, values: dict[str, Any]) -> Any:
        return self.target(*resolved(self.args, values), **resolved(self.kwargs, values))


@dataclass(frozen=True)
class Body:
    """A function that an operator such as `cond` calls."""

    inputs: list[str]
    ops: list[Op]
    result: Any

    def __call__(self, *given: Any) -> Any:
        values = dict(zip(self.inputs, given, strict=True))
        for op in self.ops:
            values[op.name] = op.run(values)
        return resolved(self.result, values)


@dataclass
class Held:
    """A tensor that is kept if it fits the budget, and otherwise only while the user keeps it."""

    get: Callable[[], Any]
    shape: tuple[int, ...]
    dtype: Any
    role: str
    """input, parameter or buffer."""


@dataclass
class Model:
    ops: list[Op]
    results: list[str]
    tensors: dict[str, Held]
    constants: dict[str, Any] = field(default_factory=dict)
    """Inputs that are no tensors."""

    def units(self) -> list[str]:
        """The operators that can be cut. A `getitem` goes wherever its source does."""
        return [op.name for op in self.ops if op.function != GETITEM]


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, (list, tuple)):
        items = [mapped(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    return change(value)


def resolved(value: Any, values: dict[str, Any]) -> Any:
    return mapped(value, lambda leaf: values[leaf.name] if isinstance(leaf, Ref) else leaf)


def refs_in(value: Any) -> list[Ref]:
    leaves: list[Any] = []
    mapped(value, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Ref)]


def model_of(program: Any, example: Iterable[Any], graph: Graph, budget: int) -> Model:
    """Taken at once, since lowering edits an ExportedProgram in place."""
    body = _body_of(program.graph_module, graph)
    stored, given = {**program.constants, **program.state_dict}, iter(example)
    model = Model(body.ops, [ref.name for ref in refs_in(body.result)], {})
    for spec in program.graph_signature.input_specs:
        role = {"USER_INPUT": "input", "PARAMETER": "parameter"}.get(spec.kind.name, "buffer")
        value: Any = next(given, None) if role == "input" else stored.get(spec.target)
        if hasattr(value, "nbytes") and hasattr(value, "detach"):
            budget -= value.nbytes
            model.tensors[spec.arg.name] = hold(value, role, budget >= 0)
        else:
            model.constants[spec.arg.name] = value
    return model


def hold(tensor: Any, role: str, keep: bool) -> Held:
    """What is kept is the storage, so the user's own tensor and module can still be freed."""
    kept = (tensor.detach().clone() if role == "input" else tensor.detach()) if keep else None
    return Held((lambda: kept) if keep else weakref.ref(tensor), tuple(tensor.shape), tensor.dtype, role)


def _body_of(module: Any, graph: Graph | None = None) -> Body:
    def plain(leaf: Any) -> Any:
        if not hasattr(leaf, "all_input_nodes"):
            return leaf
        attribute = operator.attrgetter(leaf.target)(module) if leaf.op == "get_attr" else None
        return _body_of(attribute) if hasattr(attribute, "graph") else Ref(leaf.name)

    def ops() -> Iterator[Op]:
        for node in module.graph.nodes:
            if node.op == "call_function" and not _BOOKKEEPING.search(str(node.target)):
                recorded = graph.find(node.name) if graph else None
                args, kwargs = mapped(tuple(node.args), plain), mapped(dict(node.kwargs), plain)
                yield Op(
                    node.name, _dotted(_out_of_place(node)), args, kwargs, recorded.module if recorded else ""
                )

    inputs = [node.name for node in module.graph.find_nodes(op="placeholder")]
    return Body(inputs, list(ops()), mapped(module.graph.find_nodes(op="output")[0].args[0], plain))


def _dotted(target: Any) -> str:
    if hasattr(target, "_schema"):
        return f"torch.ops.{target}"
    if hasattr(target, "namespace"):
        return f"torch.ops.{target.namespace}.{target.__name__}"
    return f"{str(target.__module__).lstrip('_')}.{target.__name__}"


def _out_of_place(node: Any) -> Any:
    """`relu_` on a cut edge would change the cut's input. Where nothing else sees the tensor, `relu` is the same."""
    written: Any = node.args[0] if node.args else None
    schema = getattr(node.target, "_schema", None)
    if schema is None or not schema.name.endswith("_") or getattr(written, "op", "") != "call_function":
        return node.target
    if getattr(written.target, "is_view", False) or len(written.users) > 1:
        return node.target
    import torch

    namespace, _, name = schema.name.partition("::")
    twins = getattr(getattr(torch.ops, namespace), name[:-1], None)
    return getattr(twins, schema.overload_name or "default", node.target)
