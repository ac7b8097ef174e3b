"""Experiments in the worker: where a departure comes from, and which buffers are read before they are written."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from observatory.pipeline import Sample
from observatory.pipeline.judging import compare
from observatory.pipeline.keeping import GraphCopy, ModelCopy, RunningModel, Stage
from observatory.pipeline.running import Instance, first_to_differ, in_pytorch, module_outputs
from observatory.schema.gaps import HARMLESS_DB, rank
from observatory.schema.generation import Departure
from observatory.schema.ladder import CONVERTED

from .positions import Fed

if TYPE_CHECKING:
    from .reference import Replay

_QUARTER_DB = 6.0
_LEFT_IN_MEMORY = 3
"""Finite, so that a masked entry does no harm, and small enough to be an index."""
_CALLS_TRIED = 2
_MOST_NAMED = 4


def logits_in_pytorch(
    starts: Mapping[str, Callable[[], Instance]], shared: frozenset[str], samples: Sequence[Sample]
) -> Iterator[tuple[Fed, Tensor]]:
    """For each call of a decoder among the samples, the logits of its last token."""
    for sample, (_, outputs) in zip(samples, in_pytorch(starts, shared, samples), strict=True):
        if isinstance(call := sample.label, Fed):
            yield call, call.decoder.row(outputs, call.rows)


class _Side:
    """One form of the model, run up to and through one call."""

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

    def entries(self, name: str) -> Tensor | None:
        """A cache with a row for each position, whatever its layout. That is the axis of which a part was written."""
        new = self.buffers[name]
        for old in (it[name] for it in self.earlier) if new.is_floating_point() and new.dim() > 1 else ():
            shares = [
                float((old != new).movedim(at, 0).flatten(1).any(1).float().mean()) for at in range(new.dim())
            ]
            if 0 < min(shares) < 1:
                return new.movedim(shares.index(min(shares)), 0).flatten(1)
        return None


def _copied(buffers: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: it.clone() for name, it in buffers.items()}


def trace(replay: Replay, at: int, departure: Departure) -> None:
    """Runs the float model as the calls were meant, beside the lowered one as they were made."""
    call, edges = replay.calls[at], {name: it.edge for name, it in replay.methods.items()}
    firsts = {name: edge.chain()[0].form.start for name, edge in edges.items()}
    lasts = {name: _last_form(edge).start for name, edge in edges.items()}
    wanted = _Side(firsts, replay.shared, replay.samples(at + 1))
    got = _Side(lasts, replay.shared, replay.samples(at + 1, as_meant=False))
    [gap] = compare(
        [[call.decoder.row(wanted.outputs, call.rows)]], [[call.decoder.row(got.outputs, call.rows)]]
    )
    departure.in_pytorch = rank(gap.sqnr) < rank(replay.data.steps[departure.step].sqnr) + _QUARTER_DB
    if not departure.in_pytorch:
        return
    encoder = _wrong_encoder(replay, at, max(rank(gap.sqnr), 0) + _QUARTER_DB)
    departure.layer, departure.layer_sqnr = (
        encoder or first_to_differ(wanted.modules, got.modules) or ("", None)
    )
    for name in (name for name in wanted.buffers if name in got.buffers):
        ours, theirs = wanted.entries(name), got.entries(name)
        if ours is None or theirs is None or ours.shape != theirs.shape:
            continue
        sqnrs = 10 * (ours.double().square().sum(1) / (ours - theirs).double().square().sum(1)).log10()
        if poor := (sqnrs < max(rank(gap.sqnr), 0) + _QUARTER_DB).nonzero().flatten().tolist():
            departure.cache, departure.entry, departure.entry_sqnr = name, poor[0], float(sqnrs[poor[0]])
            return


def _wrong_encoder(replay: Replay, at: int, bound: float) -> tuple[str, float] | None:
    """The first method that gave the decoder embeddings which are that far off, and their SQNR."""
    for call in replay.calls[: at + 1]:
        if call.encoded and call.inputs:
            [gap] = compare(
                [[replay.embeddings_in_float(call.encoded)]], [[call.inputs[call.decoder.tokens]]]
            )
            if rank(gap.sqnr) < bound:
                return call.encoded.method, gap.sqnr
    return None


def _last_form(edge: Stage) -> GraphCopy | ModelCopy:
    """A module where there is one that computes the same, since its layers can be told apart."""
    is_pt2e = any(it.rung == CONVERTED and isinstance(it.form, GraphCopy) for it in edge.chain())
    return edge.exported.form if is_pt2e or not edge.models else edge.models[-1]


def read_before_written(replay: Replay, unstored: Sequence[str]) -> list[str]:
    """The buffers of which the logits show what they held before the first call."""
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

    def matter(names: Sequence[str]) -> list[str]:
        with contextlib.suppress(IndexError, RuntimeError):  # As an index it is out of range.
            if rank(compare(clean, outputs(names))[0].sqnr) >= HARMLESS_DB + _QUARTER_DB:
                return []
        if len(names) == 1:
            return list(names)
        found = matter(names[: len(names) // 2])
        return found if len(found) >= _MOST_NAMED else found + matter(names[len(names) // 2 :])

    return matter(unstored) if unstored else []
