"""Explain why a load or an inference failed, from the error code, the native log and the recorded program."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from observatory.formats import linking
from observatory.formats.error_codes import EXECUTORCH_ERRORS
from observatory.formats.logs import explanation
from observatory.formats.logs.explanation import Explanation
from observatory.formats.logs.placing import place
from observatory.formats.logs.reading import read
from observatory.formats.logs.runs import lines_of
from observatory.lens import (
    Finding,
    FindingFacts,
    Graph,
    Node,
    Record,
    Session,
    Where,
    counted,
    listed,
    size,
    structure,
)
from observatory.lens_internals import nodes_calling
from observatory.schema.inference import INFERENCE, LOAD, MISSING_KERNEL, Inference
from observatory.schema.programs import Program, Value
from observatory.schema.words import times

from .data_files import WRONG_DATA

_CODE = re.compile(r"0x:?([0-9a-fA-F]{1,2})\b")
_MISSING_BACKEND = re.compile(r"Backend (\w+) is not registered")
_CAUSES = ("capture.dynamic", "calling.", "generation.", "accuracy.assumption", WRONG_DATA)
_CAUSES_AT_LOAD = ("quantization.shared-layer", "quantization.uncalibrated")
"""These faults leave a graph that a delegate accepts at lowering and refuses to build."""
_LAYOUT = re.compile(r"layout|dim.order|contiguous", re.IGNORECASE)


def explain(session: Session, record: Record) -> list[Finding]:
    program = session.record(record.data["program"]) if record.data.get("program") else None
    found = [*_missing_kernels(record, program), *_missing_backends(record), *_missing_method(record)]
    found = found or list(missing_data(session, record))
    if not found and record.kind == INFERENCE:
        found += _wrong_inputs(record, program)
    return found or [_from_the_log(record, program)]


def _missing_kernels(record: Record, program: Record | None) -> Iterator[Finding]:
    for kernel in dict.fromkeys(record.data.get("missing_kernels") or MISSING_KERNEL.findall(record.log)):
        nodes = list(nodes_calling(program, kernel)) if program else []
        unchecked = program and any(
            it.data.get("verified") is False for it in program.lineage() if it.kind == "lowering"
        )
        detail = f"The program calls it {times(len(nodes))}, outside any delegate." if nodes else ""
        if nodes and nodes[0].code:
            detail += f" It comes from `{nodes[0].code}`."
        if unchecked:
            detail += (
                " `_check_ir_validity=False` let it through the check that would have stopped the lowering."
            )
        yield Finding(
            "runtime.missing-kernel",
            "error",
            "edge" if program else "device",
            f"The runtime has no kernel for `{kernel}`",
            detail.strip(),
            linking.advice_in_python([kernel])
            or "Rewrite that operation in core ATen operators, give it to a delegate, or link a kernel for it.",
            record.id,
            nodes[0].where if nodes else replace(record.where(), op=kernel),
            facts=FindingFacts(operators=(kernel,)),
        )


def _missing_backends(record: Record) -> Iterator[Finding]:
    for backend in dict.fromkeys(record.data.get("missing_backends") or _MISSING_BACKEND.findall(record.log)):
        yield Finding(
            "runtime.missing-backend",
            "error",
            "device",
            f"The runtime does not have the backend `{backend}`",
            "Part of the program was delegated to it at lowering, and this build of the runtime does not link it.",
            "Run it with a runtime that has the backend, or lower without that partitioner to test on the host.",
            record.id,
            record.where(),
        )


def _missing_method(record: Record) -> Iterator[Finding]:
    methods, wanted = record.data.get("methods"), record.data.get("method")
    if methods is not None and wanted not in methods:
        title = f"The program has no method `{wanted}`"
        yield Finding(
            "runtime.missing-method",
            "error",
            "device",
            title,
            "",
            f"Load one of {listed(methods, 12)}.",
            record.id,
            record.where(),
        )


def _wrong_inputs(record: Record, program: Record | None) -> Iterator[Finding]:
    run = record.read(Inference)
    method = program.read(Program).methods.get(run.method) if program else None
    expected = method.inputs if method else structure(list[Value], record.data.get("expected"))
    if expected is None:
        return
    about_layout = bool(method and _LAYOUT.search(f"{record.error} {record.log}"))
    faults = [
        _fault(index, given, wanted, about_layout)
        for index, (given, wanted) in enumerate(zip(run.inputs, expected, strict=False))
    ]
    if len(run.inputs) != len(expected):
        title = f"`{run.method}` takes {counted(len(expected), 'input')} and was given {len(run.inputs)}"
        faults = [(title, "Pass one flat list, with keyword and nested inputs in the order of the export.")]
    for title, fix in filter(None, faults):
        detail = f"The program takes {'; '.join(map(str, expected))}, and was given {'; '.join(map(str, run.inputs))}."
        yield Finding(
            "runtime.wrong-input",
            "error",
            "device",
            title,
            detail,
            fix,
            record.id,
            record.where(),
            _CAUSES,
        )


def _fault(index: int, given: Value, wanted: Value, about_layout: bool) -> tuple[str, str] | None:
    """Returns what is wrong with one input, and the fix. Newer runtimes reorder a dense tensor by themselves."""
    name = f"Input {index}" + (f" (`{wanted.name}`)" if wanted.name else "")
    if wanted.shape is None or given.shape is None:
        if wanted.shape is None and given.shape is None:
            return None
        return f"{name} is {given}, not {wanted}", "Pass what the export example had there."
    if wanted.dtype and given.dtype != wanted.dtype:
        return (
            f"{name} is {given.dtype}, and the program takes {wanted.dtype}",
            f"Convert it with `.to(torch.{wanted.dtype})`.",
        )
    if len(given.shape) != len(wanted.shape):
        title = (
            f"{name} has {counted(len(given.shape), 'dimension')}, and the program takes {len(wanted.shape)}"
        )
        return title, "Reshape it like the export example; a missing batch dimension is the usual cause."
    for dim, (length, bound) in enumerate(zip(given.shape, wanted.shape, strict=True)):
        if dim in wanted.dynamic and length > bound:
            return (
                f"{name} has size {length} in dimension {dim}, above its bound of {bound}",
                "Export with a larger `max` for that `Dim`, or split the input.",
            )
        if dim not in wanted.dynamic and length != bound:
            title = f"{name} has size {length} in dimension {dim}, where the program takes only {bound}"
            return title, "Pad or resize the input, or export that dimension as dynamic."
    if given.dim_order != wanted.dim_order and (about_layout or given.dim_order == []):
        form = "" if wanted.dim_order is None else "memory_format=torch.channels_last"
        return f"{name} has another memory layout than the program takes", f"Pass `x.contiguous({form})`."
    return None


def missing_data(session: Session, record: Record) -> Iterator[Finding]:
    """`record` is a failed load, or a call during which the process died. XNNPACK crashes without its weights."""
    is_suspect = record.data.get("program") and (record.kind == LOAD or record.status == "interrupted")
    files = session.record(record.data["program"]).read(Program).external if is_suspect else {}
    loads = [
        it
        for it in session.find(LOAD)
        if files and it.id <= record.id and it.sources == record.sources and "with_data" in it.data
    ]
    if files and loads and not loads[-1].data["with_data"]:
        yield Finding(
            "runtime.missing-data",
            "error",
            "device",
            f"The program's weights are in {listed(files)}, which the runtime was not given",
            f"External constants move {size(sum(files.values()))} out of the `.pte`.",
            "Write the file with `write_tensor_data_to_file`, and pass it to `load_program` as `data_path`.",
            record.id,
            loads[-1].where(),
        )


def _with_a_line(placed: Where, called: Where) -> Where:
    """An input of the program is in no line of the model, so it takes the line of the call."""
    if placed == Where():
        return called
    return placed if placed.line or placed.module else replace(placed, file=called.file, line=called.line)


def _from_the_log(record: Record, program: Record | None) -> Finding:
    """The native log has the cause, and the exception only its consequence."""
    code = _CODE.search(record.error.cause.message) if record.error else None
    meaning = EXECUTORCH_ERRORS.get(int(code[1], 16)) if code else None
    reading = read(lines_of(record.log))
    placed = place(reading, program)
    if reading.causes or (reading.errors and not (meaning and record.kind == LOAD and meaning.has_a_cure)):
        why = explanation.explain(reading)
    else:
        why = Explanation(
            meaning.words if meaning else str(record.error),
            "",
            meaning.fix if meaning and meaning.has_a_cure else "",
        )
    nodes = ((graph, graph.find(placed.where.node)) for graph in (program.graphs.values() if program else ()))
    operands = next((_operands(graph, node) for graph, node in nodes if node), "")
    is_a_delegates_load = record.kind == LOAD and "Init failed for backend" in f"{record.error} {record.log}"
    if record.kind == LOAD:
        operands = ""  # Nothing has been passed yet.
    what = "An inference" if record.kind == INFERENCE else "Loading the program"
    coded = (
        f"Error 0x{code[1]} is {meaning.name}." if code and meaning and meaning.name not in why.detail else ""
    )
    return Finding(
        "runtime.failed",
        "error",
        "device",
        f"{what} failed{f' in `{placed.where.op}`' if placed.where.op else ''}: {why.words}",
        " ".join(filter(None, (why.detail, operands, coded))),
        why.fix
        or (
            "Change what the call passes, or size the buffer or table for it and export again."
            if operands
            else "`observatory reduce` finds the operator behind it."
        ),
        record.id,
        _with_a_line(placed.where, record.where()),
        (*_CAUSES, *_CAUSES_AT_LOAD) if is_a_delegates_load else _CAUSES,
        log_line=why.line,
    )


def _operands(graph: Graph, node: Node) -> str:
    """Names each operand by the buffer, weight or input that it is, or that it was computed from alone."""

    def named(operand: Node) -> str:
        source = operand
        while source.role == "op" and len(inputs := _sources(graph, source)) == 1:
            source = inputs[0]
        kind = {"weight": "the buffer or weight", "input": "the input"}.get(source.role)
        origin = f" from {kind} `{source.label}`" if kind else ""
        return f"{operand.dtype}[{operand.shape}]{origin}"

    operands = [named(each) for each in _sources(graph, node) if each.shape]
    return f"Its operands are {'; '.join(operands)}." if operands else ""


def _sources(graph: Graph, node: Node) -> list[Node]:
    return [graph[at] for at in node.inputs if graph[at].op != "alloc"]
