"""Make small changes to LibCST's trees that keep the layout around them."""

from __future__ import annotations

import ast
import keyword
import sys
from collections.abc import Sequence
from typing import Any, TypeVar, cast

import libcst as cst

from observatory.patching.sources import Unpatchable
from observatory.pipeline.places import CallSite

Node = TypeVar("Node", bound=cst.CSTNode)
Member = TypeVar("Member", cst.Arg, cst.BaseElement)

_TIGHT_EQUAL = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
_ATOMS = (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.List, cst.Dict, cst.Set, cst.ListComp)


def argument_of(call: cst.Call, site: CallSite, parameter: str) -> cst.Arg | None:
    for argument in call.args:
        if argument.keyword and argument.keyword.value == parameter:
            return argument
    positional = [argument for argument in call.args if not argument.keyword and argument.star != "**"]
    position = site.parameters.index(parameter) if parameter in site.parameters else len(positional)
    if any(argument.star for argument in positional[: position + 1]) and parameter in site.parameters:
        raise Unpatchable(f"`{site.name}` is given its arguments with `*`")
    if site.name == "execute" and positional:  # `run_method` takes the method's name first.
        return positional[-1]
    return positional[position] if position < len(positional) else None


def with_keyword(call: cst.Call, name: str, value: cst.BaseExpression) -> cst.Call:
    """Adds a keyword argument, on a line of its own where the others are. A `**` argument may have the name too, so it
    is merged in."""
    if starred := next((argument for argument in call.args if argument.star == "**"), None):
        merged = cst.Dict(
            [cst.StarredDictElement(starred.value), cst.DictElement(cst.SimpleString(f'"{name}"'), value)]
        )
        return call.with_changes(
            args=[it.with_changes(value=merged) if it is starred else it for it in call.args]
        )
    new = cst.Arg(value, cst.Name(name), _TIGHT_EQUAL)
    if not call.args:
        return call.with_changes(args=[new])
    *others, last = call.args
    if isinstance(last.comma, cst.Comma) and isinstance(
        call.whitespace_before_args, cst.ParenthesizedWhitespace
    ):
        # The comment after the last argument stays with it, and the closing bracket moves down a line.
        end = last.comma.whitespace_after
        end = end if isinstance(end, cst.ParenthesizedWhitespace) else last.whitespace_after_arg
        if isinstance(end, cst.ParenthesizedWhitespace):
            onward = end.with_changes(last_line=call.whitespace_before_args.last_line)
            closing = end.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=())
            before = last.with_changes(
                comma=cst.Comma(whitespace_after=onward), whitespace_after_arg=cst.SimpleWhitespace("")
            )
            return call.with_changes(
                args=[*others, before, new.with_changes(comma=cst.Comma(whitespace_after=closing))]
            )
    before = last.with_changes(comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=cst.SimpleWhitespace(""))
    return call.with_changes(
        args=[*others, before, new.with_changes(whitespace_after_arg=last.whitespace_after_arg)]
    )


def without(members: Sequence[Member], at: int) -> list[Member]:
    """If it was the last, the one before it takes over the way in which it ended."""
    kept = [member for index, member in enumerate(members) if index != at]
    if kept and at == len(kept):
        kept[-1] = kept[-1].with_changes(comma=members[at].comma)
    return kept


def member_of(display: cst.BaseExpression, item: int | str) -> cst.BaseExpression | None:
    if isinstance(display, cst.Dict):
        pairs = (it for it in display.elements if isinstance(it, cst.DictElement))
        return next((it.value for it in pairs if getattr(it.key, "evaluated_value", None) == item), None)
    if isinstance(display, (cst.Tuple, cst.List)) and isinstance(item, int) and item < len(display.elements):
        is_plain = all(isinstance(it, cst.Element) for it in display.elements[: item + 1])
        return display.elements[item].value if is_plain else None
    return None


def as_operand(node: cst.BaseExpression) -> str:
    """Returns an expression's text, such that `.method()` can follow."""
    text = cst.Module([]).code_for_node(node)
    return text if isinstance(node, _ATOMS) or node.lpar else f"({text})"


def tidied(node: Node) -> Node:
    """Removes the detours that filling in a snippet leaves: `f(*(x,))` becomes `f(x)`, and `(x, y)[0]` becomes `x`."""
    return cast(Node, node.visit(_Tidying()))


class _Tidying(cst.CSTTransformer):
    def leave_Arg(
        self, original_node: cst.Arg, updated_node: cst.Arg
    ) -> cst.Arg | cst.FlattenSentinel[cst.Arg]:
        match updated_node:
            case cst.Arg(cst.Tuple(members) | cst.List(members), star="*") if members:
                return cst.FlattenSentinel(
                    cst.Arg(it.value, star="*" if isinstance(it, cst.StarredElement) else "")
                    for it in members
                )
            case cst.Arg(cst.Dict(pairs), star="**") if pairs and all(map(_keyword_of, pairs)):
                return cst.FlattenSentinel(
                    cst.Arg(it.value, cst.Name(_keyword_of(it)), _TIGHT_EQUAL) for it in pairs
                )
        return updated_node

    def leave_Subscript(
        self, original_node: cst.Subscript, updated_node: cst.Subscript
    ) -> cst.BaseExpression:
        match updated_node.slice:
            case [cst.SubscriptElement(cst.Index(cst.Integer() | cst.SimpleString() as key))]:
                if isinstance(item := key.evaluated_value, (int, str)) and (
                    member := member_of(updated_node.value, item)
                ):
                    return cst.parse_expression(as_operand(member))
        return updated_node


def _keyword_of(pair: cst.BaseDictElement) -> str:
    """Returns a dict entry's key as a keyword, or an empty string where it cannot be written as one."""
    key = getattr(getattr(pair, "key", None), "evaluated_value", None)
    return key if isinstance(key, str) and key.isidentifier() and not keyword.iskeyword(key) else ""


def means_the_same(one: str, other: str) -> bool:
    return ast.dump(ast.parse(one)) == ast.dump(ast.parse(other))


def with_preamble(module: cst.Module, imports: Sequence[str], definitions: Sequence[str]) -> cst.Module:
    """Adds imports to those at the top, and definitions after them. What is imported already is not imported again."""
    body = list(module.body)
    first = next((at for at, statement in enumerate(body) if _imported(statement)), None)
    start = end = int(module.get_docstring() is not None) if first is None else first
    while end < len(body) and _imported(body[end]):
        end += 1
    # A definition needs its names at once, and other code only by the time that it runs.
    known = {name for statement in body[: end if definitions else None] for name in _imported(statement)}
    heading, rest = body[start:end], body[end:]
    for statement in map(cst.parse_statement, imports):
        if not known.issuperset(_imported(statement)):
            _add_import(heading, statement)
    gap = [cst.EmptyLine(), cst.EmptyLine()]
    heading += (cst.parse_statement(text).with_changes(leading_lines=gap) for text in definitions)
    if definitions and rest:
        comments = [line for line in rest[0].leading_lines if line.comment]
        rest[0] = rest[0].with_changes(leading_lines=[*gap, *comments])
    return module.with_changes(body=[*body[:start], *heading, *rest])


def _add_import(imports: list[Any], new: Any) -> None:
    """Names from a module that is imported on one line already are added to that line."""
    for at, old in enumerate(imports):
        match old, new.body[0]:
            case (
                cst.SimpleStatementLine([cst.ImportFrom(names=[*names], lpar=None, relative=[]) as line]),
                cst.ImportFrom(names=[*more]),
            ) if _module_of(old) == _module_of(new):
                unique = {it.evaluated_alias or it.evaluated_name: it for it in (*names, *more)}
                joined = [
                    unique[name].with_changes(comma=cst.MaybeSentinel.DEFAULT) for name in sorted(unique)
                ]
                imports[at] = old.with_changes(body=[line.with_changes(names=joined)])
                return
    imports.insert(_place_among(imports, new), new)


def _place_among(imports: Sequence[Any], new: cst.BaseStatement) -> int:
    """Returns where a new import belongs. The standard library's come first, and any other follows those of its own
    package."""
    package, packages = _package_of(new), [_package_of(it) for it in imports]
    if package in sys.stdlib_module_names:
        return next(
            (at for at, it in enumerate(packages) if it not in sys.stdlib_module_names), len(packages)
        )
    own = [at for at, it in enumerate(packages) if it == package]
    # A plain `import` may be there for what it registers, so it comes last.
    later = (at for at in own if _module_of(new) and _module_of(imports[at]) > _module_of(new))
    return next(
        (at for at in later if at and not imports[at].leading_lines), own[-1] + 1 if own else len(packages)
    )


def _package_of(statement: cst.BaseStatement) -> str:
    """Returns the package of an import. It is empty for a relative one."""
    match statement:
        case cst.SimpleStatementLine([cst.Import([alias, *_]), *_]):
            return str(alias.evaluated_name).partition(".")[0]
    return _module_of(statement).partition(".")[0]


def _module_of(statement: cst.BaseStatement) -> str:
    """Returns the `module` of `from module import name`, and an empty string for any other statement."""
    match statement:
        case cst.SimpleStatementLine([cst.ImportFrom(cst.BaseExpression() as module, relative=[]), *_]):
            return cst.Module([]).code_for_node(module)
    return ""


def _imported(statement: cst.BaseStatement) -> list[str]:
    first = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None
    if not isinstance(first, (cst.Import, cst.ImportFrom)):
        return []
    if isinstance(first.names, cst.ImportStar):
        return ["*"]
    return [alias.evaluated_alias or alias.evaluated_name.partition(".")[0] for alias in first.names]
