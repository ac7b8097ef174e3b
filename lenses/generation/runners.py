"""ExecuTorch's native runners. They give text and times but no ids or logits, so the worker makes their calls again."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from observatory.pipeline.samples import NotReplayable
from observatory.schema.generation import Generation, Overrun

from .decoders import Decoder
from .positions import Fed
from .tokenizers import Tokenizer

if TYPE_CHECKING:
    from torch import Tensor

_CANDIDATES_READ = 4000
_SETTINGS = ("max_new_tokens", "seq_len", "temperature", "num_bos", "num_eos", "ignore_eos")


@dataclass
class Turn:
    """One call of `prefill` or `generate`."""

    method: str
    prompt: Any
    """Text, or the inputs of a multimodal runner."""
    settings: dict[str, Any]
    """Of its `GenerationConfig`."""
    pieces: list[str] | None = None
    """The text of each token, where the caller asked for that."""
    generated: int = 0

    @classmethod
    def of(cls, method: str, prompt: Any, config: object) -> Turn:
        return cls(
            method, prompt, {name: getattr(config, name) for name in _SETTINGS if hasattr(config, name)}
        )

    def ids(self, tokenizer: Tokenizer) -> list[int]:
        marks = self.settings.get("num_bos", 0), self.settings.get("num_eos", 0)
        return tokenizer.encode(self.prompt, *marks) if self.prompt else []


@dataclass
class NativeRunner:
    kind: type
    model: str
    tokenizer: str
    data: str | None
    program: int | None = None
    decoder: Decoder | None = None
    context: int | None = None
    tokenizer_size: int | None = None
    turns: list[Turn] = field(default_factory=list)
    """Since its cache was last empty."""
    filled: int | None = 0

    def count_vocabulary(self) -> Iterator[int]:
        yield Tokenizer(self.tokenizer).size

    def last_prompt(self, turns: Sequence[Turn]) -> Iterator[Overrun]:
        tokenizer = Tokenizer(self.tokenizer)
        *earlier, last = (len(it.ids(tokenizer)) for it in turns)
        yield Overrun(sum(earlier) + sum(max(it.generated - 1, 0) for it in turns[:-1]), last)

    def fail_again(self, turns: Sequence[Turn]) -> Iterator[None]:
        """For the log. The text goes to stdout, and so nowhere."""
        from executorch.extension.llm.runner import GenerationConfig

        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        runner = self.kind(self.model, self.tokenizer, self.data)
        for turn in turns:
            config = GenerationConfig(echo=False)
            for name, value in turn.settings.items():
                setattr(config, name, value)
            if turn is not turns[-1] and turn.generated:  # As many as it sampled then.
                config.max_new_tokens = turn.generated
            getattr(runner, turn.method)(turn.prompt, *[config] * bool(turn.settings))
        yield

    def calls(self, turns: Sequence[Turn], tokenizer: Tokenizer, most: int) -> tuple[list[Fed], int]:
        """The runner's calls of the program, made again, and the one that predicts the last turn's first token."""
        from executorch.runtime import Runtime

        if (decoder := self.decoder) is None or len(decoder.inputs) > 1 + (decoder.position is not None):
            raise NotReplayable("its program takes more than tokens and a position")
        program = Runtime.get().load_program(self.model, **({"data_path": self.data} if self.data else {}))
        method, calls, prompt = program.load_method(decoder.method), list[Fed](), 0

        def feed(ids: list[int]) -> None:
            position = calls[-1].end if calls else 0
            call = Fed(decoder, ids, position, position)
            call.whole = None if decoder.has_cache else [it for each in (*calls, call) for it in each.ids]
            call.inputs = decoder.call(call.whole or ids, position)
            call.logits = decoder.row(method.execute(call.inputs), call.rows).clone()
            calls.append(call)

        for turn in turns:
            ids = turn.ids(tokenizer)
            for start in range(0, len(ids), decoder.bound):
                feed(ids[start : start + decoder.bound])
            prompt = len(calls) - 1
            for at in range(min(turn.generated - 1, most) if turn is turns[-1] else turn.generated - 1):
                assert calls[-1].logits is not None
                token = (
                    _sampled(calls[-1].logits, turn.pieces[at], tokenizer) if turn.pieces else calls[-1].top
                )
                feed([token])
        return calls, prompt


def _sampled(logits: Tensor, piece: str, tokenizer: Tokenizer) -> int:
    """The likeliest token that has this text. Some tokenizers drop a space from a token that stands alone."""
    candidates: list[int] = logits.topk(min(len(logits), _CANDIDATES_READ)).indices.tolist()
    for wanted in (piece, piece.removeprefix(" ")):
        for token in candidates:
            if tokenizer.piece(token) == wanted:
                return token
    raise NotReplayable("the program, run again, does not offer the token that the runner gave")


class Listener:
    """Stands between a runner and the user's callbacks."""

    def __init__(self, turn: Turn, data: Generation, is_echoed: bool) -> None:
        self._turn, self._data, self._is_echoed = turn, data, is_echoed
        self.prefill_seconds = self.decode_seconds = 0.0

    def of_tokens(self, callback: Callable[[str], None] | None) -> Callable[[str], None] | None:
        """None stays None: to hand half a character to Python raises, where the runner alone prints it."""
        if callback is None:
            return None
        pieces = self._turn.pieces = []

        def hear(piece: str) -> None:
            if not (self._is_echoed and piece == self._turn.prompt):
                pieces.append(piece)
                self._turn.generated = self._data.generated_tokens = len(pieces)
            self._is_echoed = False
            callback(piece)

        return hear

    def of_stats(self, callback: Callable[[Any], None] | None) -> Callable[[Any], None]:
        def hear(stats: Any) -> None:
            with contextlib.suppress(
                AttributeError
            ):  # It is inside the user's call, which nothing may break.
                self._read(stats)
            if callback is not None:
                callback(stats)

        return hear

    def _read(self, stats: Any) -> None:
        """Its clock counts milliseconds, and its count of tokens leaves out the one that prefill gives."""
        data = self._data
        data.prompt_tokens = stats.num_prompt_tokens
        self._turn.generated = data.generated_tokens = stats.num_generated_tokens + 1
        data.first_token_ms = float(stats.first_token_ms - stats.inference_start_ms)
        self.prefill_seconds = (stats.prompt_eval_end_ms - stats.inference_start_ms) / 1e3
        self.decode_seconds = (stats.inference_end_ms - stats.prompt_eval_end_ms) / 1e3
        if self.decode_seconds > 0 and stats.num_generated_tokens:
            data.tokens_per_second = stats.num_generated_tokens / self.decode_seconds
