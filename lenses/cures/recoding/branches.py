"""A branch on a tensor's values, written so that both ways are computed and `torch.where` chooses."""

from __future__ import annotations

import ast
import io
import itertools
import tokenize
from dataclasses import dataclass, field, replace

from .functions import Function, Unconvertible, Writer, any_of, as_operand, name_of, names_in

_REPORTS = frozenset({"print", "warn", "warning", "info", "debug", "error"})
_PREDICATES = frozenset({"any", "all", "bool", "equal", "isnan", "isinf", "isfinite"})


@dataclass
class _Way:
    """What a block computes, without touching any name that the code around it has."""

    lines: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)
    """For each name that it assigns, an expression."""
    returned: list[str] = field(default_factory=list)
    """The members of what it returns, if it does."""


@dataclass(frozen=True)
class Branch:
    """A rule for the branch that one statement makes."""

    statement: ast.stmt

    @property
    def is_a_check(self) -> bool:
        node = self.statement
        return isinstance(node, ast.Assert) or (isinstance(node, ast.If) and _only_checks(node))

    @property
    def test(self) -> str:
        """Empty where the statement makes no branch."""
        tests = (
            it.test for it in ast.walk(self.statement) if isinstance(it, (ast.If, ast.IfExp, ast.Assert))
        )
        return next(map(ast.unparse, tests), "")

    def __call__(self, node: ast.AST, write: Writer) -> str | None:
        is_inside = any(node is it for it in ast.walk(self.statement))
        match node:
            case ast.IfExp() if is_inside and write.function.is_data(node.test):
                return _where(_condition(node.test, write), write(node.body), write(node.orelse))
            case ast.Assert() if node is self.statement:
                return _with_test(node, "torch.compiler.is_exporting() or", write)
            case ast.If() if node is self.statement and _only_checks(node):
                return _with_test(node, "not torch.compiler.is_exporting() and", write)
            case ast.If() if node is self.statement:
                return _merged(node, write)
            case ast.Return() if _returns_early(self.statement) and not is_inside:
                return _late_return(self.statement, node, write)
        return None


def _only_checks(node: ast.If) -> bool:
    def reports(it: ast.stmt) -> bool:
        return isinstance(it, ast.Raise) or (isinstance(it, ast.Expr) and name_of(it.value) in _REPORTS)

    return not node.orelse and all(map(reports, node.body))


def _with_test(node: ast.If | ast.Assert, prefix: str, write: Writer) -> str:
    """A check stays in force in PyTorch, and is left out of the program."""
    function = write.function
    (start, end), (first, last) = function.span(node), function.span(node.test)
    test = function.text_between(first, last)
    test = f"({test})" if isinstance(node.test, (ast.BoolOp, ast.IfExp, ast.NamedExpr)) else test
    return f"{function.text_between(start, first)}{prefix} {test}{function.text_between(last, end)}"


def _merged(node: ast.If, write: Writer) -> str:
    function = write.function
    step = function.margin_of(node.body[0]).removeprefix(function.margin_of(node))
    guards, node = _guarded(node, function)
    if _returns_early(node):
        way = _way(node.body, write, "early")
        values = (_condition(node.test, write), *way.returned)
        names = _early_names(node, len(way.returned))
        lines = [*way.lines, *(f"{name} = {text}" for name, text in zip(names, values, strict=True))]
    else:
        way = _either(node, write, "")
        needed = {name: text for name, text in way.values.items() if _is_read_elsewhere(name, node, function)}
        lines = [*way.lines, *([f"return {', '.join(way.returned)}"] if way.returned else _assigning(needed))]
    if not lines:
        raise Unconvertible
    if guards:
        lines = [f"if {' and '.join(map(write, guards))}:", *(step + line for line in lines)]
    lines = [*_comments(node, function), *lines]
    if function.text_between(*function.span(node)).startswith("elif"):
        lines = ["else:", *(step + line for line in lines)]
    return function.lines_for(node, lines)


def _guarded(node: ast.If, function: Function) -> tuple[list[ast.expr], ast.If]:
    """A condition such as `mask is not None` stays Python's, as the rest may not be computable without it."""
    match node:
        case ast.If(ast.BoolOp(ast.And(), tests), body, []) if not _returns_early(node):
            guards = list(itertools.takewhile(lambda it: not function.is_data(it), tests))
            rest = tests[len(guards) :]
            test = rest[0] if len(rest) == 1 else ast.BoolOp(ast.And(), rest)
            return guards, ast.copy_location(ast.If(test, body, []), node)
    return [], node


def _either(node: ast.If, write: Writer, label: str) -> _Way:
    taken, other = _way(node.body, write, f"{label}if"), _way(node.orelse, write, f"{label}else")
    if len(taken.returned) != len(other.returned):
        raise Unconvertible
    test = _condition(node.test, write)
    values = {}
    for name in {**taken.values, **other.values}:
        as_it_was = write.rule(ast.Name(name), write) or name
        values[name] = _where(test, taken.values.get(name, as_it_was), other.values.get(name, as_it_was))
    returned = [_where(test, *pair) for pair in zip(taken.returned, other.returned, strict=True)]
    return _Way([*taken.lines, *other.lines], values, returned)


def _way(block: list[ast.stmt], write: Writer, label: str) -> _Way:
    way, own = _Way(), dict[str, str]()
    renaming = replace(write, rule=any_of(lambda it, _: own.get(getattr(it, "id", "")), write.rule))
    pending: dict[str, str] = {}
    for statement in block:
        # The last statement's values stay expressions. The others get names, for later ones to read.
        own.update({name: f"{name}_{label}" for name in pending})
        way.lines += _assigning({own[name]: text for name, text in pending.items()})
        step = _step(statement, renaming, label)
        way.lines += step.lines
        pending, way.returned = step.values, step.returned
    way.values = {**own, **pending}
    return way


def _step(statement: ast.stmt, write: Writer, label: str) -> _Way:
    if _has_effects(statement):
        raise Unconvertible
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)) if (
            statement.value
        ):
            return _Way(values={name: write(statement.value)})
        case ast.Assign(targets=[ast.Tuple(elts=targets)]) if all(isinstance(it, ast.Name) for it in targets):
            own = {name_of(it): f"{name_of(it)}_{label}" for it in targets}
            return _Way([f"{', '.join(own.values())} = {write(statement.value)}"], own)
        case ast.AugAssign(target=ast.Name(id=name)) if not _has_an_alias(name, write.function):
            sign = ast.unparse(ast.BinOp(ast.Name(""), statement.op, ast.Name(""))).strip()
            return _Way(values={name: f"{write(statement.target)} {sign} {write.operand(statement.value)}"})
        case ast.Return(value=ast.expr() as value):
            return _Way(returned=_members(value, write))
        case ast.If():
            return _either(statement, write, f"{label}_")
        case ast.Pass():
            return _Way()
    raise Unconvertible


def _returns_early(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and isinstance(node.body[-1], ast.Return)


def _early_names(node: ast.stmt, count: int) -> list[str]:
    """Of its condition and its results. The line tells them from those of another early return."""
    return [f"ends_at_{node.lineno}", *(f"result{at or ''}_at_{node.lineno}" for at in range(count))]


def _late_return(early: ast.stmt, late: ast.Return, write: Writer) -> str | None:
    if late.lineno < early.lineno:
        return None
    body = write.function.node.body
    if early not in body or late.value is None:
        raise Unconvertible
    rest = ast.Module(body[body.index(early) + 1 :], [])
    if _has_effects(rest) or any(isinstance(it, ast.AugAssign) for it in ast.walk(rest)):
        raise Unconvertible
    members = _members(late.value, write)
    test, *results = _early_names(early, len(members))
    return "return " + ", ".join(_where(test, *pair) for pair in zip(results, members, strict=True))


def _has_effects(node: ast.AST) -> bool:
    """Whether it changes a tensor or an object, which would then happen whichever way is chosen."""
    return any(
        (isinstance(it, (ast.Attribute, ast.Subscript)) and isinstance(it.ctx, ast.Store))
        or (isinstance(it, ast.Call) and name_of(it).endswith("_"))
        for it in ast.walk(node)
    )


def _has_an_alias(name: str, function: Function) -> bool:
    """Through which a change in place is seen as well."""
    assignments = (it for it in ast.walk(function.node) if isinstance(it, ast.Assign))
    plain = (it for it in assignments if isinstance(it.value, (ast.Name, ast.Attribute, ast.Subscript)))
    return any(name in names_in(it, ast.expr_context) for it in plain)


def _condition(test: ast.expr, write: Writer) -> str:
    match test:
        case ast.BoolOp() if not all(map(write.function.is_data, test.values)):
            raise Unconvertible
        case ast.BoolOp():
            sign = " & " if isinstance(test.op, ast.And) else " | "
            return sign.join(as_operand(_condition(it, write)) for it in test.values)
        case ast.UnaryOp(op=ast.Not()) if write.function.is_data(test.operand):
            return f"~{as_operand(_condition(test.operand, write))}"
        case ast.Compare(ops=[first, second], comparators=[middle, right]):
            low, value, high = (ast.Name(write(it)) for it in (test.left, middle, right))
            halves = ast.Compare(low, [first], [value]), ast.Compare(value, [second], [high])
            return " & ".join(f"({ast.unparse(it)})" for it in halves)
    is_boolean = isinstance(test, (ast.Compare, ast.BinOp)) or name_of(test) in _PREDICATES
    return write(test) if is_boolean else f"{write.operand(test)}.bool()"


def _where(test: str, taken: str, other: str) -> str:
    return f"torch.where({test}, {taken}, {other})"


def _members(value: ast.expr, write: Writer) -> list[str]:
    return [write(it) for it in (value.elts if isinstance(value, ast.Tuple) else [value])]


def _assigning(values: dict[str, str]) -> list[str]:
    """All at once, since one's expression may read another's old value."""
    changed = {name: text for name, text in values.items() if name != text}
    return [f"{', '.join(changed)} = {', '.join(changed.values())}"] if changed else []


def _is_read_elsewhere(name: str, node: ast.If, function: Function) -> bool:
    inside = range(node.lineno, (node.end_lineno or 0) + 1)
    uses = (it for it in ast.walk(function.node) if isinstance(it, ast.Name) and it.id == name)
    return name in function.inputs or any(it.lineno not in inside for it in uses)


def _comments(node: ast.If, function: Function) -> list[str]:
    tokens = tokenize.generate_tokens(io.StringIO(function.definition.text).readline)
    within = range(node.lineno, node.end_lineno or 0)  # One on the last line stays where it is.
    return [it.string for it in tokens if it.type == tokenize.COMMENT and it.start[0] in within]
