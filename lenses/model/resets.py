"""Find a stream in the middle of which the script reset its model, while the loaded program kept its state.

No hook sees the reset. It shows in the state that the model is left with, which is that of the later calls alone.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from observatory.lens import Session, confined
from observatory.pipeline import Sample
from observatory.pipeline.judging import unexplained
from observatory.pipeline.keeping import ModelCopy, ShippedMethod, same
from observatory.schema.model import RESET, LeftOut

_FEWEST_CALLS = 2
"""One call in common is no stream: a script may well try both the model and the program on its example."""
_CPU_SECONDS = 1.0
"""A healthy run may pay this, and it is enough to try each place in a stream of a small model."""
_LONGEST_WAIT_SECONDS = 15
"""This wall time ends a worker that hangs, and so uses no CPU."""


def missed_reset(session: Session, shipped: ShippedMethod, exported: ModelCopy, live: Any) -> LeftOut | None:
    instance = shipped.runs[-1].instance if shipped.runs else None
    calls = [it for it in shipped.runs if it.instance == instance and it.outputs is not None]
    if len(calls) <= _FEWEST_CALLS or instance in shipped.broken or shipped.shared:
        return None
    buffers = {name: it.detach() for name, it in live.named_buffers() if name in exported.weights}
    if any(it.device.type != "cpu" for it in buffers.values()):
        return None
    state = {name: it for name, it in buffers.items() if not same(exported.weights[name], it)}
    if not state:
        return None
    for first, gap in confined(lambda: _restart(exported, calls, state), _LONGEST_WAIT_SECONDS).results:
        where = session.record(calls[first].inference).where()
        return LeftOut(exported.class_name, RESET, list(state), where, gap=gap)
    return None


def _restart(model: ModelCopy, calls: Sequence[Sample], state: dict[str, Any]) -> Iterator[tuple[int, str]]:
    """Yields the call from which a new model arrives at `state`, and how far the outputs are from the stream's."""
    torch.set_grad_enabled(False)
    deadline = time.process_time() + _CPU_SECONDS

    def replay(first: int) -> Iterator[tuple[list[Any], bool]]:
        running = model.start()
        for call in (it for it in calls[first:] if time.process_time() < deadline):
            outputs, buffers = running(call.inputs), running.buffers()
            yield outputs, all(same(buffers[name], it) for name, it in state.items())

    stream = list(replay(0))
    if any(has_arrived for _, has_arrived in stream):
        return
    for first in reversed(range(1, len(stream) - _FEWEST_CALLS + 1)):
        later = list(replay(first))
        if len(later) < len(calls) - first:
            return
        if later[-1][1]:
            if gap := unexplained(later[0][0], stream[first][0]):
                yield first, gap.clause
            return
