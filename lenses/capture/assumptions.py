"""Read what an export assumed about its inputs. Of a dynamic size, a `.pte` checks only the upper bound."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Iterator
from typing import Any

from observatory.schema.export import Assumptions, Blame, Guard, Input, Size

from .failures import blame_at

_MOST_CONDITIONS = 40


def assumptions_of(program: Any, example: Any, inputs: list[Input], seen: list[Guard]) -> Assumptions | None:
    """Returns None where export assumed nothing.

    `seen` are the guards whose lines were noted while the model was traced.
    """
    traced = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    found = Assumptions([given.name for given in inputs])
    found.same = _taken_for_one(program, example, found.inputs)
    spelled: dict[str, str] = {}
    shape_env = None
    for position, given in enumerate(inputs):
        for dimension in (it for it in given.dimensions or () if it.obtained):
            node = traced[given.name].shape[dimension.index].node
            shape_env, name = node.shape_env, f"{given.name}.shape[{dimension.index}]"
            bounds = shape_env.bound_sympy(node.expr)
            size = Size(position, dimension.index, _python(node.expr, {}), dimension.example)
            size.least, size.most = dimension.least, dimension.most
            size.bound = _bound_of(node)
            found.sizes.append(size)
            found.conditions += _bind(node.expr, name, spelled)
            if bounds.lower > 1:
                found.conditions.append(Guard(f"{name} >= {bounds.lower}", Blame()))
    if shape_env is None:
        return found if found.same else None
    found.conditions[:0] = _conditions(shape_env, spelled, seen)
    return found


def assumptions_after_lowering(program: Any) -> Assumptions | None:
    """A lowering traces on in the export's symbols, and may add guards or lower a bound. The sizes have only that."""
    found = Assumptions(list(map(str, program.graph_signature.user_inputs)))
    spelled: dict[str, str] = {}
    shape_env = None
    for node in (it for it in program.graph.find_nodes(op="placeholder") if it.name in found.inputs):
        for index, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
            if not isinstance(size, int):
                shape_env, position = size.node.shape_env, found.inputs.index(node.name)
                found.sizes.append(Size(position, index, "", 0, bound=_bound_of(size.node)))
                _bind(size.node.expr, f"{node.name}.shape[{index}]", spelled)
    if shape_env is None:
        return None
    found.conditions = _conditions(shape_env, spelled, [])
    return found


def _bound_of(size: Any) -> int | None:
    upper = size.shape_env.bound_sympy(size.expr).upper
    return int(upper) if upper.is_Integer else None


def fixed_sizes_from_data(program: Any) -> list[str]:
    """Where the model would broadcast, export asserts that two sizes are equal. The `.pte` drops that assertion."""
    import torch

    asserted = program.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default)
    equations = (it for node in asserted for it in node.all_input_nodes if it.target is operator.eq)
    tensors = (
        it.target
        for equation in equations
        for size in equation.all_input_nodes
        for it in size.all_input_nodes
    )
    return sorted({str(it) for it in tensors if torch.Tag.dynamic_output_shape in getattr(it, "tags", ())})


def _conditions(shape_env: Any, spelled: dict[str, str], seen: list[Guard]) -> list[Guard]:
    lines = {guard.condition: guard.blame for guard in seen}
    guards = []
    for condition, place in _guards(shape_env):
        if condition.free_symbols and all(str(symbol) in spelled for symbol in condition.free_symbols):
            blame = lines.get(str(condition)) or blame_at(place) or Blame()
            guards.append(Guard(_python(condition, spelled), blame))
    # A branch of the model's own is likelier to matter than what PyTorch asks inside an operator.
    guards.sort(key=lambda guard: not guard.is_a_branch)
    return guards[:_MOST_CONDITIONS]


def _taken_for_one(program: Any, example: Any, names: list[str]) -> list[tuple[int, int]]:
    from torch.utils._pytree import tree_leaves

    read = {node.name for node in program.graph.find_nodes(op="placeholder") if node.users}
    tensors = [(at, it) for at, it in enumerate(tree_leaves(example)[: len(names)]) if hasattr(it, "shape")]
    used = {id(tensor): at for at, tensor in tensors if names[at] in read}
    return [(at, used[id(tensor)]) for at, tensor in tensors if names[at] not in read and id(tensor) in used]


def _guards(shape_env: Any) -> Iterator[tuple[Any, Any]]:
    """Deferred assertions count too, as the lowering takes them out of the graph."""
    for guard in shape_env.guards:
        yield shape_env.replace(guard.expr), guard.sloc
    for assertions in shape_env.deferred_runtime_asserts.values():
        for assertion in assertions:
            yield shape_env.replace(assertion.expr), None


def _bind(size: Any, name: str, spelled: dict[str, str]) -> list[Guard]:
    """Spells a new symbol by the dimension that has it. Returns what that dimension is thereby assumed to be."""
    new = [symbol for symbol in size.free_symbols if str(symbol) not in spelled]
    if not new:
        return [Guard(f"{name} == {_python(size, spelled)}", Blame())]
    symbol = new[0]
    factor = size.coeff(symbol)
    offset = size - factor * symbol
    if not (factor.is_Integer and factor > 0 and offset.is_Integer):
        return []
    shifted = f"({name} - {offset})" if offset else name
    if factor == 1:
        spelled[str(symbol)] = shifted
        return []
    spelled[str(symbol)] = f"({shifted} // {factor})"
    return [Guard(f"{shifted} % {factor} == 0", Blame())]


def _python(expression: Any, spelled: dict[str, str]) -> str:
    from torch.utils._sympy.printers import PythonPrinter

    text = PythonPrinter().doprint(expression).replace("+ (-1)*", "- ")
    return ast.unparse(ast.parse(re.sub(r"\bs\d+\b", lambda it: spelled.get(it[0], it[0]), text)))
