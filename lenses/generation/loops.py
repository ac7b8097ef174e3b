"""Gather the calls of a loop over `execute` into generations."""

from __future__ import annotations

import itertools
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from observatory.lens import Step, counted
from observatory.schema.generation import Generation, Misplaced, Overrun
from observatory.schema.handovers import Run

from .decoders import Decoder
from .positions import DecoderCall, Move, Positions

_BYTES_KEPT = 2**28
"""Inputs may hold a whole cache, so a long generation stops being copied at this size."""
_PROMPT_IS_INFERRED = (
    "One loop fed all tokens one by one, so the prompt's length is an estimate: a token that the model "
    "would have chosen anyway cannot be told from one that it generated."
)


@dataclass
class EndedGeneration:
    """Holds a generation that is over, with what a replay needs."""

    step: Step
    calls: list[DecoderCall]
    """These are the calls since the cache was last empty, as far as they were kept."""
    prompt: int
    """The calls before this one are the lead-up, and this one predicts the first new token."""
    loaded: int


class Loop:
    """Follows the calls that go to one cache, and cuts them into generations."""

    def __init__(
        self,
        new_step: Callable[[Run, Decoder], Step],
        ended: Callable[[EndedGeneration], None],
        most_kept: int,
    ) -> None:
        self._new_step, self._ended, self._most_kept = new_step, ended, most_kept
        self._positions = Positions()
        self.step: Step | None = None
        self.last: DecoderCall | None = None
        self._outputs: list[Any] = []
        self._kept: list[DecoderCall] = []
        self._copies: dict[int, tuple[Any, int, Any]] = {}
        self._bytes = self._first = self._loaded = 0
        self._tally = _Tally()

    def call_began(self, run: Run, decoder: Decoder, ids: list[int], position: int | None) -> Step:
        """Notes a call, and returns the record of the generation that it belongs to."""
        before, whole = self.last, ids
        if position is None:
            move, position, ids = self._without_a_position(decoder, ids)
        else:
            move = self._positions.move(before, self._outputs, ids, position)
        if before and before.inputs is not None and self._outputs:
            before.logits = before.last_logits(self._outputs).clone()
        if move is Move.RESTARTS:
            self.close()
            self._kept, self._bytes = [], 0
        call = DecoderCall(decoder, ids, position, position, whole=None if decoder.has_cache else whole)
        if self.step is None:
            self.step, self._tally, self._loaded = self._new_step(run, decoder), _Tally(), run.loaded
            self._first = len(self._kept)
        if before and (
            move is Move.STRAYS or (move is not Move.RESTARTS and before.meant != before.position)
        ):
            call.meant = before.meant + len(before.ids)
        is_unbroken = not self._kept or self._kept[-1] is before
        if is_unbroken and len(self._kept) < self._most_kept and self._bytes < _BYTES_KEPT:
            call.inputs = [self._copy(at, value) for at, value in enumerate(run.inputs)]
            call.caller = _lines_running()
            self._kept.append(call)
        self.last, self._outputs = call, []
        return self.step

    def _without_a_position(self, decoder: Decoder, ids: list[int]) -> tuple[Move, int, list[int]]:
        """The model counts for itself, or it has no cache and is given all the tokens again."""
        before = self.last
        if before and decoder.has_cache:
            return Move.CONTINUES, before.end, ids
        if before and before.whole and ids[:-1] == before.whole:
            return Move.CONTINUES, before.end, ids[-1:]
        return Move.RESTARTS, 0, ids

    def _copy(self, at: int, value: Any) -> Any:
        """An encoder's output comes with every call, and is copied once."""
        if not hasattr(value, "clone"):
            return value
        version = -1 if value.is_inference() else value._version
        given, then, copy = self._copies.get(at, (None, -1, None))
        if given is not value or then != version or version < 0 or not value.is_floating_point():
            copy, self._bytes = value.detach().clone(), self._bytes + value.nbytes
            self._copies[at] = value, version, copy
        return copy

    def call_finished(self, inference: Step, outputs: list[Any]) -> None:
        call, step = self.last, self.step
        if call is None or step is None:
            return
        call.record, call.seconds, self._outputs = inference.id, inference.seconds or 0.0, outputs
        step.stop_clock()
        if inference.status == "ok":
            self._tally.add(call)
            return
        step.data.overrun = Overrun(call.position, len(call.ids))
        step.status, step.error = inference.status, inference.error
        self.close()
        self.last = None

    def close(self) -> None:
        step, self.step, last = self.step, None, self.last
        if step is None or last is None:
            return
        if last.inputs is None:
            step.data.unchecked = "its later calls were not kept. `generation.steps` sets how many are"
        elif self._outputs:
            last.logits = last.last_logits(self._outputs).clone()
        self._copies.clear()
        own = [it for it in self._kept[self._first :] if it.logits is not None]
        by_loop = _calls_of_the_first_loop(own)
        prompt = max(by_loop, _prompt_calls(own)) or self._tally.leading
        if not by_loop and len(own) > 1 and len(own[0].ids) == 1:
            step.data.remarks.append(_PROMPT_IS_INFERRED)
        self._tally.write(step.data, own[:prompt], self._positions.are_wrong)
        step.summary = summary_of(step.data)
        step.finish()
        self._ended(EndedGeneration(step, list(self._kept), self._first + prompt - 1, self._loaded))


class _Tally:
    """Holds the figures of one generation, however long it is."""

    def __init__(self) -> None:
        self.calls = 0
        self.leading = 1
        """This counts the calls at the start that feed several tokens. It is at least one."""
        self._seconds = 0.0
        self._last: DecoderCall | None = None
        self._misplaced: Misplaced | None = None

    def add(self, call: DecoderCall) -> None:
        self.calls += 1
        self._seconds += call.seconds
        if len(call.ids) > 1 and self.leading == self.calls - 1:
            self.leading = self.calls
        if call.meant != call.position:
            self._note_misplaced(call)
        self._last = call

    def _note_misplaced(self, call: DecoderCall) -> None:
        if self._misplaced is None:
            name = call.decoder.inputs[call.decoder.position or 0].name
            self._misplaced = Misplaced(
                call.record or 0, self.calls, call.position, call.meant, 0, False, name
            )
        self._misplaced.calls += 1
        self._misplaced.stuck = bool(self._last and self._last.position == call.position)

    def write(self, data: Generation, prompt: list[DecoderCall], are_positions_wrong: bool) -> None:
        if self._last is None:
            return
        data.filled, data.method = self._last.end, self._last.decoder.method
        data.misplaced = self._misplaced if are_positions_wrong else None
        data.generated_tokens = self.calls - max(len(prompt), 1) + 1
        waited = sum(it.seconds for it in prompt)
        if prompt:
            data.prompt_tokens, data.first_token_ms = sum(len(it.ids) for it in prompt), 1e3 * waited
        if (decoded := self.calls - len(prompt)) and self._seconds > waited:
            data.tokens_per_second = decoded / (self._seconds - waited)


def _lines_running() -> int:
    """Hashes the whole stack of lines, so that two loops differ even where both call the same helper."""
    frames = traceback.walk_stack(sys._getframe(1))
    return hash(tuple((frame.f_code.co_filename, line) for frame, line in frames))


def _calls_of_the_first_loop(calls: list[DecoderCall]) -> int:
    """Counts the calls that fed the prompt, if one loop does that token by token and another generates."""
    loops = [list(loop) for _, loop in itertools.groupby(calls, lambda call: call.caller)]
    is_two_loops = len(loops) == 2 and all(len(loop) > 1 for loop in loops)
    return len(loops[0]) if is_two_loops and len(calls[0].ids) == 1 else 0


def _prompt_calls(calls: list[DecoderCall]) -> int:
    """Counts the calls that fed a prompt token by token. Greedy decoding shows where it ends; if not, this is 0."""
    if not calls or len(calls[0].ids) > 1:
        return 0
    count = len(calls)
    while count > 1 and calls[count - 1].ids == [calls[count - 2].top]:
        count -= 1
    return count if len(calls) - count >= 2 else 0


def summary_of(data: Generation) -> str:
    count = "" if data.generated_tokens is None else counted(data.generated_tokens, "token")
    rate = f"{data.tokens_per_second:,.1f} a second" if data.tokens_per_second else ""
    return ", ".join(filter(None, (count, rate, data.label)))
