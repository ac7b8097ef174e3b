"""Describe an exception as data, with the graph node that was being handled when it was raised."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from observatory.recording.excerpts import line_without_sentences
from observatory.recording.nodes import where_of
from observatory.recording.sites import display_name, is_users
from observatory.schema.failures import Failure, Raised, Site
from observatory.schema.findings import Where

_LONGEST_CHAIN = 10
_LONGEST_MESSAGE = 20_000
_FRAMES_AT_EACH_END = 40
_NAMES_FOR_THE_NODE_AT_HAND = ("node", "n")


def failure_of(error: BaseException) -> Failure:
    chain = list(causes(error))
    try:
        node = next((node for link in reversed(chain) if (node := _node_at_hand(link)) is not None), None)
        where = Where() if node is None else where_of(node)
    except Exception:  # A pass that failed may have left its graph in any state.
        where = Where()
    return Failure([raised(link) for link in chain], where)


def status_of(error: BaseException | None) -> str:
    if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
        return "ok"
    return "failed" if isinstance(error, (Exception, SystemExit)) else "interrupted"


def causes(error: BaseException) -> Iterator[BaseException]:
    link: BaseException | None = error
    for _ in range(_LONGEST_CHAIN):
        if link is None:
            return
        yield link
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)


def raised(error: BaseException, own_frames: bool = False) -> Raised:
    frames = [
        Site(display_name(file), line or 0, frame.f_code.co_name, _code_at(frame, line or 0))
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (file := frame.f_code.co_filename)
        and (own_frames or not str(frame.f_globals.get("__name__")).startswith("observatory."))
    ]
    del frames[_FRAMES_AT_EACH_END:-_FRAMES_AT_EACH_END]
    try:
        message = str(error)[:_LONGEST_MESSAGE]
    except Exception:
        message = "(its message could not be printed)"
    return Raised(type(error).__name__, message, frames)


def _code_at(frame: FrameType, line: int) -> str:
    code = linecache.getline(frame.f_code.co_filename, line).strip()
    return line_without_sentences(code) if is_users(frame) else code


def _node_at_hand(error: BaseException) -> Any:
    """Verifiers, passes, partitioners and visitors all loop over nodes, so the stack still holds the culprit."""
    node_type = getattr(sys.modules.get("torch.fx"), "Node", ())
    scopes = [frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__)][::-1]
    named = (scope.get(name) for scope in scopes for name in _NAMES_FOR_THE_NODE_AT_HAND)
    others = (value for scope in scopes[:2] for value in scope.values())
    for candidates in (named, others):
        for value in candidates:
            # A loop that ran to its end leaves the output node behind, which is to blame for nothing.
            if isinstance(value, node_type) and getattr(value, "op", "").startswith("call_"):
                return value
    return _namesake(scopes)


def _namesake(scopes: list[dict[str, Any]]) -> Any:
    """A converter such as Core ML's loops over nodes of its own, which keep the names of the program's."""
    program_type = getattr(sys.modules.get("torch.export"), "ExportedProgram", ())
    programs = (value for scope in scopes for value in scope.values() if isinstance(value, program_type))
    program: Any = next(programs, None)
    nodes = {node.name: node for node in program.graph.nodes if node.op == "call_function"} if program else {}
    names = (getattr(scope.get("node"), "__dict__", {}).get("name") for scope in scopes)
    return next((nodes[name] for name in names if isinstance(name, str) and name in nodes), None)
