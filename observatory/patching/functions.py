"""Give one of the user's functions other statements for export. What PyTorch itself runs stays as it was."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import libcst as cst
import libcst.matchers as m

from observatory.patching import syntax
from observatory.patching.editor import Editor
from observatory.patching.sources import Source, Unpatchable
from observatory.pipeline.places import Definition
from observatory.schema.findings import Where

Node = TypeVar("Node", bound=cst.CSTNode)
Rule = Callable[[cst.BaseExpression, "ExpressionRewriter"], "str | None"]
"""It returns the text to stand for an expression, or None to leave that to the expression's parts."""
ForExport = Mapping[cst.BaseStatement, Sequence[cst.BaseStatement]]
"""It holds what export is to run in the place of some statements of a function."""

IS_EXPORTING = "torch.compiler.is_exporting()"


@dataclass(frozen=True)
class Function:
    definition: Definition
    source: Source
    node: cst.FunctionDef

    @classmethod
    def of(cls, definition: Definition) -> Function | None:
        """Returns None for a lambda, and where the file has changed since it was imported."""
        try:
            source = _parsed(definition.file, definition.text)
            return cls(definition, source, source.function_at(definition.line, definition.name))
        except Unpatchable:
            return None

    def has(self, where: Where) -> bool:
        return where.file == self.definition.shown_file and where.line in self.lines_of(self.node)

    def lines_of(self, node: cst.CSTNode) -> range:
        span = self.source.range(node)
        return range(span.start.line, span.end.line + 1)

    @functools.cached_property
    def exported_statements(self) -> list[cst.BaseStatement]:
        """Returns the statements in order, without those that an earlier rewrite has left to PyTorch alone."""
        return list(_exported_in(self.node.body))

    def statement_at(self, line: int) -> cst.BaseStatement | None:
        """Returns the innermost statement at that line."""
        around = [it for it in self.exported_statements if line in self.lines_of(it)]
        return around[-1] if around else None

    def statements_after(self, statement: cst.BaseStatement) -> list[cst.BaseStatement]:
        """Returns the statements that follow one in its own block."""
        block = next(self.source.ancestors(statement))
        if not isinstance(block, cst.IndentedBlock):
            return []
        return list(block.body[block.body.index(statement) + 1 :])

    def changed(self, nodes: Mapping[Any, cst.CSTNode]) -> Definition | None:
        """Returns the function with some nodes replaced for everyone. That must not change what PyTorch computes."""
        editor = Editor(self.source)
        for old, new in nodes.items():
            editor.change(old, functools.partial(_instead, new))
        return self._defined_by(editor)

    def for_export(self, changes: ForExport) -> Definition | None:
        """Statements that follow one another share one `if torch.compiler.is_exporting():`."""
        editor = Editor(self.source)
        for run in self._runs_of(changes):
            new = [it for old in run for it in changes[old]]
            leading = cast(Any, run[0]).leading_lines
            statements = new if self._is_only_exported(run[0]) else _under_the_guard(run, new)
            if isinstance(next(self.source.ancestors(run[0])), cst.If):  # It is an `elif`.
                [one, *others] = statements
                is_a_branch = isinstance(one, cst.If) and not others
                editor.change(run[0], functools.partial(_instead, one if is_a_branch else _else(statements)))
                continue
            statements[0] = statements[0].with_changes(leading_lines=leading)
            editor.change(run[0], functools.partial(_instead, cst.FlattenSentinel(statements)))
            for old in run[1:]:
                editor.change(old, functools.partial(_instead, cst.RemoveFromParent()))
        return self._defined_by(editor)

    def _runs_of(self, changes: ForExport) -> list[list[cst.BaseStatement]]:
        runs: list[list[cst.BaseStatement]] = []
        for statement in (it for it in self.exported_statements if it in changes):
            if runs and self.statements_after(runs[-1][-1])[:1] == [statement]:
                runs[-1].append(statement)
            else:
                runs.append([statement])
        return runs

    def _is_only_exported(self, statement: cst.BaseStatement) -> bool:
        pairs = itertools.pairwise(self.source.ancestors(statement))
        return any(
            isinstance(outer, cst.If) and _is_the_guard(outer) and inner is outer.body
            for inner, outer in pairs
        )

    def _defined_by(self, editor: Editor) -> Definition | None:
        text = editor.result().code
        return None if text == self.source.module.code else replace(self.definition, text=text)


@dataclass(frozen=True)
class ExpressionRewriter:
    """Gives nodes, or their text, with a rule applied to each expression in them, the outermost first."""

    rule: Rule

    def __call__(self, node: cst.BaseExpression) -> str:
        return text_of(self.applied(node))

    def operand(self, node: cst.BaseExpression) -> str:
        """Returns the text such that `.method()` or an operator can follow."""
        return syntax.as_operand(self.applied(node))

    def applied(self, node: Node) -> Node:
        return cast(Node, node.visit(_Applying(self)))

    def changes_to(
        self, statements: Sequence[cst.BaseStatement]
    ) -> dict[cst.BaseStatement, list[cst.BaseStatement]]:
        """Applies the rule to the statements that stand on a line of their own, and returns those that it changes."""
        new = {it: self.applied(it) for it in statements if isinstance(it, cst.SimpleStatementLine)}
        return {old: [without_comments(it)] for old, it in new.items() if not it.deep_equals(old)}


class _Applying(cst.CSTTransformer):
    def __init__(self, write: ExpressionRewriter) -> None:
        self._write = write
        self._texts: dict[cst.CSTNode, str] = {}

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.BaseExpression) and (text := self._write.rule(node, self._write)) is not None:
            self._texts[node] = text
        return node not in self._texts and not isinstance(node, cst.FormattedString)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        text = self._texts.get(original_node)
        return updated_node if text is None else expression(text)


def expression(text: str) -> cst.BaseExpression:
    return cst.parse_expression(text)


def text_of(node: cst.CSTNode) -> str:
    return cst.Module([]).code_for_node(node)


def statements_in(block: cst.BaseSuite) -> list[cst.BaseStatement]:
    """Returns a block's statements, also where they share a line with their `if` or with one another."""
    lines = (
        [cst.SimpleStatementLine(block.body)] if isinstance(block, cst.SimpleStatementSuite) else block.body
    )
    statements: list[Any] = []
    for line in lines:
        if isinstance(line, cst.SimpleStatementLine) and len(line.body) > 1:
            bare = (it.with_changes(semicolon=cst.MaybeSentinel.DEFAULT) for it in line.body)
            statements += (cst.SimpleStatementLine([it]) for it in bare)
        else:
            statements.append(line)
    return statements


def without_comments(statement: cst.BaseStatement) -> cst.BaseStatement:
    """Strips the comments from the copy of a statement, since the original keeps them."""
    if isinstance(statement, cst.SimpleStatementLine):
        return cst.SimpleStatementLine(statement.body)
    return statement.with_changes(leading_lines=())


def returns(statements: Sequence[cst.CSTNode]) -> bool:
    """Tells whether the last of the statements is a `return`."""
    return bool(statements) and m.matches(statements[-1], m.SimpleStatementLine([m.ZeroOrMore(), m.Return()]))


@functools.lru_cache(maxsize=16)
def _parsed(file: str, text: str) -> Source:
    return Source(file, text)


def _instead(new: object, old: object) -> object:
    return new


def _else(statements: Sequence[cst.BaseStatement]) -> cst.Else:
    return cst.Else(cst.IndentedBlock(statements))


def _under_the_guard(old: list[cst.BaseStatement], new: list[cst.BaseStatement]) -> list[cst.BaseStatement]:
    old = [old[0].with_changes(leading_lines=()), *old[1:]]
    guard = cst.If(expression(IS_EXPORTING), cst.IndentedBlock(new))
    is_one_branch = len(old) == 1 and isinstance(old[0], cst.If)
    if is_one_branch:
        return [guard.with_changes(orelse=old[0])]
    if len(old) == 1 and new[-1].deep_equals(without_comments(old[0])):  # Export only does something first.
        return [guard.with_changes(body=cst.IndentedBlock(new[:-1])), *old]
    return [guard, *old] if returns(new) else [guard.with_changes(orelse=_else(old))]


def _is_the_guard(statement: cst.If) -> bool:
    return text_of(statement.test) == IS_EXPORTING


def _exported_in(node: cst.CSTNode) -> Iterator[cst.BaseStatement]:
    for child in node.children:
        if isinstance(child, cst.If) and _is_the_guard(child):
            yield from _exported_in(child.body)
            if isinstance(node, cst.IndentedBlock) and returns(statements_in(child.body)):
                return
        elif not isinstance(child, cst.BaseExpression):
            if isinstance(child, cst.BaseStatement):
                yield child
            yield from _exported_in(child)
