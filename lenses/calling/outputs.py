"""Check whether what the script gets from a program is what it would get from the model."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch

from observatory.lens import Record, confined
from observatory.pipeline import Sample
from observatory.pipeline.judging import unexplained
from observatory.pipeline.keeping import GraphCopy, ShippedMethod, outputs_of
from observatory.schema.calling import OutputUse
from observatory.schema.programs import Method, Program

from .order import is_equal
from .taken import Taken, outputs_taken

_REPLAY_SECONDS = 20
"""The replay is only a few calls, and the user's cell waits for it."""
_FEWEST_RELOADS = 3
"""Two loads may be two separate tests."""


def output_use(program: Record, shipped: ShippedMethod, keys: list[str]) -> OutputUse | None:
    """Describes how the script uses the outputs, or returns None. The model returns its outputs under `keys`."""
    name = shipped.edge.method
    method = program.read(Program).methods[name]
    runs = [run for run in shipped.runs if run.outputs is not None]
    if not runs:
        return None
    use = OutputUse(name, method.written_names, len(runs[0].outputs or ()))
    first_runs = {run.site.place if run.site else None: run for run in reversed(runs)}
    by_call = [
        (run, outputs_taken(place.frames, use.count) if place and not place.library else None)
        for place, run in first_runs.items()
    ]
    known = [(run, taken) for run, taken in by_call if taken is not None]
    if len(known) == len(by_call):
        use.taken = sorted({index for _, taken in known for index in taken})
    for run, taken in known:
        if _is_shifted(use, run, taken) and not _feeds_back(method, runs):
            use.shifted, use.inference = sorted(taken), run.inference
            outputs, first = run.outputs or [], min(taken)
            gap = unexplained(outputs[first + len(use.written)], outputs[first])
            use.gap = gap.clause if gap else ""
        elif swapped := _misnamed(taken, [*[""] * len(use.written), *keys]):
            use.misnamed, use.keys, use.inference = swapped, keys, run.inference
    if not use.inference:
        _look_for_a_stale_input(use, method, shipped, runs)
    if not use.inference:
        _look_for_reloads(use, shipped, runs)
    return use if use.written or use.inference else None


def _is_shifted(use: OutputUse, run: Sample, taken: Taken) -> bool:
    """Says whether it counts the outputs as the model gives them, and so gets other values than the model's."""
    extra, outputs = len(use.written), run.outputs or []
    if not taken or min(taken) >= extra or max(taken) >= use.count - extra:
        return False
    own = [(outputs[at], outputs[at + extra]) for at in taken if torch.is_tensor(outputs[at + extra])]
    return not all(is_equal(got, meant) for got, meant in own)


def _written(method: Method) -> list[tuple[int, int]]:
    """Returns, for each input that the method changes, the index of the output with its new value, and its own."""
    names = [value.name for value in method.inputs]
    return [(at, names.index(name)) for at, name in enumerate(method.written_names) if name in names]


def _feeds_back(method: Method, runs: list[Sample]) -> bool:
    """A script that passes the new value to the next call knows what it is taking."""
    return any(
        is_equal((run.outputs or [])[output], following.inputs[position])
        for run, following in itertools.pairwise(runs)
        for output, position in _written(method)
    )


def _misnamed(taken: Taken, keys: list[str]) -> dict[str, int]:
    """Returns the variables that have the name of one output and the value of another, each with its index."""
    return {
        name: index
        for index, name in taken.items()
        if name and name in keys and index < len(keys) and keys[index] != name
    }


def _look_for_a_stale_input(
    use: OutputUse, method: Method, shipped: ShippedMethod, runs: list[Sample]
) -> None:
    """Looks for state that stays as it was while the other inputs move on. A loop that times one call has none."""
    for run, following in itertools.pairwise(runs):
        if all(map(is_equal, run.inputs, following.inputs)):
            continue
        for output, position in _written(method):
            new = (run.outputs or [])[output]
            old = run.inputs[position]
            if is_equal(old, following.inputs[position]) and not is_equal(new, old):
                carried = [new if at == position else it for at, it in enumerate(following.inputs)]
                if gap := _difference(shipped, [Sample(carried)], [Sample(following.inputs)]):
                    use.stale, use.gap, use.inference = method.written_names[output], gap, following.inference
                return


def _look_for_reloads(use: OutputUse, shipped: ShippedMethod, runs: list[Sample]) -> None:
    """Looks for a stream whose every call meets a newly loaded program, and would get another result without that."""
    graph = shipped.edge.exported.form
    if shipped.shared or not isinstance(graph, GraphCopy) or not graph.state:
        return
    if not _FEWEST_RELOADS <= len(runs) == len({run.instance for run in runs}):
        return
    first, second = runs[:2]
    if all(map(is_equal, first.inputs, second.inputs)) or first.site != second.site:
        return
    if gap := _difference(shipped, [Sample(first.inputs), Sample(second.inputs)], [Sample(second.inputs)]):
        use.reloads, use.gap, use.inference = len(runs), gap, second.inference
        use.state = [name for name, index in graph.indexes.items() if index in graph.state]


def _difference(shipped: ShippedMethod, meant: list[Sample], made: list[Sample]) -> str:
    """Words the gap between the last results of two series of calls. It is empty where the old state is never read."""

    def replay() -> Iterator[str]:
        torch.set_grad_enabled(False)
        graph = shipped.edge.exported.form
        gap = unexplained(outputs_of(graph, meant)[-1], outputs_of(graph, made)[-1])
        yield gap.clause if gap else ""

    return next(iter(confined(replay, _REPLAY_SECONDS).results), "")
