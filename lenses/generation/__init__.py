"""Record a language model's generations, whichever loop or runner made them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from observatory.lens import Aim, Call, Finding, Hook, Lens, Metric, Record, Score, Session, Step, View, hook
from observatory.pipeline.keeping import PIPELINE_KEPT
from observatory.schema.generation import GENERATION
from observatory.schema.inference import INFERENCE, LOAD

from . import findings, views
from .native import Runners
from .on_the_host import Loops
from .over_adb import record_generations
from .store import GenerationStore

_RUNNERS = [
    f"executorch.extension.llm.runner._llm_runner:{it}" for it in ("TextLLMRunner", "MultimodalRunner")
]


class GenerationLens(Lens):
    """Records each generation with its prefill and decode steps, and finds where it leaves the float model."""

    name = "generation"
    aims: ClassVar = {findings.UNWRITTEN: Aim.RIGHT, **dict.fromkeys(findings.OF_THE_LOOP, Aim.BY_HAND)}
    provides = (GENERATION,)
    needs = (PIPELINE_KEPT, LOAD, INFERENCE, "program")
    order = -30  # A generation is over before any other lens flushes.

    @dataclass
    class Config:
        text: bool = False
        """With this, prompts, generated text and ids are stored in the archive."""
        tokenizer: str = ""
        """This names the tokenizer's file for a loop over `execute`. By default one of your variables is used."""
        steps: int = 128
        """This many steps of a generation are compared."""
        generations: int = 4
        """Only this many of the newest generations are compared after one cell, or at the end of a script."""
        seconds: float = 90.0
        """The comparisons after one cell, or at the end of a script, may take this long together."""

    def __init__(self) -> None:
        self._store = GenerationStore(self)
        self._loops, self._runners = Loops(self._store), Runners(self._store)

    def on_begin(self, step: Step) -> None:
        self._loops.on_begin(step)

    def on_record(self, step: Step) -> None:
        self._loops.on_record(step)
        if step.lens == "adb" and step.kind == INFERENCE:
            record_generations(self._store, step)

    @hook(*(f"{it}.__init__" for it in _RUNNERS), optional=True)
    def make_runner(self, call: Call) -> Hook:
        yield from self._runners.make(call)

    @hook(*(f"{it}.reset" for it in _RUNNERS), optional=True)
    def reset(self, call: Call) -> Hook:
        yield from self._runners.reset(call)

    @hook(*(f"{it}.{name}" for it in _RUNNERS for name in ("prefill", "generate")), optional=True)
    @hook(f"{_RUNNERS[1]}.generate_text", optional=True)
    def generate(self, call: Call) -> Hook:
        yield from self._runners.generate(call)

    def flush(self) -> None:
        self._loops.close()
        self._store.check_all()

    def stop(self) -> None:
        self._loops.close()
        self._store.forget_checks()
        self._loops, self._runners = Loops(self._store), Runners(self._store)

    def findings(self, session: Session) -> Iterator[Finding]:
        return findings.findings(session)

    def unchecked(self, session: Session) -> Iterator[str]:
        return findings.unchecked(session)

    def views(self, session: Session) -> Iterator[View]:
        return views.page(session, self._store.texts)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == GENERATION:
            yield from views.of_generation(record, self._store.texts.get(record.id))

    def scores(self, session: Session) -> Iterator[Score]:
        return views.scores(session)

    def metrics(self, session: Session) -> Iterator[Metric]:
        return views.metrics(session)
