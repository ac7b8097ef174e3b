"""A language model's generations, whichever loop or runner made them."""

from __future__ import annotations

import collections
import functools
import os
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

from observatory.formats.logs.timings import generations_in
from observatory.formats.pte import digest_of
from observatory.lens import (
    Aim,
    Call,
    Finding,
    Hook,
    Lens,
    Metric,
    Record,
    Score,
    Session,
    Step,
    View,
    counted,
    hook,
    isolated,
    program_with,
)
from observatory.pipeline.kept import PIPELINE_KEPT, has_tracker, tracker_of
from observatory.pipeline.places import users_values
from observatory.schema.generation import GENERATION, LOOP, PHASE, Generation, Text, context_of
from observatory.schema.handovers import Run
from observatory.schema.inference import INFERENCE, LOAD
from observatory.schema.programs import Program

from . import findings, views
from .checks import Check
from .decoders import Decoder, decoders_in
from .loops import Ended, Loop, summary_of
from .runners import Listener, NativeRunner, Turn
from .tokenizers import is_tokenizer

T = TypeVar("T")

_RUNNERS = [
    f"executorch.extension.llm.runner._llm_runner:{it}" for it in ("TextLLMRunner", "MultimodalRunner")
]
_CACHES_FOLLOWED = 8
_TEXTS_KEPT = 100
_FAILURE_SECONDS = 60
_FAILURES_REPEATED = 8


class GenerationLens(Lens):
    """Each generation with its prefill and decode steps, and the first token at which it leaves the float model."""

    name = "generation"
    aims: ClassVar = {findings.UNWRITTEN: Aim.RIGHT}
    provides = (GENERATION,)
    needs = (PIPELINE_KEPT, LOAD, INFERENCE, "program")
    order = -30  # A generation is over before any other lens flushes.

    @dataclass
    class Config:
        text: bool = False
        """Store prompts, generated text and ids in the archive."""
        tokenizer: str = ""
        """A tokenizer's file, for a loop over `execute`. By default, one that a variable of yours holds."""
        steps: int = 128
        """How many steps of a generation are compared."""
        generations: int = 4
        """How many are compared after one cell, or at the end of a script: the newest."""
        seconds: float = 90.0
        """For all of those."""

    def __init__(self) -> None:
        self._decoders: dict[int, dict[str, Decoder]] = {}
        """By the record of a program's load."""
        self._loops: dict[tuple[int, str], Loop] = {}
        self._calls: dict[Step, Loop] = {}
        self._runners: weakref.WeakKeyDictionary[Any, NativeRunner] = weakref.WeakKeyDictionary()
        self._waiting: collections.deque[tuple[Step, Check]] = collections.deque()
        self._tokenizer: Any = None
        self._state_tried: set[int] = set()
        self._failures = 0
        self._texts: dict[int, Text] = {}
        """By record. They outlive the recording, and never leave this process."""

    def stop(self) -> None:
        self._close_loops()
        self._decoders.clear()
        self._loops.clear()
        self._waiting.clear()
        self._runners.clear()
        self._tokenizer = None

    def on_begin(self, step: Step) -> None:
        if not self._decoders or (run := step.live.call) is None or step.parent:
            return
        decoder = self._decoders.get(run.loaded, {}).get(run.method)
        if decoder and (fed := decoder.fed(run.inputs)):
            loop = self._calls[step] = self._loop_for(run)
            is_first = loop.last is None
            step.parent = loop.began(run, decoder, *fed)
            if is_first and fed[1]:
                ends = (it.last for key, it in self._loops.items() if key[0] == run.loaded and it is not loop)
                step.parent.data.prefilled_by = next(
                    (it.decoder.method for it in ends if it and it.end == fed[1]), ""
                )

    def on_record(self, step: Step) -> None:
        if loop := self._calls.pop(step, None):
            loop.finished(step, step.live.call.outputs)
        elif step.kind == LOAD and step.live.given is not None:
            if decoders := decoders_in(step.live.given, self._record_of(step.data.get("program")))[0]:
                self._decoders[step.id] = decoders
        elif step.kind == INFERENCE and step.lens == "adb":
            self._on_a_device(step)

    def _record_of(self, program: int | None) -> Record | None:
        return self.session.record(program) if program else None

    def _methods_of(self, program: int | None) -> dict[str, Any]:
        shipped = tracker_of(self.session).shipped if has_tracker(self.session) else {}
        return {name: it for (record, name), it in shipped.items() if record == program}

    def _loop_for(self, run: Run) -> Loop:
        """Methods go on from one another, unless each is known to have a cache of its own."""
        if loop := self._loops.get((run.loaded, run.method)):
            return loop
        method = self._methods_of(run.program).get(run.method)
        key = run.loaded, run.method if method and method.has_state and not method.shared else ""
        new = Loop(self._loop_began, self._loop_ended, self.config.steps)
        loop = self._loops[run.loaded, run.method] = self._loops.setdefault(key, new)
        for old in list(self._loops)[: -2 * _CACHES_FOLLOWED]:
            self._loops.pop(old).close()
        return loop

    def _new(self, data: Generation) -> Step:
        step = self.step("device", self.numbered("generation"), data, kind=GENERATION)
        step.sources = [data.program] if data.program else []
        return step

    def _loop_began(self, run: Run, decoder: Decoder) -> Step:
        data = Generation(
            LOOP, run.program, run.method, self.session.record(run.loaded).data.get("label", "")
        )
        data.context, data.bound, data.vocabulary = decoder.context, decoder.bound, decoder.vocabulary
        self._tokenizer = self.config.tokenizer or next(filter(is_tokenizer, users_values()), self._tokenizer)
        step = self._new(data)
        step.status = "ok"  # Between calls nothing is running, should the process die there.
        step.begin()
        return step

    def _loop_ended(self, ended: Ended) -> None:
        methods = self._methods_of(ended.step.data.program)
        decoders = self._decoders[ended.loaded]
        others = [
            call
            for name, method in methods.items()
            if method.shared and name not in decoders
            for call in method.runs
            if call.instance == ended.loaded and call.outputs is not None
        ]
        check = Check(ended.step.data, methods, self._tokenizer, self.config.steps)
        self._put_off(ended.step, replace(check, calls=ended.calls, prompt=ended.prompt, others=others))

    def _put_off(self, step: Step, check: Check) -> None:
        if not check.methods:
            step.data.unchecked = "its program was not lowered in this session, or its graphs were not kept"
            step.save()
        self._waiting.append((step, check))
        if len(self._waiting) > self.config.generations:
            passed_over, _ = self._waiting.popleft()
            passed_over.data.remarks.append("Only the newest `generation.generations` are compared.")
            passed_over.save()

    @hook(*(f"{it}.__init__" for it in _RUNNERS), optional=True)
    def make_runner(self, call: Call) -> Hook:
        yield
        paths = [call.argument(at, f"{name}_path") for at, name in enumerate(("model", "tokenizer", "data"))]
        runner = NativeRunner(type(call.instance), *(it and os.path.abspath(it) for it in paths))
        made = program_with(self.session, digest_of(runner.model))
        decoders, constants = decoders_in(runner.model, made)
        runner.program, runner.decoder = made.id if made else None, decoders.get("forward")
        runner.context = context_of(constants)
        # Now, since a tokenizer that is too large makes the runner abort.
        runner.tokenizer_size = _answer(runner.count_vocabulary)
        self._runners[call.instance] = runner

    @hook(*(f"{it}.reset" for it in _RUNNERS), optional=True)
    def reset(self, call: Call) -> Hook:
        yield
        if runner := self._runners.get(call.instance):
            runner.turns, runner.filled = [], 0

    @hook(*(f"{it}.{name}" for it in _RUNNERS for name in ("prefill", "generate")), optional=True)
    @hook(f"{_RUNNERS[1]}.generate_text", optional=True)
    def generate(self, call: Call) -> Hook:
        name, config = call.function.__name__, call.argument(1, "config")
        turn = Turn.of(name, call.argument(0, "prompt", call.kwargs.get("inputs")), config)
        data = Generation(type(call.instance).__name__)
        if runner := self._runners.get(call.instance):
            runner.turns.append(turn)
            data.program, data.context = runner.program, runner.context
            data.tokenizer_size = runner.tokenizer_size
            if decoder := runner.decoder:
                data.bound, data.vocabulary = decoder.bound, decoder.vocabulary
        listener = Listener(turn, data, getattr(config, "echo", False))
        if name == "generate" and config is not None and turn.prompt is not None and len(call.args) <= 4:
            callbacks = (
                listener.of_tokens(call.argument(2, "token_callback")),
                listener.of_stats(call.argument(3, "stats_callback")),
            )
            call.stand_in = functools.partial(call.function, turn.prompt, config, *callbacks)
        with self._new(data) as step:
            step.name = step.name if name != "prefill" else f"{step.name}, prefill only"
            try:
                answer = yield
            except RuntimeError:
                step.stop_clock()
                self._investigate(step, runner)
                raise
            finally:
                prompt = turn.prompt if isinstance(turn.prompt, str) else ""
                self._keep(step, Text(prompt, list(turn.pieces or ())))
            step.stop_clock()
            if isinstance(answer, str):
                self._keep(step, Text(pieces=[answer]))
            self._phases(step, listener.prefill_seconds, listener.decode_seconds)
        if runner is None:
            data.unchecked = "its runner was made before the session began"
            step.save()
        else:
            self._runner_ended(step, runner, turn)

    def _runner_ended(self, step: Step, runner: NativeRunner, turn: Turn) -> None:
        data: Generation = step.data
        is_counted = runner.filled is not None and data.prompt_tokens is not None
        fed = (data.prompt_tokens or 0) + turn.generated - 1
        data.filled = runner.filled = (runner.filled or 0) + fed if is_counted else None
        is_short = turn.generated != turn.settings.get("max_new_tokens")
        data.cut_off = bool(is_short and data.context and (data.filled or 0) + 1 >= data.context)
        if turn.method != "prefill" and not isinstance(turn.prompt, str):
            data.unchecked = "a multimodal runner's calls cannot be made again"
        elif turn.method != "prefill":
            if turn.pieces is None and turn.settings.get("temperature"):
                data.remarks.append(
                    "With no `token_callback` its tokens are unknown, so greedy ones were compared."
                )
            check = Check(data, self._methods_of(runner.program), runner.tokenizer, self.config.steps)
            text = self._texts[step.id]
            self._put_off(step, replace(check, runner=runner, turns=list(runner.turns), text=text))
        step.save()

    def _investigate(self, step: Step, runner: NativeRunner | None) -> None:
        """The exception says only that it failed. The same calls in the worker give the native log."""
        self._failures += 1
        if runner is None or self._failures > _FAILURES_REPEATED:
            return
        turns, runner.filled = list(runner.turns), None
        step.log(isolated(functools.partial(runner.fail_again, turns), _FAILURE_SECONDS).log)
        if isinstance(turns[-1].prompt, str):
            step.data.overrun = _answer(functools.partial(runner.last_prompt, turns))

    def _phases(self, step: Step, prefill: float, decode: float) -> None:
        data: Generation = step.data
        step.summary = summary_of(data)
        if data.prompt_tokens is None or data.generated_tokens is None:
            return
        phases = (
            ("prefill", data.prompt_tokens, prefill, decode),
            ("decode", data.generated_tokens - 1, decode, 0),
        )
        for name, tokens, seconds, ago in phases:
            phase = self.step("device", name, {"tokens": tokens}, kind=PHASE)
            phase.parent, phase.summary = step, counted(tokens, "token")
            phase.took(seconds, ago)
            phase.finish()

    def _on_a_device(self, inference: Step) -> None:
        run = inference.data
        if "first token (ms)" not in run.figures:
            return
        for figures in generations_in(self.session.record(inference.id).log) or generations_in(
            run.logcat.text
        ):
            data = Generation(f"{run.runner or 'a runner'} over adb", run.program, label=run.label)
            data.context = run.context
            data.prompt_tokens = int(figures.get("prompt tokens", 0))
            data.generated_tokens = int(figures.get("generated tokens", 0)) + 1
            data.filled = data.prompt_tokens + data.generated_tokens - 1
            data.first_token_ms = figures.get("first token (ms)")
            data.tokens_per_second = figures.get("decode (tokens/s)")
            data.unchecked = "a device's runner gives no logits"
            step = self._new(data)
            step.parent = inference
            step.took(seconds := figures["generation (ms)"] / 1e3)
            step.finish()
            waited = (data.first_token_ms or 0) / 1e3
            self._phases(step, waited, seconds - waited)
            self._keep(step, Text(pieces=[inference.live.text] if inference.live.text else []))
            step.save()

    def _keep(self, step: Step, text: Text) -> None:
        self._texts[step.id] = text
        step.data.text = text if self.config.text else None
        for old in list(self._texts)[:-_TEXTS_KEPT]:
            del self._texts[old]

    def _close_loops(self) -> None:
        for loop in list(self._loops.values()):
            loop.close()

    def flush(self) -> None:
        self._close_loops()
        deadline = time.monotonic() + self.config.seconds
        while self._waiting:
            step, check = self._waiting.pop()
            try:
                self._check(step, check, deadline - time.monotonic())
            except KeyboardInterrupt:  # It skips the comparisons, and does not end the user's run.
                step.data.unchecked, deadline = "it was interrupted", 0.0
            step.save()

    def _check(self, step: Step, check: Check, seconds: float) -> None:
        def hear(news: tuple[Generation, Text]) -> None:
            step.data, text = news
            self._keep(step, text)

        if (
            check.methods
            and (made := self._record_of(check.data.program))
            and made.id not in self._state_tried
        ):
            self._state_tried.add(made.id)
            buffers = (it for method in made.read(Program).methods.values() for it in method.buffers)
            check.unstored = list(dict.fromkeys(it.name for it in buffers if it.all_zero and not it.stored))
        outcome = isolated(check, seconds, hear) if seconds > 0 else None
        if outcome is None or outcome.ending == "timed out":
            step.data.unchecked = "`generation.seconds` were used up"
        elif outcome.ending != "finished":
            step.data.unchecked = f"the worker {outcome}"

    def findings(self, session: Session) -> Iterator[Finding]:
        return findings.findings(session)

    def unchecked(self, session: Session) -> Iterator[str]:
        return findings.unchecked(session)

    def views(self, session: Session) -> Iterator[View]:
        return views.page(session, self._texts)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == GENERATION:
            yield from views.of_generation(record, self._texts.get(record.id))

    def scores(self, session: Session) -> Iterator[Score]:
        return views.scores(session)

    def metrics(self, session: Session) -> Iterator[Metric]:
        return views.metrics(session)


def _answer(work: Callable[[], Iterator[T]]) -> T | None:
    return next(iter(isolated(work, _FAILURE_SECONDS).results), None)
