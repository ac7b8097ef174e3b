"""Hand each call of a decoder through `execute` to the loop that it belongs to."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from observatory.lens import Step
from observatory.lens_internals import users_values
from observatory.schema.generation import LOOP, Generation
from observatory.schema.handovers import Run
from observatory.schema.inference import LOAD

from .checks import GenerationCheck
from .decoders import Decoder, decoders_in, positions_in, span_of
from .loops import EndedGeneration, Loop
from .store import GenerationStore
from .tokenizers import is_tokenizer

_CACHES_FOLLOWED = 8
"""A script may load a program for each prompt, and every followed cache holds copies of inputs."""


class Loops:
    """Knows the decoders of each loaded program, and the loop that drives each cache."""

    def __init__(self, store: GenerationStore) -> None:
        self._store = store
        self._decoders: dict[int, dict[str, Decoder]] = {}
        """The key is the record of a program's load."""
        self._positions: dict[int, dict[str, int]] = {}
        """This has the methods with a position that are no decoders, as they take embeddings or give no logits."""
        self._ends: dict[int, dict[str, int]] = {}
        """This says at which position each of those would go on."""
        self._loops: dict[tuple[int, str], Loop] = {}
        self._calls: dict[Step, Loop] = {}
        self._tokenizer: Any = None

    def on_begin(self, step: Step) -> None:
        if not (self._decoders or self._positions) or (run := step.live.call) is None or step.parent:
            return
        decoder = self._decoders.get(run.loaded, {}).get(run.method)
        if decoder and (fed := decoder.fed(run.inputs)):
            loop = self._calls[step] = self._loop_for(run)
            is_first = loop.last is None
            step.parent = loop.call_began(run, decoder, *fed)
            if decoder.is_batch(run.inputs):
                step.parent.data.unchecked = "only the first sequence of its batch was followed"
            if is_first and fed[1]:
                ends = (it.last for key, it in self._loops.items() if key[0] == run.loaded and it is not loop)
                step.parent.data.prefilled_by = next(
                    (it.decoder.method for it in ends if it and it.end == fed[1]), ""
                )
        elif (at := self._positions.get(run.loaded, {}).get(run.method)) is not None:
            self._follow_position(run, at)

    def _follow_position(self, run: Run, at: int) -> None:
        """Without ids and logits, a position that strays cannot be told from one that rightly goes back."""
        if (span := span_of(run.inputs, at)) is None:
            return
        (position, count), ends = span, self._ends.setdefault(run.loaded, {})
        restarts = position == 0 and (count > 1 or ends.get(run.method) != 1)
        if ends and not restarts and position not in ends.values():
            data = Generation(LOOP, run.program, run.method)
            data.unchecked = (
                f"`{run.method}` was given position {position}, which does not go on from the call before. "
                "That is judged only for a decoder that takes ids and gives logits"
            )
            self._store.new_step(data).finish()
            del self._positions[run.loaded]
        ends[run.method] = position + count

    def on_record(self, step: Step) -> None:
        if loop := self._calls.pop(step, None):
            loop.call_finished(step, step.live.call.outputs)
        elif step.kind == LOAD and step.live.given is not None:
            made = self._store.record_of(step.data.get("program"))
            decoders, _ = decoders_in(step.live.given, made)
            if decoders:
                self._decoders[step.id] = decoders
            elif positions := positions_in(made):
                self._positions[step.id] = positions

    def close(self) -> None:
        for loop in list(self._loops.values()):
            loop.close()

    def _loop_for(self, run: Run) -> Loop:
        """Methods go on from one another, unless each is known to have a cache of its own."""
        if loop := self._loops.get((run.loaded, run.method)):
            return loop
        method = self._store.methods_of(run.program).get(run.method)
        key = run.loaded, run.method if method and method.has_state and not method.shared else ""
        new = Loop(self._loop_began, self._loop_ended, self._store.config.steps)
        loop = self._loops[run.loaded, run.method] = self._loops.setdefault(key, new)
        for old in list(self._loops)[: -2 * _CACHES_FOLLOWED]:
            self._loops.pop(old).close()
        return loop

    def _loop_began(self, run: Run, decoder: Decoder) -> Step:
        data = Generation(
            LOOP, run.program, run.method, self._store.lens.session.record(run.loaded).data.get("label", "")
        )
        data.context, data.bound, data.vocabulary = decoder.context, decoder.bound, decoder.vocabulary
        self._tokenizer = self._store.config.tokenizer or next(
            filter(is_tokenizer, users_values()), self._tokenizer
        )
        step = self._store.new_step(data)
        step.status = "ok"  # Between calls nothing is running, should the process die there.
        step.begin()
        return step

    def _loop_ended(self, ended: EndedGeneration) -> None:
        methods = self._store.methods_of(ended.step.data.program)
        decoders = self._decoders[ended.loaded]
        others = [
            call
            for name, method in methods.items()
            if method.shared and name not in decoders
            for call in method.runs
            if call.instance == ended.loaded and call.outputs is not None
        ]
        check = GenerationCheck(ended.step.data, methods, self._tokenizer, self._store.config.steps)
        self._store.queue_check(
            ended.step, replace(check, calls=ended.calls, prompt=ended.prompt, others=others)
        )
