"""Why a partitioner left a node out, where it does not say so itself."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Iterator
from typing import Any

from observatory.lens import isolated

DROPPED = "QNN supports it, but its partition was dropped"
ON_REQUEST = "it is skipped on request"
NO_REASON = "the partitioner gave no reason"

_MOST_ASKED = 100
_SECONDS = 20
_MARK = "observatory asks about "
_NATIVE_ERROR = re.compile(r"\[ERROR\] (?:\[Qnn ExecuTorch\]: )?(?:Qnn\w+ <E> )?\s*(.+)")
_QNN_SAYS = {"Skipped": ON_REQUEST, "Forced Fallback": ON_REQUEST, "False": "QNN's validator refused it"}


def unsaid(partitioner: Any, node: Any) -> str:
    configs = getattr(partitioner, "target_partitioner_configs", None)
    name = str(getattr(node.target, "__name__", "")).partition(".")[2]
    if isinstance(configs, dict) and name not in configs:
        return f"{type(partitioner).__name__} does not handle this operator"
    return NO_REASON


def from_qnn(support: Any, refused: list[Any]) -> dict[str, str]:
    """QNN's reasons go to a quiet logger and to native stderr, so the worker asks again and reads both."""
    if not refused:
        return {}
    alike = {_kind(node): node for node in reversed(refused)}
    outcome = isolated(lambda: _ask_again(support, list(alike.values())[-_MOST_ASKED:]), _SECONDS)
    sections = dict(section.partition("\n")[::2] for section in outcome.log.split(_MARK)[1:])
    answers = {}
    for name, said in outcome.results:
        native = [
            line for line in _NATIVE_ERROR.findall(sections.get(name, "")) if "GraphHtpSettings" not in line
        ]
        answers[name] = ": ".join(
            (_QNN_SAYS.get(said, said) or "QNN does not support this operator", *native[:1])
        )
    return {node.name: answers.get(alike[_kind(node)].name, "QNN refused it") for node in refused}


def _kind(node: Any) -> tuple[str, ...]:
    """Nodes with the same operator, constants and input types get the same answer."""
    return (str(node.target), *(str(getattr(value, "meta", {}).get("val", value)) for value in node.args))


def _ask_again(support: Any, nodes: list[Any]) -> Iterator[tuple[str, str]]:
    said: list[str] = []
    handler = logging.Handler()
    handler.emit = lambda record: said.append(record.getMessage())  # type: ignore[method-assign]
    logging.disable(logging.NOTSET)
    logger = logging.getLogger(type(support).__module__)
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    for node in nodes:
        said.clear()
        print(f"{_MARK}{node.name}", file=sys.stderr)
        support.is_node_supported(None, node)
        yield node.name, said[-1].rpartition("| ")[2] if said else ""
