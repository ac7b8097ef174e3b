"""Define what the files lens stores."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from observatory.schema.inference import Inference
from observatory.schema.programs import Program, Value

DATA_FILE = "data file"
VALUES = "values"
LOG = "log"
"""This is the kind of a log in which no run was found. A run is an `inference`."""


@dataclass
class DelegateInFile:
    method: str
    backend: str
    size: int
    options: dict[str, Any]
    node: str = ""


@dataclass
class ProgramFile(Program):
    """This is a `program` record that was read from a `.pte`. `digest` is empty for a large file."""

    delegates: list[DelegateInFile] = field(default_factory=list)
    constants: dict[str, Any] = field(default_factory=dict)
    """This gives the result of each method that only returns numbers, such as an LLM's `get_max_seq_len`."""
    external_tensors: dict[str, Value] = field(default_factory=dict)
    """These are the tensors that the program expects in a `.ptd`."""
    delegates_keys: list[str] = field(default_factory=list)
    """These name what its delegates expect there. Each is a hash of the weight itself."""
    socs: list[str] = field(default_factory=list)
    hexagons: list[int] = field(default_factory=list)

    @property
    def external_keys(self) -> set[str]:
        return {*self.external_tensors, *self.delegates_keys}


@dataclass
class Entry:
    size: int
    tensor: Value | None = None
    """It is None for a delegate's own blob."""


@dataclass
class DataFile:
    """This describes a `.ptd`, the file that holds weights outside the `.pte`."""

    size: int
    entries: dict[str, Entry]


@dataclass
class LoggedRun(Inference):
    """This is a run as a log shows it. Its known lines are the record's log."""

    soc: str = ""
    hexagon: int | None = None
    lines_not_stored: int = 0
    """This counts the lines of the whole file that are not known to be a run's, and so may be private."""
    is_shortened: bool = False
    """This says whether the file had more lines or runs of ExecuTorch's than are stored."""


@dataclass
class IntermediateValue:
    instruction: int
    name: str
    """This is the name that a delegate gave the value."""
    value: Value
    statistics: dict[str, float] = field(default_factory=dict)


@dataclass
class Intermediates:
    """These are the values of an ETDump's last run."""

    values: list[IntermediateValue]
    has_buffer: bool = False
