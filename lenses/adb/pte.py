"""Read what a pushed `.pte` takes, gives and was compiled for. It need not have been lowered in this session."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from observatory.formats import pte
from observatory.lens import ObservatoryError
from observatory.schema.generation import context_of
from observatory.schema.programs import Value


@dataclass
class Signature:
    name: str
    inputs: list[Value]
    outputs: list[Value]


@dataclass
class PushedProgram:
    digest: str
    methods: list[Signature] = field(default_factory=list)
    socs: list[str] = field(default_factory=list)
    context: int | None = None


def read_pte(path: Path) -> PushedProgram:
    """Reads a program. Of a damaged file it gives only the digest, and the runner will say what is wrong."""
    try:
        program, _ = pte.read_pte(path)
    except (OSError, ObservatoryError):
        return PushedProgram(pte.digest_of(path))
    methods = [Signature(name, method.inputs, method.outputs) for name, method in program.methods.items()]
    return PushedProgram(pte.digest_of(path), methods, program.socs, context_of(program.constants))
