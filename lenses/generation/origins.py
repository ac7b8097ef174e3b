"""Find by experiment where a departure comes from, and which buffers are read before they are written."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from observatory.pipeline import Sample
from observatory.pipeline.judging import compare, gap_between
from observatory.pipeline.keeping import GraphCopy, ModelCopy, RunningModel, Stage
from observatory.pipeline.running import Instance, first_to_differ, in_pytorch, module_outputs
from observatory.schema.gaps import HARMLESS_DB, QUARTER_DB, rank, sqnr_of
from observatory.schema.generation import Departure
from observatory.schema.ladder import CONVERTED

from .positions import DecoderCall

if TYPE_CHECKING:
    from .reference import Replay

_LEFT_IN_MEMORY = 3
"""This stands for uninitialised memory. It is finite, so a masked entry does no harm, and it is a valid index."""
_CALLS_TRIED = 2
"""Two calls cover a prefill and a decode step, and each halving of the buffers repeats them."""
_MOST_NAMED = 4
"""A finding names only a few buffers, and each further one costs more runs."""


def logits_in_pytorch(
    starts: Mapping[str, Callable[[], Instance]], shared: frozenset[str], samples: Sequence[Sample]
) -> Iterator[tuple[DecoderCall, Tensor]]:
    """Yields each call of a decoder among the samples, with the logits of its last token."""
    for sample, (_, outputs) in zip(samples, in_pytorch(starts, shared, samples), strict=True):
        if isinstance(call := sample.label, DecoderCall):
            yield call, call.last_logits(outputs)


class _ObservedCall:
    """Runs one form of the model through the last sample, and keeps that call's module outputs and buffers."""

    def __init__(
        self, starts: Mapping[str, Callable[[], Instance]], shared: frozenset[str], samples: Sequence[Sample]
    ) -> None:
        method = samples[-1].method
        model = starts[method]()
        results = in_pytorch({**starts, method: lambda: model}, shared, samples)
        self.earlier = [_copied(model.buffers())]
        for _ in samples[:-1]:
            next(results)
        self.earlier.insert(0, _copied(model.buffers()))
        with contextlib.ExitStack() as stack:
            self.modules = (
                stack.enter_context(module_outputs(model)) if isinstance(model, RunningModel) else {}
            )
            self.outputs = next(results)[1]
        self.buffers = model.buffers()

    def rows_by_position(self, name: str) -> Tensor | None:
        """Returns a cache with a row for each position. The positions' axis is the one that was only partly written."""
        new = self.buffers[name]
        if not new.is_floating_point() or new.dim() < 2:
            return None
        for old in (it[name] for it in self.earlier):
            shares = [
                float((old != new).movedim(at, 0).flatten(1).any(1).float().mean()) for at in range(new.dim())
            ]
            if 0 < min(shares) < 1:
                return new.movedim(shares.index(min(shares)), 0).flatten(1)
        return None


def _copied(buffers: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: it.clone() for name, it in buffers.items()}


def find_origin(replay: Replay, at: int, departure: Departure) -> None:
    """Runs the float model as the calls were meant, beside the lowered one as they were made."""
    call = replay.calls[at]
    lowered = {name: _last_form(it.edge).start for name, it in replay.methods.items()}
    wanted = _ObservedCall(replay.float_models, replay.shared, replay.samples(at + 1))
    got = _ObservedCall(lowered, replay.shared, replay.samples(at + 1, as_meant=False))
    gap = gap_between(call.last_logits(wanted.outputs), call.last_logits(got.outputs))
    departure.in_pytorch = rank(gap.sqnr) < rank(replay.data.steps[departure.step].sqnr) + QUARTER_DB
    if not departure.in_pytorch:
        return
    bound = max(rank(gap.sqnr), 0) + QUARTER_DB
    encoder = _wrong_encoder(replay, at, bound)
    departure.layer, departure.layer_sqnr = (
        encoder or first_to_differ(wanted.modules, got.modules) or ("", None)
    )
    for name in (name for name in wanted.buffers if name in got.buffers):
        ours, theirs = wanted.rows_by_position(name), got.rows_by_position(name)
        if ours is None or theirs is None or ours.shape != theirs.shape:
            continue
        signals, noises = (rows.double().square().sum(1).tolist() for rows in (ours, ours - theirs))
        for entry, sqnr in enumerate(map(sqnr_of, signals, noises)):
            if sqnr < bound:
                departure.cache, departure.entry, departure.entry_sqnr = name, entry, sqnr
                return


def _wrong_encoder(replay: Replay, at: int, bound: float) -> tuple[str, float] | None:
    """Returns the first method that gave the decoder embeddings which are that far off, and their SQNR."""
    for call in replay.calls[: at + 1]:
        if call.encoded and call.inputs:
            gap = gap_between(replay.embeddings_in_float(call.encoded), call.inputs[call.decoder.tokens])
            if rank(gap.sqnr) < bound:
                return call.encoded.method, gap.sqnr
    return None


def _last_form(edge: Stage) -> GraphCopy | ModelCopy:
    """Prefers a module to a graph where both compute the same, since a module's layers can be told apart."""
    is_pt2e = any(it.rung == CONVERTED and isinstance(it.form, GraphCopy) for it in edge.chain())
    return edge.exported.form if is_pt2e or not edge.models else edge.models[-1]


def read_before_written(replay: Replay, unstored: Sequence[str]) -> list[str]:
    """Returns the buffers of which the logits show what they held before the first call."""
    samples = replay.samples(_CALLS_TRIED)

    def outputs(dirty: Sequence[str]) -> list[list[Tensor]]:
        def start(method: str) -> Instance:
            instance = replay.lowered(method).start()
            buffers = instance.buffers()
            instance.set_buffers(
                {it: torch.full_like(buffers[it], _LEFT_IN_MEMORY) for it in dirty if it in buffers}
            )
            return instance

        starts = {name: functools.partial(start, name) for name in replay.methods}
        return [[logits] for _, logits in logits_in_pytorch(starts, replay.shared, samples)]

    clean = outputs(())

    def those_that_matter(names: Sequence[str]) -> list[str]:
        with contextlib.suppress(IndexError, RuntimeError):  # As an index it is out of range.
            if rank(compare(clean, outputs(names))[0].sqnr) >= HARMLESS_DB + QUARTER_DB:
                return []
        if len(names) == 1:
            return list(names)
        found = those_that_matter(names[: len(names) // 2])
        return found if len(found) >= _MOST_NAMED else found + those_that_matter(names[len(names) // 2 :])

    return those_that_matter(unstored) if unstored else []
