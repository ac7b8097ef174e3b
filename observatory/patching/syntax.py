"""Small changes to LibCST's trees that keep the layout around them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import libcst as cst

from observatory.patching.sources import Unpatchable
from observatory.pipeline.places import CallSite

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
    """On a line of its own, where the others are. A `**` argument may have the name too, so it is merged in."""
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
    """Its text, such that `.method()` can follow."""
    text = cst.Module([]).code_for_node(node)
    return text if isinstance(node, _ATOMS) or node.lpar else f"({text})"


def with_preamble(module: cst.Module, imports: Sequence[str], definitions: Sequence[str]) -> cst.Module:
    """After the imports at the top. What is imported already is not imported again."""
    body = list(module.body)
    known = {name for statement in body for name in _imported(statement)}
    new: list[cst.BaseStatement] = [
        statement
        for statement in map(cst.parse_statement, imports)
        if not known.issuperset(_imported(statement))
    ]
    gap = [cst.EmptyLine(), cst.EmptyLine()]
    new += (cst.parse_statement(text).with_changes(leading_lines=gap) for text in definitions)
    first = next((at for at, statement in enumerate(body) if _imported(statement)), None)
    at = int(module.get_docstring() is not None) if first is None else first
    while at < len(body) and _imported(body[at]):
        at += 1
    if definitions and at < len(body):
        comments = [line for line in body[at].leading_lines if line.comment]
        body[at] = body[at].with_changes(leading_lines=[*gap, *comments])
    return module.with_changes(body=[*body[:at], *new, *body[at:]])


def _imported(statement: cst.BaseStatement) -> list[str]:
    first = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None
    if not isinstance(first, (cst.Import, cst.ImportFrom)):
        return []
    if isinstance(first.names, cst.ImportStar):
        return ["*"]
    return [alias.evaluated_alias or alias.evaluated_name.partition(".")[0] for alias in first.names]
