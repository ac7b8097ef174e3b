"""Give an `if` on a tensor's values another form for export. PyTorch itself still runs the user's own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import libcst as cst
import libcst.matchers as m

from observatory.patching.editor import free_name
from observatory.patching.functions import (
    IS_EXPORTING,
    ExpressionRewriter,
    expression,
    returns,
    statements_in,
    text_of,
    without_comments,
)
from observatory.patching.sources import name_of
from observatory.patching.syntax import as_operand
from observatory.pipeline import Definition
from observatory.pipeline.editing import tuple_of

from .choices import Choices, Unconvertible, as_a_new_tensor
from .variables import FunctionVariables, assignments_in, called_name, names_in

Block = Sequence[cst.BaseStatement]

_REPORTS = frozenset({"print", "warn", "warning", "info", "debug", "error"})
_LONGEST_COPY = 12
"""Export gets a copy of both ways, and more lines than this would be a burden to keep in step."""
_EFFECTS = (
    m.Raise() | m.Break() | m.Continue() | m.Yield() | m.Global() | m.Nonlocal() | m.Del() | m.NamedExpr()
)
_HELD = m.Attribute() | m.Subscript()
_STORES = m.AssignTarget(_HELD) | m.AugAssign(_HELD) | m.AnnAssign(_HELD)


def condition_of(statement: cst.BaseStatement) -> cst.BaseExpression | None:
    """Returns the condition of the first branch that a statement makes."""
    branches = m.findall(statement, m.If() | m.IfExp() | m.Assert())
    is_its_own = isinstance(statement, (cst.If, cst.SimpleStatementLine))
    return getattr(branches[0], "test", None) if branches and is_its_own else None


def is_a_check(statement: cst.BaseStatement) -> bool:
    """Says whether it does nothing but raise or report."""

    def reports(it: cst.BaseStatement) -> bool:
        match it:
            case cst.SimpleStatementLine([cst.Expr(cst.Call() as call)]):
                return called_name(call) in _REPORTS
        return m.matches(it, m.SimpleStatementLine([m.Raise()]))

    if isinstance(statement, cst.If):
        return not statement.orelse and all(map(reports, statements_in(statement.body)))
    return m.matches(statement, m.SimpleStatementLine([m.Assert()]))


def unchecked_by_export(variables: FunctionVariables, check: cst.BaseStatement) -> Definition | None:
    """The check stays in force in PyTorch, and is left out of the program."""
    function, test = variables.function, condition_of(check)
    may_be_caught = any(isinstance(it, cst.Try) for it in function.source.ancestors(check))
    if test is None or may_be_caught or m.findall(test, m.NamedExpr()):
        return None
    prefix = f"not {IS_EXPORTING} and" if isinstance(check, cst.If) else f"{IS_EXPORTING} or"
    rest = as_operand(test) if isinstance(test, (cst.BooleanOperation, cst.IfExp)) else text_of(test)
    return function.changed({test: expression(f"{prefix} {rest}")})


def without_the_branch(
    variables: FunctionVariables, statement: cst.BaseStatement, prefers_where: bool
) -> Definition | None:
    function, choices = variables.function, Choices(variables, prefers_where)
    write = ExpressionRewriter(choices)
    changes: dict[cst.BaseStatement, list[cst.BaseStatement]]
    try:
        if isinstance(statement, cst.If):
            branch = _Branch(choices, write, statement)
            changes = {statement: branch.exported(statement, function.statements_after(statement))}
        else:
            changes = write.changes_to([statement])
        # The numbers that the branch reads have to stay in their tensors too.
        earlier = function.exported_statements[: function.exported_statements.index(statement)]
        needed = names_in(statement)
        for each in reversed(earlier):
            assigned = {name for it in assignments_in(each) for name in it.names}
            if isinstance(each, cst.SimpleStatementLine) and assigned & needed:
                needed |= names_in(each)
                changes |= write.changes_to([each])
    except Unconvertible:
        return None
    return function.for_export(changes)


@dataclass(frozen=True)
class _Branch:
    """Writes one `if` statement anew for export."""

    choices: Choices
    write: ExpressionRewriter
    blamed: cst.If

    def exported(self, node: cst.If, rest: Block) -> list[cst.BaseStatement]:
        """Returns the statements that export runs in place of an `if`. `rest` follows the `if` in its block."""
        ways = _ways_of(node, rest)
        copied = [it for way in ways for it in way]
        if any(m.findall(it, _EFFECTS | _STORES) for it in copied):
            raise Unconvertible
        if sum(text_of(without_comments(it)).count("\n") for it in copied) > _LONGEST_COPY:
            raise Unconvertible
        assignments = [each for it in copied for each in assignments_in(it)]
        names = sorted({name for it in assignments for name in it.names})
        in_place = [isinstance(it.node, cst.AugAssign) for it in assignments]
        if any(m.findall(it, m.Return()) for it in copied):
            if not names and (members := self._returned([node, *rest])):
                chosen = ", ".join(self.write(expression(it)) for it in members)
                return [cst.parse_statement(f"return {chosen}")]
            return self._in_functions(node, ways, names, results=None)
        if len(names) == 1 and (value := self._assigned([node], names[0])):
            chosen = self.write(expression(value))
            is_shared = self.choices.variables.is_seen_elsewhere(names[0], self.blamed)
            if all(in_place) and is_shared:  # Whoever else holds that tensor sees the change, as before.
                return [cst.parse_statement(f"{names[0]}.copy_({chosen})")]
            if not (any(in_place) and is_shared):
                self._refuse_a_later_change_in_place(names)
                return [cst.parse_statement(f"{names[0]} = {chosen}")]
        results = [it for it in names if self._is_needed(it, node)]
        self._refuse_a_later_change_in_place(results)
        return self._in_functions(node, ways, names, results)

    def _assigned(self, way: Block, name: str) -> str | None:
        """Returns the variable's value after a way that does nothing else, as one expression."""
        match way:
            case [] | [cst.SimpleStatementLine([cst.Pass()])]:
                return name
            case [cst.SimpleStatementLine([cst.Assign([cst.AssignTarget(cst.Name())], value)])]:
                return _in_a_choice(self._on_its_own_copy(value, name))
            case [cst.SimpleStatementLine([cst.AugAssign(cst.Name(), operator, value)])]:
                right = text_of(value) if isinstance(value, cst.BaseNumber) else as_operand(value)
                return f"{name} {text_of(operator).strip().removesuffix('=')} {right}"
            case [cst.If() as inner]:
                taken, other = (self._assigned(it, name) for it in _ways_of(inner, []))
                return f"({taken} if {_in_a_choice(inner.test)} else {other})" if taken and other else None
        return None

    def _returned(self, way: Block) -> list[str] | None:
        """Returns the members of what a way returns, each as one expression, if it does nothing else."""
        match way:
            case [cst.SimpleStatementLine([cst.Return(cst.BaseExpression() as value)]), *_]:
                return list(map(_in_a_choice, _members_of(value)))
            case [cst.If() as inner, *rest]:
                taken, other = map(self._returned, _ways_of(inner, rest))
                if taken and other and len(taken) == len(other):
                    test = _in_a_choice(inner.test)
                    return [f"({one} if {test} else {two})" for one, two in zip(taken, other, strict=True)]
        return None

    def _on_its_own_copy(self, value: cst.BaseExpression, name: str) -> cst.BaseExpression:
        """A layer may work in place, which `torch.cond` refuses. It gets a copy where nobody could tell."""
        uses = m.findall(value, m.Name(name))
        layer = m.Call(m.Attribute(m.Name("self")) | m.Name(), [m.Arg(m.Name(name)), m.ZeroOrMore()])
        in_place = m.Call(m.Attribute(m.Name(name), m.Name(m.MatchRegex(r".*_"))))
        if len(uses) != 1 or not m.findall(value, layer | in_place):
            return value
        if self.choices.variables.is_seen_elsewhere(name, self.blamed):
            return value
        return ExpressionRewriter(lambda it, _: f"{name}.clone()" if it is uses[0] else None).applied(value)

    def _refuse_a_later_change_in_place(self, names: list[str]) -> None:
        """One way may leave a variable with its old tensor, and a choice always makes a new one."""
        variables = self.choices.variables
        function, last = variables.function, variables.function.lines_of(self.blamed)[-1]
        for name in (it for it in names if variables.is_seen_elsewhere(it, self.blamed)):
            own, item = m.Name(name), m.Subscript(m.Name(name))
            method = m.Call(m.Attribute(own, m.Name(m.MatchRegex(r".*_"))))
            changes = m.AugAssign(own | item) | m.AssignTarget(item) | method
            if any(function.lines_of(it)[0] > last for it in m.findall(function.node, changes)):
                raise Unconvertible

    def _is_needed(self, name: str, node: cst.If) -> bool:
        return node is not self.blamed or self.choices.variables.is_read_after(name, node)

    def _in_functions(
        self, node: cst.If, ways: tuple[Block, Block], names: list[str], results: list[str] | None
    ) -> list[cst.BaseStatement]:
        """Writes each way as a function for `torch.cond`.

        Without `results`, they return for the function around them.
        """
        variables = self.choices.variables
        changes_in_place = any(m.findall(it, m.AugAssign()) for way in ways for it in way)
        if results == [] or changes_in_place or not variables.is_data(node.test):
            raise Unconvertible
        operands = [
            it for it in names if any(_reads_the_old_value(way, it, it in (results or ())) for way in ways)
        ]
        taken = {name_of(it) for it in m.findall(variables.function.node, m.Name())}
        if_true, if_false = free_name("if_true", taken), free_name("if_false", taken)
        parameters = cst.Parameters([cst.Param(cst.Name(it)) for it in operands])
        first, second = (cst.IndentedBlock(self._body(way, results)) for way in ways)
        arguments = [self.choices.condition(node.test, self.write), if_true, if_false]
        if operands:
            arguments.append(tuple_of(operands))
        target = "return" if results is None else f"{', '.join(results)} ="
        call = cst.parse_statement(f"{target} torch.cond({', '.join(arguments)})")
        gap = [cst.EmptyLine(indent=False)]
        return [
            cst.FunctionDef(cst.Name(if_true), parameters, first),
            cst.FunctionDef(cst.Name(if_false), parameters, second, leading_lines=gap),
            call.with_changes(leading_lines=gap),
        ]

    def _body(self, way: Block, results: list[str] | None) -> list[cst.BaseStatement]:
        if results is not None:
            way = [*way, cst.parse_statement(f"return {', '.join(results)}")]
        body: list[cst.BaseStatement] = []
        made: set[str] = set()  # The variables that hold a tensor of this way's own.
        for at, statement in enumerate(way):
            match statement:
                case cst.SimpleStatementLine([cst.Return(cst.BaseExpression() as value)]):
                    members = (self.write.applied(it) for it in _members_of(value))
                    new = (text_of(it) if text_of(it) in made else as_a_new_tensor(it) for it in members)
                    return [*body, cst.parse_statement(f"return {', '.join(new)}")]
                case cst.SimpleStatementLine([cst.Assign(value=value)]):
                    body.append(without_comments(self.write.applied(statement)))
                    names = {name for it in assignments_in(statement) for name in it.names}
                    is_new = isinstance(value, (cst.BinaryOperation, cst.Call))
                    made = made | names if is_new else made - names
                case cst.If():
                    body += self.exported(statement, way[at + 1 :])
                    if returns(body):
                        return body
                case cst.SimpleStatementLine([cst.Pass()]):
                    continue
                case _:
                    raise Unconvertible
        raise Unconvertible


def _members_of(value: cst.BaseExpression) -> list[cst.BaseExpression]:
    if m.matches(value, m.Tuple([m.Element(), m.AtLeastN(m.Element(), n=1)])):
        return [it.value for it in cst.ensure_type(value, cst.Tuple).elements]
    return [value]


def _in_a_choice(node: cst.BaseExpression) -> str:
    return as_operand(node) if isinstance(node, (cst.IfExp, cst.Lambda, cst.Tuple)) else text_of(node)


def _ways_of(node: cst.If, rest: Block) -> tuple[Block, Block]:
    """Where one way returns, what follows the `if` belongs to the other."""
    taken: Block = statements_in(node.body)
    other: Block = []
    if node.orelse:
        other = [node.orelse] if isinstance(node.orelse, cst.If) else statements_in(node.orelse.body)
    if not m.findall(node, m.Return()):
        return taken, other
    return taken if returns(taken) else [*taken, *rest], other if returns(other) else [*other, *rest]


def _reads_the_old_value(way: Block, name: str, is_returned: bool) -> bool:
    for statement in way:
        match statement:
            case cst.SimpleStatementLine([cst.Assign(value=value)]) if name not in names_in(value):
                if any(name in it.names for it in assignments_in(statement)):
                    return False
            case _ if name in names_in(statement):
                return True
    return is_returned
