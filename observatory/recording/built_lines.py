"""Find the lines that built the layers of an `nn.Sequential`. Only torch's code calls them, so a trace has no line.

They are found in the source. A hook on the constructor would be exact, but strict export could not trace through it.
"""

from __future__ import annotations

import ast
import inspect
import linecache
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from observatory.recording.sites import display_name, users_sources, users_values


class _Source(NamedTuple):
    file: str
    tree: ast.AST


def built_lines(model: Any) -> dict[str, str]:
    """Returns `file:line` by path for the layers of a top-level Sequential. Where two lines fit, there is none."""
    if not _runs_torchs_forward(model):
        return {}
    return _lines_in(model, "", list(_sources_around(model)))


def _runs_torchs_forward(module: Any) -> bool:
    return getattr(type(module), "forward", None) is sys.modules["torch"].nn.Sequential.forward


def _lines_in(sequential: Any, prefix: str, sources: list[_Source]) -> dict[str, str]:
    children = {name: type(child).__name__ for name, child in sequential._modules.items()}
    lines = {prefix + name: line for name, line in _find(type(sequential), children, sources).items()}
    for name, child in sequential._modules.items():
        if _runs_torchs_forward(child):
            lines |= _lines_in(child, f"{prefix}{name}.", sources)
    return lines


def _sources_around(model: Any) -> Iterator[_Source]:
    """Yields the running code, earlier cells, and the files of the model's classes and of what the user imported."""
    texts = {file: text for file, text, _ in users_sources()}
    kinds = (type(module) for module in model.modules())
    imported = (it for it in users_values() if type(it) in (types.ModuleType, types.FunctionType))
    for value in dict.fromkeys((*kinds, *imported)):
        home = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
        file = vars(home).get("__file__") if home else None
        if isinstance(file, str) and (value is type(model) or "-packages" not in file):
            texts.setdefault(display_name(file), "".join(linecache.getlines(file)))
    for file, text in texts.items():
        if "Sequential" in text and not file.endswith("container.py"):
            try:
                yield _Source(file, ast.parse(text))
            except SyntaxError:  # A cell that did not run.
                continue


def _find(kind: type, children: dict[str, str], sources: list[_Source]) -> dict[str, str]:
    """`children` has each layer's class by its name."""
    open_ended: list[tuple[_Source, ast.Call]] = []
    for source in sources:
        fitting = []
        for call in _constructions(kind, source.tree):
            entries = _entries(call)
            if entries is None:
                open_ended.append((source, call))
            elif list(entries) == list(children) and all(map(_may_make, entries.values(), children.values())):
                fitting.append(entries)
        if fitting:
            return (
                {name: f"{source.file}:{it.lineno}" for name, it in fitting[0].items()}
                if len(fitting) == 1
                else {}
            )
    # The layers were gathered beforehand. The call must then be the only such one near the names of their classes.
    plausible = {
        ast.dump(call): (source, call)
        for source, call in reversed(open_ended)
        if set(children.values()) <= {_last_name(node) for node in ast.walk(source.tree)}
    }
    if len(plausible) != 1:
        return {}
    [(source, call)] = plausible.values()
    keywords = [node for node in ast.walk(source.tree) if isinstance(node, ast.keyword)]
    lines = {}
    for name, class_name in children.items():
        own = [it.value for it in keywords if it.arg == name and _called(it.value) == class_name]
        lines[name] = f"{source.file}:{(own[0] if len(own) == 1 else call).lineno}"
    return lines


def _constructions(kind: type, tree: ast.AST) -> Iterator[ast.Call]:
    """Yields the calls that hand a Sequential of this class its layers."""
    scopes, callee = [tree], kind.__name__
    if inspect.getmodule(vars(kind).get("__init__")) not in (None, sys.modules["torch.nn.modules.container"]):
        scopes = [
            node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.name == kind.__name__
        ]
        callee = "__init__"
    for scope in scopes:
        yield from (
            node for node in ast.walk(scope) if isinstance(node, ast.Call) and _called(node) == callee
        )


def _entries(call: ast.Call) -> dict[str, ast.expr] | None:
    """Returns the expression of each layer by its name, or None where the call does not spell them out."""
    if not call.args or any(isinstance(argument, ast.Starred) for argument in call.args):
        return None
    first = call.args[0]
    if len(call.args) == 1 and isinstance(first, ast.Name):
        return None
    if not (isinstance(first, ast.Call) and _called(first) == "OrderedDict"):
        return {str(index): argument for index, argument in enumerate(call.args)}
    if not first.args:
        return {str(keyword.arg): keyword.value for keyword in first.keywords}
    given = first.args[0]
    pairs: list[tuple[ast.expr | None, ast.expr]] = []
    if isinstance(given, ast.Dict):
        pairs = list(zip(given.keys, given.values, strict=True))
    elif isinstance(given, ast.List | ast.Tuple):
        pairs = [(it.elts[0], it.elts[-1]) for it in given.elts if isinstance(it, ast.Tuple) and it.elts]
    return {str(key.value): value for key, value in pairs if isinstance(key, ast.Constant)} or None


def _may_make(expression: ast.expr, class_name: str) -> bool:
    """A variable or a function may give any class. What is spelt like a class must be this one."""
    called = _called(expression)
    return called == class_name or not called[:1].isupper()


def _called(node: ast.AST) -> str:
    return _last_name(node.func) if isinstance(node, ast.Call) else ""


def _last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
