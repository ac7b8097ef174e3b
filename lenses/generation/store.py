"""Keep the records of generations, their texts, and the comparisons that are put off until the cell ends."""

from __future__ import annotations

import collections
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from observatory.lens import (
    Lens,
    Record,
    Step,
    counted,
)
from observatory.pipeline.keeping import shipped_methods
from observatory.pipeline.running import run_search
from observatory.schema.generation import GENERATION, PHASE, Generation, Text
from observatory.schema.programs import Program

from .checks import GenerationCheck
from .loops import summary_of
from .runners import NativeRunner

if TYPE_CHECKING:
    from observatory.pipeline.keeping import ShippedMethod

_TEXTS_KEPT = 100
"""Texts stay in memory for the views, and a script may generate without end."""


class GenerationStore:
    """Makes the records of generations, and holds their texts and the checks that wait for the cell to end."""

    def __init__(self, lens: Lens) -> None:
        self.lens = lens
        self.texts: dict[int, Text] = {}
        """The texts are kept by record. They outlive the recording, and never leave this process."""
        self._waiting: collections.deque[tuple[Step, GenerationCheck]] = collections.deque()
        self._state_tried: set[int] = set()

    @property
    def config(self) -> Any:
        return self.lens.config

    def forget_checks(self) -> None:
        self._waiting.clear()

    def record_of(self, program: int | None) -> Record | None:
        return self.lens.session.record(program) if program else None

    def methods_of(self, program: int | None) -> dict[str, ShippedMethod]:
        shipped = shipped_methods(self.lens.session)
        return {name: it for (record, name), it in shipped.items() if record == program}

    def new_step(self, data: Generation) -> Step:
        step = self.lens.step("device", self.lens.numbered("generation"), data, kind=GENERATION)
        step.sources = [data.program] if data.program else []
        return step

    def add_phases(self, step: Step, prefill: float, decode: float) -> None:
        data: Generation = step.data
        step.summary = summary_of(data)
        if data.prompt_tokens is None or data.generated_tokens is None:
            return
        phases = (
            ("prefill", data.prompt_tokens, prefill, decode),
            ("decode", data.generated_tokens - 1, decode, 0),
        )
        for name, tokens, seconds, ago in phases:
            phase = self.lens.step("device", name, {"tokens": tokens}, kind=PHASE)
            phase.parent, phase.summary = step, counted(tokens, "token")
            phase.took(seconds, ago)
            phase.finish()

    def keep_text(self, step: Step, text: Text) -> None:
        self.texts[step.id] = text
        step.data.text = text if self.config.text else None
        for old in list(self.texts)[:-_TEXTS_KEPT]:
            del self.texts[old]

    def queue_check(self, step: Step, check: GenerationCheck) -> None:
        if not check.methods:
            step.data.unchecked = "its program was not lowered in this session, or its graphs were not kept"
            step.save()
        self._waiting.append((step, check))
        if len(self._waiting) > self.config.generations:
            passed_over, _ = self._waiting.popleft()
            passed_over.data.unchecked = "only the newest `generation.generations` are"
            passed_over.save()

    def queue_check_of_turns(self, step: Step, runner: NativeRunner) -> None:
        if runner.turns[-1].answer is not None and runner.turns[-1].is_sampled:
            step.data.remarks.append("Its tokens are those that the tokenizer makes of its text.")
        check = GenerationCheck(
            step.data, self.methods_of(runner.program), runner.tokenizer, self.config.steps
        )
        self.queue_check(
            step, replace(check, runner=runner, turns=list(runner.turns), text=self.texts[step.id])
        )

    def check_all(self) -> None:
        deadline = time.monotonic() + self.config.seconds
        while self._waiting:
            step, check = self._waiting.pop()
            try:
                self._check(step, check, deadline - time.monotonic())
            except KeyboardInterrupt:  # It skips the comparisons, and does not end the user's run.
                step.data.unchecked, deadline = "it was interrupted", 0.0
            step.save()

    def _check(self, step: Step, check: GenerationCheck, seconds: float) -> None:
        def hear(news: tuple[Generation, Text]) -> None:
            step.data, text = news
            self.keep_text(step, text)

        if (
            check.methods
            and (made := self.record_of(check.data.program))
            and made.id not in self._state_tried
        ):
            self._state_tried.add(made.id)
            buffers = (it for method in made.read(Program).methods.values() for it in method.buffers)
            check.unstored = list(dict.fromkeys(it.name for it in buffers if it.all_zero and not it.stored))
        if seconds <= 0:
            step.data.unchecked = "`generation.seconds` were used up"
        # A runner may print the prompt and its answer, which are stored only on request.
        elif stop := run_search(step, check, seconds, hear, keeps_the_log=False):
            step.data.unchecked = str(stop)
