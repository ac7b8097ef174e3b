"""Define what a hazard rule is made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from observatory.lens import Graph, Node


@dataclass(frozen=True)
class Candidate:
    """Describes one operator of a lowered program."""

    node: Node
    graph: Graph
    method: str
    backend: str
    """This is a name such as `QnnBackend`, and is empty on the CPU."""
    options: dict[str, Any]
    """These are its delegate's compile options, as the delegation lens lists them."""


@dataclass(frozen=True)
class Rule:
    name: str
    """Its findings have the code `hazards.NAME`."""
    title: str
    matches: Callable[[Candidate], bool | str | None]
    """Anything true is a match. Text is shown as the reason."""
    conditions: str = ""
    evidence: str = ""
    source: str = ""
    workaround: str = ""
    error_codes: Sequence[int] = ()
    """A device run that fails with one of these is traced to the match."""
    advice: Callable[[Candidate], str] | None = None
    """This gives what to add to the workaround for one match, such as code."""
