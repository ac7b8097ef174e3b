"""Set a run's errors against the program that it ran."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from observatory.analysis.programs import nodes_calling
from observatory.archive.records import Record
from observatory.formats.logs.reading import Reading
from observatory.schema.findings import Where
from observatory.schema.graph import Node
from observatory.schema.programs import Method, Program, Value
from observatory.schema.words import counted, listed, times

_KERNEL_CALL = re.compile(r"KernelCall failed at instruction \d+:(\d{1,9}) in operator ([\w:.]+?)\.?: 0x")
_DELEGATE_CALL = re.compile(r"CALL_DELEGATE execute failed at instruction (\d{1,9})")
_BACKEND = re.compile(r"Init failed for backend (\w+)|Backend (\w+) is not (?:registered|available)")
_INPUT = re.compile(
    r"(?:Error setting|Error resizing tensor at|Error copying tensor data at) input (\d{1,9})"
)
_METHOD = re.compile(r"(?:Loading|Execution) of method (\w+) failed")
_DTYPES = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "Bool": "bool",
}
"""The keys are the runtime's names for the dtypes."""


class Placement(NamedTuple):
    where: Where = Where()
    detail: str = ""
    conflict: str = ""
    """This says how the log shows that it is of another program."""


def place(reading: Reading, program: Record | None) -> Placement:
    text = "\n".join(line.text for line in reading.errors)
    figures = reading.causes[0].figures if reading.causes else {}
    call = _KERNEL_CALL.search(text)
    if program is None:
        if call:
            return Placement(Where(op=call[2]), f"It failed in instruction {call[1]}, `{call[2]}`.")
        return Placement(Where(op=figures.get("kernel")))
    methods = program.read(Program).methods
    named = _METHOD.search(text)
    ran = {name: it for name, it in methods.items() if not named or name == named[1]}
    if "method" in figures and figures["method"] not in methods:
        return Placement(detail=f"Its methods are {listed(methods, 12)}.")
    if not ran:
        return Placement(conflict=f"it has no method `{named[1] if named else ''}`")
    if call:
        return _instruction(program, ran, int(call[1]), call[2])
    if delegate := _DELEGATE_CALL.search(text):
        return _instruction(program, ran, int(delegate[1]), None)
    if kernel := figures.get("kernel"):
        return _kernel(program, kernel)
    if backend := _BACKEND.search(text):
        return _backend(program, backend[1] or backend[2])
    if reading.causes and reading.causes[0].known.about_inputs:
        index = figures.get("input") or next(iter(_INPUT.findall(text)), None)
        return _inputs(program, ran, int(index) if index else None, figures)
    return Placement()


def _calls(program: Record, methods: dict[str, Method]) -> Iterator[tuple[str, Node]]:
    for method, graph in program.graphs.items():
        if method not in methods:
            continue
        for node in graph:
            # In a program, a node's handle is the number of its instruction.
            if node.role not in ("input", "weight", "output", "getitem") and (
                node.parent < 0 or graph[node.parent].role != "delegate"
            ):
                yield method, node


def _instruction(program: Record, methods: dict[str, Method], number: int, kernel: str | None) -> Placement:
    op = (kernel or "").replace("::", ".")
    for method, node in _calls(program, methods):
        if node.handle == number and (
            node.op in (op, f"{op}.default") if kernel else node.role == "delegate"
        ):
            graph = program.graphs[method]
            given = [graph[index] for index in node.inputs if graph[index].shape]
            takes = "; ".join(f"{it.dtype}[{', '.join(map(str, it.sizes))}]" for it in given[:6])
            what = f"`{kernel}`" if kernel else f"a call to `{node.label}`"
            detail = f"Instruction {number} of `{method}` is {what}" + (f", on {takes}." if takes else ".")
            return Placement(node.where, detail)
    return Placement(
        conflict=f"its instruction {number} is not {f'`{kernel}`' if kernel else 'a call to a delegate'}"
    )


def _kernel(program: Record, kernel: str) -> Placement:
    if nodes := list(nodes_calling(program, kernel)):
        detail = f"The program calls it {times(len(nodes))}, first in instruction {nodes[0].handle}."
        return Placement(nodes[0].where, detail)
    return Placement(conflict=f"it does not call `{kernel}`")


def _backend(program: Record, backend: str) -> Placement:
    graphs = program.graphs.values()
    if nodes := [
        node for graph in graphs for node in graph if node.role == "delegate" and node.label == backend
    ]:
        return Placement(nodes[0].where, f"The program has {counted(len(nodes), 'call')} to `{backend}`.")
    return Placement(conflict=f"it does not use `{backend}`")


def _inputs(
    program: Record, methods: dict[str, Method], index: int | None, figures: dict[str, str]
) -> Placement:
    taking = {name: it for name, it in methods.items() if it.inputs and len(it.inputs) > (index or 0)}
    fitting = [name for name, it in taking.items() if index is None or _agrees(it.inputs[index], figures)]
    if index is not None and not fitting:
        given = next((str(it.inputs[index]) for it in taking.values()), None)
        conflict = f"its input {index} is {given}, which is not what the log shows"
        return Placement(conflict=conflict if given else f"it has no input {index}")
    if "most" in figures and not _has_a_dynamic_shape(program, methods):
        return Placement(conflict="the log is of a dynamic shape, and all its shapes are fixed")
    if "count" in figures and all(str(len(it.inputs)) != figures["count"] for it in methods.values()):
        return Placement(conflict=f"none of its methods takes {counted(int(figures['count'][:9]), 'input')}")
    if not fitting:
        return Placement()
    name = "forward" if "forward" in fitting else fitting[0]
    inputs = taking[name].inputs
    node = (
        program.graphs[name].find(inputs[index].name)
        if index is not None and name in program.graphs
        else None
    )
    more = "; …" if len(inputs) > 12 else ""
    detail = f"`{name}` takes {'; '.join(map(str, inputs[:12]))}{more}."
    return Placement(Where(node=node.id) if node else Where(), detail)


def _has_a_dynamic_shape(program: Record, methods: dict[str, Method]) -> bool:
    """A shape inside the program may depend on the data, where those of its inputs are fixed."""
    inside = (node.shape for graph in program.graphs.values() for node in graph)
    return any(it.dynamic for method in methods.values() for it in method.inputs) or any(
        re.search(r"[^\d,;()]", shape) for shape in inside
    )


def _agrees(value: Value, figures: dict[str, str]) -> bool:
    """Says whether an input has the dtype and the shape that the runtime said it has."""
    sizes = list(map(str, value.shape or ()))
    if figures.get("wanted") in _DTYPES and value.shape is not None:
        return value.dtype == _DTYPES[figures["wanted"]]
    if "most" in figures:
        return bool(value.dynamic) and figures["most"] == str(math.prod(value.shape or ()))
    if "expected" in figures:
        return re.findall(r"\d+", figures["expected"]) == sizes
    if "dim" in figures:
        return (figures["dim"], figures["size"]) in ((str(dim), size) for dim, size in enumerate(sizes))
    return figures.get("rank", str(len(sizes))) == str(len(sizes))
