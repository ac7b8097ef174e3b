"""Record the generations of native runners in this process."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from observatory.lens import Call, Hook, Step, confined
from observatory.schema.generation import Generation, Text

from .runners import Listener, NativeRunner, Turn, native_runner
from .store import GenerationStore

T = TypeVar("T")

_FAILURE_SECONDS = 60
"""The user's own call waits while a worker loads the tokenizer or repeats a failure, so that is bounded."""
_FAILURES_REPEATED = 8
"""Each repeat loads the program again, and a loop that fails may fail a thousand times."""


class Runners:
    """Follows the calls of each `TextLLMRunner` and `MultimodalRunner`."""

    def __init__(self, store: GenerationStore) -> None:
        self._store = store
        self._runners: weakref.WeakKeyDictionary[Any, NativeRunner] = weakref.WeakKeyDictionary()
        self._failures = 0

    def make(self, call: Call) -> Hook:
        yield
        paths = [call.argument(at, f"{name}_path") for at, name in enumerate(("model", "tokenizer", "data"))]
        runner = native_runner(
            self._store.lens.session, type(call.instance), *(it and os.path.abspath(it) for it in paths)
        )
        # Now, since a tokenizer that is too large makes the runner abort.
        runner.tokenizer_size = _first_result(runner.count_vocabulary)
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
        with self._store.new_step(data) as step:
            step.name = step.name if name != "prefill" else f"{step.name}, prefill only"
            try:
                answer = yield
            except RuntimeError:
                step.stop_clock()
                self._investigate(step, runner)
                raise
            finally:
                self._store.keep_text(step, Text(turn.shown, list(turn.pieces or ())))
            step.stop_clock()
            if isinstance(answer, str):
                turn.answer = answer.removeprefix(turn.last_text if getattr(config, "echo", False) else "")
                self._store.keep_text(step, Text(turn.shown, [turn.answer]))
            self._store.add_phases(step, listener.prefill_seconds, listener.decode_seconds)
        if runner is None:
            data.unchecked = "its runner was made before the session began"
            step.save()
        else:
            self._runner_ended(step, runner, turn)

    def _runner_ended(self, step: Step, runner: NativeRunner, turn: Turn) -> None:
        data: Generation = step.data
        if isinstance(turn.prompt, list) and data.prompt_tokens is not None:
            # A multimodal runner counts all that is in its cache as the prompt.
            data.filled = runner.filled = data.prompt_tokens + turn.generated - 1
        else:
            is_counted = runner.filled is not None and data.prompt_tokens is not None
            fed = (data.prompt_tokens or 0) + turn.generated - 1
            data.filled = runner.filled = (runner.filled or 0) + fed if is_counted else None
        is_short = turn.generated != turn.settings.get("max_new_tokens")
        data.cut_off = bool(is_short and data.context and (data.filled or 0) + 1 >= data.context)
        if any(it.is_unknown for it in runner.turns):
            data.unchecked = (
                "with no `token_callback` its sampled tokens are unknown, so greedy ones stood in"
            )
        if turn.method != "prefill":
            self._store.queue_check_of_turns(step, runner)
        step.save()

    def _investigate(self, step: Step, runner: NativeRunner | None) -> None:
        """The exception says only that it failed. The same calls in the worker give the native log."""
        self._failures += 1
        if runner is None or self._failures > _FAILURES_REPEATED:
            return
        turns, runner.filled = list(runner.turns), None
        outcome = confined(functools.partial(runner.fail_again, turns), _FAILURE_SECONDS)
        step.log(outcome.log)
        step.data.failed_again = outcome.ending in ("raised", "crashed")
        if isinstance(turns[-1].prompt, str):
            step.data.overrun = _first_result(functools.partial(runner.last_prompt, turns))


def _first_result(work: Callable[[], Iterator[T]]) -> T | None:
    return next(iter(confined(work, _FAILURE_SECONDS).results), None)
