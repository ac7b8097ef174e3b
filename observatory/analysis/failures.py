"""Find where in a failed call, and where in the model, an exception began."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import cast

from observatory.analysis.log_levels import level_of
from observatory.analysis.readable import ReadableSession
from observatory.archive.records import Record
from observatory.schema.failures import Failure
from observatory.schema.findings import Where
from observatory.schema.graph import Graph, Node

_LINES_READ = 2000
"""Each line is parsed to find its level, so only the end of a long log is read."""
_SIZE_FROM_DATA = re.compile(r"\bu\d+\b")
_NAMED_OP = re.compile(r"\b(?=(\w+)(?:\.|::)(\w+))")


def innermost(record: Record) -> Record:
    """Follows the exception down. A failure that ExecuTorch caught on the way is another one."""
    message = record.error and record.error.cause.message
    same = [child for child in record.children if child.error and child.error.cause.message == message]
    return innermost(same[-1]) if same else record


def place_of(record: Record, error: Failure) -> tuple[Where, str]:
    """Returns the node on the stack or, failing that, one that the message names; and its line of code."""
    graphs = [graph for each in (record, *record.ancestors()) for graph in each.before.values()]
    nodes = [node for graph in graphs for node in graph]
    where = error.where
    if where.op is None:
        named = tuple(f"{space}.{name}." for space, name in _NAMED_OP.findall(error.cause.message))
        words = set(re.findall(r"\w+_\w+", error.cause.message))
        by_name = (node for node in nodes if node.role == "op" and node.name in words)
        by_op = (node for node in nodes if node.op.startswith(named))
        first = min(by_name, key=lambda node: error.cause.message.index(node.name), default=None)
        first = first or _user_of_a_name(graphs, error.cause.message) or next(by_op, None)
        where = first.where if first else record.where()
    source = f"{where.file}:{where.line}"
    return where, next((node.code for node in nodes if node.source == source), "")


def _user_of_a_name(graphs: list[Graph], message: str) -> Node | None:
    """Returns the first operator that reads a weight or a constant, or makes a size, which the message names."""
    # A plain word such as `weight` names no particular tensor.
    names = set(re.findall(r"\w+(?:[._]\w+)+", message))
    sizes = set(_SIZE_FROM_DATA.findall(message))
    for graph in graphs:
        for node in (it for it in graph if it.role in ("op", "quantize", "dequantize") and it.source):
            operands = (graph[at] for at in node.inputs if graph[at].role in ("weight", "input"))
            if any(names & {it.name, it.label} for it in operands):
                return node
            if sizes & set(_SIZE_FROM_DATA.findall(node.shape)):
                return node
    return None


def error_line(record: Record) -> str:
    """Returns the line of a failed record's log that its finding gives as the cause, or else its first error."""
    if record.status != "failed" or not (log := record.log):
        return ""
    findings = cast("ReadableSession", record._session)._findings()
    if line := next((it.log_line for it in findings if it.record == record.id and it.log_line), None):
        return line
    return next(errors_in(log), "")


def errors_in(log: str) -> Iterator[str]:
    return (line.strip() for line in log.splitlines()[-_LINES_READ:] if level_of(line) == "E")


def cause_of(record: Record) -> str:
    """Returns why it failed, in a line, or nothing. Around native code, an exception says only that something did."""
    return error_line(record) or str(record.error or "")
