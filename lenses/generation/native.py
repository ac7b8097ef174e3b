"""Record the generations of native runners, in this process and on a device."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from observatory.formats.logs.timings import generations_in
from observatory.formats.pte import digest_of
from observatory.lens import Call, Hook, Step, isolated
from observatory.lens_internals import program_with
from observatory.schema.generation import Generation, Text, context_of

from .book import Book
from .checks import Check
from .decoders import decoders_in
from .runners import Listener, NativeRunner, Turn

T = TypeVar("T")

_FAILURE_SECONDS = 60
_FAILURES_REPEATED = 8


class Runners:
    def __init__(self, book: Book) -> None:
        self._book = book
        self._runners: weakref.WeakKeyDictionary[Any, NativeRunner] = weakref.WeakKeyDictionary()
        self._failures = 0

    def make(self, call: Call) -> Hook:
        yield
        paths = [call.argument(at, f"{name}_path") for at, name in enumerate(("model", "tokenizer", "data"))]
        runner = NativeRunner(type(call.instance), *(it and os.path.abspath(it) for it in paths))
        made = program_with(self._book.lens.session, digest_of(runner.model))
        decoders, constants = decoders_in(runner.model, made)
        runner.program, runner.decoder = made.id if made else None, decoders.get("forward")
        runner.context = context_of(constants)
        # Now, since a tokenizer that is too large makes the runner abort.
        runner.tokenizer_size = _answer(runner.count_vocabulary)
        self._runners[call.instance] = runner

    def reset(self, call: Call) -> Hook:
        yield
        if runner := self._runners.get(call.instance):
            runner.turns, runner.filled = [], 0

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
        with self._book.new(data) as step:
            step.name = step.name if name != "prefill" else f"{step.name}, prefill only"
            try:
                answer = yield
            except RuntimeError:
                step.stop_clock()
                self._investigate(step, runner)
                raise
            finally:
                prompt = turn.prompt if isinstance(turn.prompt, str) else ""
                self._book.keep(step, Text(prompt, list(turn.pieces or ())))
            step.stop_clock()
            if isinstance(answer, str):
                self._book.keep(step, Text(pieces=[answer]))
            self._book.add_phases(step, listener.prefill_seconds, listener.decode_seconds)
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
            check = Check(
                data, self._book.methods_of(runner.program), runner.tokenizer, self._book.config.steps
            )
            text = self._book.texts[step.id]
            self._book.put_off(step, replace(check, runner=runner, turns=list(runner.turns), text=text))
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

    def on_a_device(self, inference: Step) -> None:
        run = inference.data
        if "first token (ms)" not in run.figures:
            return
        for figures in generations_in(self._book.lens.session.record(inference.id).log) or generations_in(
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
            step = self._book.new(data)
            step.parent = inference
            step.took(seconds := figures["generation (ms)"] / 1e3)
            step.finish()
            waited = (data.first_token_ms or 0) / 1e3
            self._book.add_phases(step, waited, seconds - waited)
            self._book.keep(step, Text(pieces=[inference.live.text] if inference.live.text else []))
            step.save()


def _answer(work: Callable[[], Iterator[T]]) -> T | None:
    return next(iter(isolated(work, _FAILURE_SECONDS).results), None)
