"""Write a cut as the text of a module and its example. Trials run the same text that `repro.py` gets."""

from __future__ import annotations

import keyword
import textwrap
from typing import TYPE_CHECKING, Any

from observatory.pipeline.editing import NoSourceForm, literal, tuple_of

from .statements import GETITEM, Body, Name, Statement

if TYPE_CHECKING:
    from .cuts import Cut


def function_text(signature: str, lines: list[str]) -> str:
    return f"def {signature}:\n" + textwrap.indent("\n".join(lines), "    ")


def model_text(cut: Cut) -> str:
    """Writes `Repro` and `example()` or, with earlier calls, a class for each method, `models()` and `calls()`."""
    bodies: list[str] = []
    has_several = len(cut.methods) > 1
    names = {it: f"Repro{it.title().replace('_', '')}" if has_several else "Repro" for it in cut.methods}
    classes = [_class(names[method], cut, call, bodies) for method, call in cut.methods.items()]
    if not cut.earlier:
        return "\n\n\n".join((*bodies, *classes, function_text("example()", [f"return {_inputs(cut, cut)}"])))
    made = ", ".join(f"{method!r}: {name}().eval()" for method, name in names.items())
    sharing = [
        "buffers = {}",
        "for module in modules.values():",
        "    for name, buffer in list(module.named_buffers()):",
        "        setattr(module, name, buffers.setdefault(name, buffer))",
    ]
    models = [f"modules = {{{made}}}", *(sharing if has_several else ()), "return modules"]
    calls = ["return [", *(f"    ({call.method!r}, {_inputs(cut, call)})," for call in cut.calls), "]"]
    return "\n\n\n".join(
        (*bodies, *classes, function_text("models()", models), function_text("calls()", calls))
    )


def _tensor(cut: Cut, call: Cut, name: str) -> str:
    given = call.given[name]
    return f'TENSORS["{cut.key_of(call, name)}"].clone()' if given.real else given.random_source()


def _inputs(cut: Cut, call: Cut) -> str:
    return tuple_of(_tensor(cut, call, name) for name, given in call.given.items() if given.role == "input")


def _class(name: str, cut: Cut, call: Cut, bodies: list[str]) -> str:
    inputs = [each for each, given in call.given.items() if given.role == "input"]
    weights = [each for each in call.given if each not in inputs]
    registered = [
        f"self.{each} = torch.nn.Parameter({_tensor(cut, call, each)}, requires_grad=False)"
        if call.given[each].role == "parameter"
        else f'self.register_buffer("{each}", {_tensor(cut, call, each)})'
        for each in weights
    ]
    lines = _statements(call.ops, tuple(map(Name, call.results)), set(weights), bodies)
    methods = [function_text("__init__(self)", ["super().__init__()", *registered])] if weights else []
    methods.append(function_text(f"forward({', '.join(['self', *map(_variable, inputs)])})", lines))
    return f"class {name}(torch.nn.Module):\n" + textwrap.indent("\n\n".join(methods), "    ")


def _statements(ops: list[Statement], result: Any, weights: set[str], bodies: list[str]) -> list[str]:
    def written(value: Any) -> str:
        if isinstance(value, Name):
            return f"self.{value.name}" if value.name in weights else _variable(value.name)
        if isinstance(value, Body):
            lines = _statements(value.statements, value.result, set(), bodies)
            bodies.append(
                function_text(f"body_{len(bodies)}({', '.join(map(_variable, value.inputs))})", lines)
            )
            return f"body_{len(bodies) - 1}"
        if (text := literal(value, written)) is None:
            raise NoSourceForm(f"an operator's argument is a `{type(value).__name__}`")
        return text

    def call(op: Statement) -> str:
        arguments = [
            *map(written, op.args),
            *(f"{name}={written(value)}" for name, value in op.kwargs.items()),
        ]
        if op.function == GETITEM:
            return f"{arguments[0]}[{arguments[1]}]"
        if op.function.endswith(".wrap_with_set_grad_enabled"):
            return f"{arguments[1]}({', '.join(arguments[2:])})"
        return f"{op.function}({', '.join(arguments)})"

    return [*(f"{_variable(op.name)} = {call(op)}" for op in ops), f"return {written(result)}"]


def _variable(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) or name in ("self", "torch") else name
