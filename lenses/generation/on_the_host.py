"""Hand each call of a decoder through `execute` to the loop that it belongs to."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from observatory.lens import (
    Step,
)
from observatory.lens_internals import users_values
from observatory.schema.generation import LOOP, Generation
from observatory.schema.handovers import Run
from observatory.schema.inference import LOAD

from .checks import GenerationCheck
from .decoders import Decoder, decoders_in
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
        self._loops: dict[tuple[int, str], Loop] = {}
        self._calls: dict[Step, Loop] = {}
        self._tokenizer: Any = None

    def on_begin(self, step: Step) -> None:
        if not self._decoders or (run := step.live.call) is None or step.parent:
            return
        decoder = self._decoders.get(run.loaded, {}).get(run.method)
        if decoder and (fed := decoder.fed(run.inputs)):
            loop = self._calls[step] = self._loop_for(run)
            is_first = loop.last is None
            step.parent = loop.call_began(run, decoder, *fed)
            if is_first and fed[1]:
                ends = (it.last for key, it in self._loops.items() if key[0] == run.loaded and it is not loop)
                step.parent.data.prefilled_by = next(
                    (it.decoder.method for it in ends if it and it.end == fed[1]), ""
                )

    def on_record(self, step: Step) -> None:
        if loop := self._calls.pop(step, None):
            loop.call_finished(step, step.live.call.outputs)
        elif step.kind == LOAD and step.live.given is not None:
            decoders, _ = decoders_in(step.live.given, self._store.record_of(step.data.get("program")))
            if decoders:
                self._decoders[step.id] = decoders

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
