"""Report what a program has lost, or costs without need."""

from __future__ import annotations

import math
from collections.abc import Iterator

from observatory.lens import Edit, Finding, Pipeline, Record, Session, Snippet, Where, fenced, listed, size
from observatory.lens_internals import came_from_export_llm
from observatory.pipeline.editing import extend
from observatory.schema.export import EXPORT
from observatory.schema.inference import INFERENCE, Inference
from observatory.schema.programs import Buffer, Program

STATE_LOST = "program.initial-state-lost"

_IMPORT_THE_PASS = "from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass"
_NOTEWORTHY_MEMORY = 100e6
"""An app on a phone can spare less than this without harm."""
_FAR_BELOW_THE_BOUND = 16
"""A bound should leave room, so the inputs that were run must be far smaller: four times on each side of an image."""
_CALLS_READ = 200
"""Findings are read after every cell, so a long loop is not read whole."""


def lost_buffers(record: Record) -> list[Buffer]:
    methods = record.read(Program).methods.values()
    return list(
        {it.name: it for method in methods for it in method.buffers if it.read and not it.stored}.values()
    )


def initializing(pipeline: Pipeline, buffers: list[Buffer]) -> Edit:
    from executorch.exir import ExecutorchBackendConfig

    return extend(pipeline.last, [("config", ExecutorchBackendConfig)], "passes", _initializing_pass(buffers))


def _initializing_pass(buffers: list[Buffer]) -> Snippet:
    # The pass matches parts of placeholder names, and the last part of a buffer's name is always one.
    patterns = ", ".join(
        f'"{name}"' for name in dict.fromkeys(it.name.rpartition(".")[2].lower() for it in buffers)
    )
    return Snippet(f"InitializedMutableBufferPass([{patterns}])", (_IMPORT_THE_PASS,))


def _fix(buffers: list[Buffer]) -> str:
    lines = (
        "from executorch.exir import ExecutorchBackendConfig",
        _IMPORT_THE_PASS,
        f"config = ExecutorchBackendConfig(passes=[{_initializing_pass(buffers).text}])",
    )
    return "Pass this config to `to_executorch`:\n" + fenced("\n".join(lines), "python")


def memory_for_bounds(session: Session, record: Record) -> Iterator[Finding]:
    """Only calls can show that a bound is far above what is used."""
    program = record.read(Program)
    for name, method in program.methods.items():
        planned = sum(method.arenas)
        if planned < max(_NOTEWORTHY_MEMORY, program.size):
            continue
        runs = (it.read(Inference) for it in session.find(INFERENCE, status="ok", last=_CALLS_READ))
        calls = [run.inputs for run in runs if (run.program, run.method) == (record.id, name)]
        for at, bound in enumerate(method.inputs if calls else ()):
            used = max((inputs[at] for inputs in calls), key=lambda it: math.prod(it.shape or ()))
            if bound.dynamic and math.prod(bound.shape or ()) >= _FAR_BELOW_THE_BOUND * math.prod(
                used.shape or ()
            ):
                yield Finding(
                    "program.memory-for-bounds",
                    "warning",
                    "export",
                    f"`{name}` reserves {size(planned)} of memory, for sizes far above those that it is given",
                    f"Memory is planned for the upper bound of each dynamic dimension. `{bound.name}` may be "
                    f"{bound}, and the largest that was run is {used}.",
                    "Lower `max` in each `Dim` to the largest size that you will really use.",
                    record.id,
                    next((it.where() for it in record.lineage() if it.kind == EXPORT), record.where()),
                )
                break


def lost_state(record: Record) -> Iterator[Finding]:
    lost = lost_buffers(record)
    if filled := [buffer for buffer in lost if not (buffer.all_zero or _is_a_cache_scale(record, buffer))]:
        yield Finding(
            STATE_LOST,
            "warning",
            "edge",
            f"The initial value of {listed((it.name for it in filled), 3)} is not in the .pte",
            "For a buffer that the model changes, ExecuTorch stores only shape and dtype. The first call reads "
            "whatever is in memory, where your model reads the values that you set.",
            _fix(filled),
            record.id,
            _where(record, filled[0]),
        )
    if zeros := [buffer for buffer in lost if buffer.all_zero]:
        start = "starts" if len(zeros) == 1 else "start"
        yield Finding(
            "program.zeros-not-stored",
            "note",
            "edge",
            f"{listed((it.name for it in zeros), 3)} {start} as zeros only if the runner clears its memory",
            "That is harmless for a cache whose entries are written before they count.",
            _fix(zeros),
            record.id,
            _where(record, zeros[0]),
        )


def _is_a_cache_scale(record: Record, buffer: Buffer) -> bool:
    """`export_llm`'s quantized cache starts them as ones, and writes each with its entry."""
    return buffer.name.endswith(("_cache_scales", "_cache_zero_points")) and came_from_export_llm(record)


def _where(record: Record, buffer: Buffer) -> Where:
    node = next(filter(None, (graph.find(buffer.placeholder) for graph in record.graphs.values())), None)
    place = node.where if node else Where()
    module = buffer.name.rpartition(".")[0] or None
    return Where(module, node=buffer.placeholder, file=place.file, line=place.line)
