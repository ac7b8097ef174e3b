"""In the worker, feed the float model the same tokens, and compare each step."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from observatory.pipeline import Sample
from observatory.pipeline.judging import gap_between
from observatory.pipeline.keeping import GraphCopy, ShippedMethod
from observatory.pipeline.running import Instance, in_float, outputs_in_float
from observatory.schema.generation import Agreement, Choice, Departure, Generation, Text

from .origins import find_origin, logits_in_pytorch
from .positions import DecoderCall
from .tokenizers import Tokenizer

_CHOICES = 5
"""So many of the likeliest tokens are stored for each step, which is enough to show a near tie."""
_NEAR_TIE = math.log(2)
"""In a tie, the reference gives the program's choice at least half the probability of its own first."""


@dataclass
class Replay:
    """Holds the calls of one generation, and makes samples of them for each form of the model."""

    data: Generation
    calls: Sequence[DecoderCall]
    prompt: int
    """This is the call that predicts the first new token."""
    methods: Mapping[str, ShippedMethod]
    others: Sequence[Sample] = ()
    """These are the calls of other methods, such as an encoder, that write to buffers which the decoder reads."""
    _encoders: dict[str, Instance] = field(default_factory=dict)

    def samples(self, count: int | None = None, as_meant: bool = True) -> list[Sample]:
        """Returns the first `count` calls, in floats, and the other methods' calls among them."""
        own = []
        for call in self.calls[:count]:
            distance = call.meant - call.position if as_meant and self.data.misplaced else 0
            inputs = call.decoder.moved(call.inputs or [], distance)
            if call.encoded and as_meant:
                inputs[call.decoder.tokens] = self.embeddings_in_float(call.encoded)
            sample = Sample(inputs, inference=call.record or 0, method=call.decoder.method, label=call)
            own.append(in_float(self.lowered(call.decoder.method), sample))
        others = [replace(it, fresh=False) for it in self.others if it.inference < own[-1].inference]
        return sorted([*others, *own], key=lambda it: it.inference)

    def embeddings_in_float(self, call: Sample) -> Tensor:
        if call.outputs is None:
            if call.method not in self._encoders:
                self._encoders[call.method] = self.float_models[call.method]()
            call.outputs = self._encoders[call.method](call.inputs)
        embeddings: Tensor = call.outputs[0]
        return embeddings

    def lowered(self, method: str) -> GraphCopy:
        form = self.methods[method].edge.exported.form
        assert isinstance(form, GraphCopy)
        return form

    @property
    def float_models(self) -> dict[str, Callable[[], Instance]]:
        """Maps each method to a function that makes a new instance of its float model."""
        return {name: it.edge.chain()[0].form.start for name, it in self.methods.items()}

    @property
    def shared(self) -> frozenset[str]:
        return frozenset().union(*(it.shared for it in self.methods.values()))

    def logits_of(self, call: DecoderCall) -> Tensor:
        graph = self.lowered(call.decoder.method)
        outputs = [call.logits if at == call.decoder.logits else None for at in range(-len(graph.outputs), 0)]
        return outputs_in_float(graph, outputs)[call.decoder.logits].double()


def compare_steps(replay: Replay, tokenizer: Tokenizer, text: Text) -> Iterator[None]:
    """Fills in `replay.data` and `text`, and yields whenever they have grown."""
    data, calls = replay.data, [it for it in replay.calls if it.logits is not None]
    if replay.prompt >= len(calls):
        return
    edge = replay.methods[calls[-1].decoder.method].edge.form
    data.precision = edge.runtime_precision if isinstance(edge, GraphCopy) else edge.precision
    found = logits_in_pytorch(replay.float_models, replay.shared, replay.samples(len(calls)))
    for call, logits in itertools.islice(found, replay.prompt, None):
        wanted, got = logits.double(), replay.logits_of(call)
        data.steps.append(_agreement(call, wanted, got, call.meant if data.misplaced else call.position))
        for names, logits in ((text.reference, wanted), (text.program, got)):
            names.append([tokenizer.piece(token) for token in _best(logits)])
        yield
    if (step := next((at for at, it in enumerate(data.steps) if it.departs), None)) is not None:
        data.departure = Departure(step)
        yield
        find_origin(replay, replay.prompt + step, data.departure)
        yield


def _best(logits: Tensor) -> list[int]:
    """Returns the likeliest tokens. Of equal ones the first comes first, as with `argmax`."""
    return list(logits.nan_to_num(-math.inf).argsort(descending=True, stable=True)[:_CHOICES].tolist())


def _agreement(call: DecoderCall, wanted: Tensor, got: Tensor, position: int) -> Agreement:
    reference, program = wanted.log_softmax(0), got.log_softmax(0)

    def choices(side: Tensor) -> list[Choice]:
        return [Choice(int((wanted > wanted[it]).sum()) + 1, float(side[it].exp())) for it in _best(side)]

    kl = float(torch.where(reference.isfinite(), reference.exp() * (reference - program), 0).sum())
    sqnr = gap_between(wanted, got).sqnr
    step = Agreement(position + len(call.ids), sqnr, kl, choices(reference), choices(program))
    step.tie = (
        1 < step.program[0].rank <= _CHOICES and float(wanted.max() - wanted[_best(got)[0]]) < _NEAR_TIE
    )
    step.record = call.record
    return step
