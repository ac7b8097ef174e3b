"""Put a mistake in what the script does with a program's outputs into words."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Finding, Record, Session, counted, listed
from observatory.schema.calling import KEPT_OUTPUTS, OUTPUT_USE, OutputUse
from observatory.schema.programs import PROGRAM, Program

SHIFTED = "calling.output-shifted"
MISNAMED = "calling.output-order"
STALE = "calling.input-not-updated"
RELOADED = "calling.state-reset"
OVERWRITTEN = "calling.output-overwritten"


def output_findings(session: Session) -> Iterator[Finding]:
    uses = {(it.sources[0], it.data["method"]): it for it in session.find(OUTPUT_USE)}
    for record in uses.values():
        use = record.read(OutputUse)
        if use.inference:
            yield _mistake(use, record, session.record(use.inference))
    for record in session.find(KEPT_OUTPUTS):
        yield Finding(
            OVERWRITTEN,
            "warning",
            "device",
            f"The script keeps outputs of `{record.data['method']}` that the next call overwrites",
            "With `clone_outputs=False` an output is an alias of the method's own memory, which every call reuses. "
            "So all the results that were kept now have the values of the last.",
            "Leave `clone_outputs` at its default, or clone each output before the next call.",
            record.id,
            session.record(record.sources[0]).where(),
        )
    for program in session.find(PROGRAM, status="ok", last=1):
        for name, method in program.read(Program).methods.items():
            seen = uses.get((program.id, name))
            is_settled = seen and (seen.data["inference"] or seen.data["taken"] is not None)
            if method.written_names and not is_settled:
                yield Finding(
                    "calling.extra-outputs",
                    "note",
                    "edge",
                    f"`{name}` returns the new value of {listed(method.written_names)} before its own outputs",
                    "The model changes that input in place. What the caller does with the outputs was not seen.",
                    f"The model's first output is output {len(method.written_names)} of the program.",
                    program.id,
                    program.where(),
                )


def _mistake(use: OutputUse, record: Record, call: Record) -> Finding:
    extra, written = len(use.written), listed(use.written)
    if use.shifted:
        code = SHIFTED
        title = (
            f"The script takes output {use.shifted[0]}, which is the new value of an input and not the result"
        )
        detail = (
            f"The model modifies {written} in place, so `{use.method}` has {counted(extra, 'extra output')} before "
            f"the model's own. The model's output {use.shifted[0]} is the program's output {use.shifted[0] + extra}."
        )
        if use.gap:
            detail += f" What the script takes is not the result: {use.gap}."
        fix = (
            f"Add {extra} to the index, or count from the end as in `[-1]`. Or leave the input as it is in the "
            "model: write `x = x - y` for `x -= y`, or clone it first."
        )
    elif use.misnamed:
        code, (name, index) = MISNAMED, next(iter(use.misnamed.items()))
        title = f"`{name}` is given output {index}, and the model's `{name}` is output {use.keys.index(name) + extra}"
        detail = (
            f"The model returns {listed(use.keys, 8)}, and the program returns a flat list in that order."
        )
        fix = "Take the outputs in the model's order."
    elif use.reloads:
        code = RELOADED
        title = f"The program is loaded again for each call, so `{use.method}` never keeps its state"
        detail = (
            f"The model carries {listed(use.state, 3)} from one call to the next, and each of {use.reloads} loads was "
            f"called only once. So the result is not that of a call which follows the one before: {use.gap}."
        )
        fix = "Load the program and the method once, and make all the calls of one stream on that method."
    else:
        code = STALE
        title = f"The program does not write `{use.stale}` back, and the script passes its old value again"
        detail = (
            f"In PyTorch the model modifies `{use.stale}` in place. The program changes its own copy, and returns "
            f"that as output {use.written.index(use.stale)}. So the result is not that of a call with the "
            f"new value: {use.gap}."
        )
        fix = (
            "Pass that output to the next call. Or keep the state in a buffer, or give `to_executorch` a "
            "`MemoryPlanningPass(alloc_graph_input=False)`, with which the program writes to the caller's tensor."
        )
    return Finding(code, "warning", "device", title, detail, fix, record.id, call.where())
