"""What an export assumed about its inputs. Of a dynamic size, a `.pte` checks only the upper bound."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from observatory.schema.export import Assumptions, Blame, Guard, Input, Size

from .failures import blame_at

_MOST_CONDITIONS = 40


def assumptions_of(program: Any, example: Any, inputs: list[Input], seen: list[Guard]) -> Assumptions | None:
    """None where it assumed nothing. `seen` are the guards whose lines were noted while the model was traced."""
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
            size.bound = int(bounds.upper) if bounds.upper.is_Integer else None
            found.sizes.append(size)
            found.conditions += _bind(node.expr, name, spelled)
            if bounds.lower > 1:
                found.conditions.append(Guard(f"{name} >= {bounds.lower}", Blame()))
    if shape_env is None:
        return found if found.same else None
    lines = {guard.condition: guard.blame for guard in seen}
    guards = []
    for condition, place in _guards(shape_env):
        if condition.free_symbols and all(str(symbol) in spelled for symbol in condition.free_symbols):
            blame = lines.get(str(condition)) or blame_at(place) or Blame()
            guards.append(Guard(_python(condition, spelled), blame))
    # A branch of the model's own is likelier to matter than what PyTorch asks inside an operator.
    guards.sort(key=lambda guard: not guard.is_a_branch)
    found.conditions[:0] = guards[:_MOST_CONDITIONS]
    return found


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
