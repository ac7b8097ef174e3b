"""Where in a failed call, and where in the model, an exception began."""

from __future__ import annotations

import re

from observatory.archive.records import Record
from observatory.schema.failures import Failure
from observatory.schema.findings import Where

_NAMED_OP = re.compile(r"\b(?=(\w+)(?:\.|::)(\w+))")


def innermost(record: Record) -> Record:
    """Follows the exception down. A failure that ExecuTorch caught on the way is another one."""
    message = record.error and record.error.cause.message
    same = [child for child in record.children if child.error and child.error.cause.message == message]
    return innermost(same[-1]) if same else record


def place_of(record: Record, error: Failure) -> tuple[Where, str]:
    """The node on the stack or, failing that, one whose operator the message names; and its line of code."""
    nodes = [
        node for each in (record, *record.ancestors()) for graph in each.before.values() for node in graph
    ]
    where = error.where
    if where.op is None:
        named = tuple(f"{space}.{name}." for space, name in _NAMED_OP.findall(error.cause.message))
        where = next((node.where for node in nodes if node.op.startswith(named)), record.where())
    source = f"{where.file}:{where.line}"
    return where, next((node.code for node in nodes if node.source == source), "")
