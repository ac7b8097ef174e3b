"""Decide which methods depend on the CPU, and on which calls and cores to check them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from observatory.formats.xnnpack import XNNPACK
from observatory.lens import Pipeline, Session, counted
from observatory.pipeline import Sample
from observatory.pipeline.keeping import HALVES, GraphCopy, Op, ShippedMethod, in_order
from observatory.pipeline.running import COMMON, NEW, Built, build_program
from observatory.schema.arm import LOW_BIT
from observatory.schema.gaps import BFLOAT16, FLOAT16
from observatory.schema.programs import Method

TORCHAO = "torchao::"
"""This is how the names of torchao's kernels begin. They exist only for Arm."""

_MOST_CALLS = 4
"""Each call is emulated on every core, so only a few are checked."""
_MOST_LOW_BIT_LEVELS = 2**6
"""Wider integers go through the same kernels as 8-bit ones, whose sums are exact on every CPU."""


@dataclass
class MethodToCheck:
    """Holds one method of a program, with all that a worker needs to check it."""

    graph: GraphCopy
    calls: list[Sample]
    pipeline: Pipeline | None
    pte: bytes | None
    """This is None where the program has to be built again."""

    def built(self) -> Built:
        return build_program(self.pipeline) if self.pte is None else Built(bytes(self.pte))


def arithmetic_of(graph: GraphCopy, method: Method) -> list[str]:
    """Returns the kinds of arithmetic in a method that differ from one CPU to another."""
    if method.backends and XNNPACK not in method.backends:
        return []  # An accelerator does its work.
    found = {graph.precision, *(HALVES.get(weight.dtype) for weight in graph.weights.values())}
    if any(map(_is_low_bit, graph.ops)) or any(name.startswith(TORCHAO) for name in method.operators):
        found.add(LOW_BIT)
    return [kind for kind in (FLOAT16, BFLOAT16, LOW_BIT) if kind in found]


def _is_low_bit(op: Op) -> bool:
    if op.role != "dequantize" or op.backend != XNNPACK:
        return False
    least, most = op.arguments.get("quant_min"), op.arguments.get("quant_max")
    return least is not None and most is not None and most - least < _MOST_LOW_BIT_LEVELS


def usual_cores(arithmetic: list[str]) -> list[str]:
    """The new core has kernels of its own for integers and bfloat16. For float16 it has the common one's."""
    return [COMMON.name] if arithmetic == [FLOAT16] else [COMMON.name, NEW.name]


def calls_of(session: Session, shipped: ShippedMethod, method: str) -> tuple[list[Sample], str]:
    """Returns the inputs that are most like real ones, and what to call them. An export example is often noise."""
    runs = [replace(run, meant=None) for run in in_order([shipped]) if run.outputs is not None]
    if runs:
        # With state, a call can be repeated only after those before it.
        chosen = runs[:_MOST_CALLS] if shipped.has_state else [*runs[:-1][: _MOST_CALLS - 1], runs[-1]]
        # Outputs are kept only where they say what this machine computes.
        chosen = [
            run if session.record(run.inference).lens == "runtime" else replace(run, outputs=None)
            for run in chosen
        ]
        return chosen, counted(len(chosen), "recorded call")
    stages = shipped.edge.chain()
    batches = [it for stage in stages for it in stage.batches if shipped.edge.form.fits(it)][:_MOST_CALLS]
    if batches:
        return [Sample(it, method=method) for it in batches], counted(len(batches), "calibration batch")
    examples = [stage.example for stage in stages if stage.example is not None]
    return [Sample(it, method=method) for it in examples[-1:]], "the export example"
