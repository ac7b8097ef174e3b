"""Follow ExecuTorch's native runners, and note what each of their calls was given and gave."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from observatory.formats.pte import digest_of
from observatory.lens import Session
from observatory.lens_internals import program_with
from observatory.pipeline import NotReplayable
from observatory.schema.generation import Generation, Overrun, context_of

from .decoders import Decoder, decoder_of_embeddings, decoders_in
from .tokenizers import Tokenizer

_SETTINGS = ("max_new_tokens", "seq_len", "temperature", "num_bos", "num_eos", "ignore_eos")


def ignoring_spaces(text: str) -> re.Pattern[str]:
    """Returns a pattern for the text with any white space, which loggers, terminals and some tokenizers change."""
    return re.compile("".join(rf"\s*{re.escape(it)}" for it in "".join(text.split())))


@dataclass
class Turn:
    """Describes one call of `prefill` or `generate`."""

    method: str
    prompt: Any
    """The prompt is text, or the inputs of a multimodal runner."""
    settings: dict[str, Any]
    """These are the fields of its `GenerationConfig`."""
    pieces: list[str] | None = None
    """This has the text of each token, where the caller gave a callback for tokens."""
    answer: str | None = None
    """This is the whole text, where it is not known token by token."""
    generated: int = 0
    prompt_tokens: int | None = None
    """This is a device's own count, since its runner may add to the prompt."""

    @classmethod
    def of(cls, method: str, prompt: Any, config: object) -> Turn:
        settings = {name: getattr(config, name) for name in _SETTINGS if hasattr(config, name)}
        return cls(method, list(prompt) if isinstance(prompt, list | tuple) else prompt, settings)

    @property
    def is_sampled(self) -> bool:
        return bool(self.settings.get("temperature"))

    @property
    def is_unknown(self) -> bool:
        return self.is_sampled and self.generated > 0 and self.pieces is None and self.answer is None

    @property
    def last_text(self) -> str:
        """Returns what a runner echoes."""
        return next((it for it in self._inputs[-1:] if isinstance(it, str)), "")

    @property
    def shown(self) -> str:
        return "".join(map(_in_words, self._inputs))

    @property
    def _inputs(self) -> list[Any]:
        """Returns each input as text, as a list of ids, or as a multimodal input of another kind."""
        if not isinstance(self.prompt, list):
            return [self.prompt] if isinstance(self.prompt, str) else []
        return [_content_of(it) for it in self.prompt if hasattr(it, "is_text")]

    def parts(self, tokenizer: Tokenizer) -> Iterator[Any]:
        """Yields the inputs, with text as ids. Only the first gets the marks of a beginning and an end."""
        for at, given in enumerate(self._inputs):
            if not isinstance(given, str):
                yield given
            elif given:
                yield tokenizer.encode(given, 0, 0) if at else self._with_bos_and_eos(given, tokenizer)

    def _with_bos_and_eos(self, text: str, tokenizer: Tokenizer) -> list[int]:
        bos, eos = self.settings.get("num_bos", 0), self.settings.get("num_eos", 0)
        for ids in (tokenizer.encode(text, count, eos) for count in (bos, 0, 1)):
            if self.prompt_tokens in (None, len(ids)):
                return ids
        raise NotReplayable("the runner made other tokens of the prompt than its tokenizer alone does")


def _in_words(given: Any) -> str:
    if isinstance(given, str):
        return given
    if isinstance(given, list):
        return "[tokens]"
    return "[image]" if given.is_image() else "[audio]"


def _content_of(given: Any) -> Any:
    if given.is_text():
        return given.get_text()
    return list(given.get_tokens()) if given.is_tokens() else given


@dataclass
class NativeRunner:
    """Holds what is needed to make a runner again, and the turns that it has taken."""

    kind: type | None
    """This is the runner's class, or None for a runner on a device."""
    model: str
    tokenizer: str
    data: str | None
    """This is the path of its `.ptd` file. Several are joined as in PATH."""
    digest: str = ""
    program: int | None = None
    decoder: Decoder | None = None
    context: int | None = None
    tokenizer_size: int | None = None
    turns: list[Turn] = field(default_factory=list)
    """These are the turns since its cache was last empty."""
    filled: int | None = 0

    def count_vocabulary(self) -> Iterator[int]:
        yield Tokenizer(self.tokenizer).size

    def last_prompt(self, turns: Sequence[Turn]) -> Iterator[Overrun]:
        tokenizer = Tokenizer(self.tokenizer)
        *earlier, last = (sum(map(len, it.parts(tokenizer))) for it in turns)
        yield Overrun(sum(earlier) + sum(max(it.generated - 1, 0) for it in turns[:-1]), last)

    def fail_again(self, turns: Sequence[Turn]) -> Iterator[None]:
        """Repeats the turns for the sake of their native log. The generated text is thrown away."""
        from executorch.extension.llm.runner import GenerationConfig

        assert self.kind
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        runner = self.kind(self.model, self.tokenizer, self.data)
        for turn in turns:
            config = GenerationConfig(echo=False)
            for name, value in turn.settings.items():
                setattr(config, name, value)
            if turn is not turns[-1] and turn.generated:  # As many as it sampled then.
                config.max_new_tokens = turn.generated
            arguments = (turn.prompt, config) if turn.settings else (turn.prompt,)
            getattr(runner, turn.method)(*arguments)
        yield


def native_runner(
    session: Session, kind: type | None, model: str, tokenizer: str, data: str | None, method: str = "forward"
) -> NativeRunner:
    runner = NativeRunner(kind, model, tokenizer, data, digest_of(model))
    made = program_with(session, runner.digest)
    decoders, constants = decoders_in(model, made)
    runner.program, runner.context = made.id if made else None, context_of(constants)
    runner.decoder = decoders.get(method) or decoder_of_embeddings(model, constants)
    return runner


class Listener:
    """Stands between a runner and the user's callbacks."""

    def __init__(self, turn: Turn, data: Generation, is_echoed: bool) -> None:
        self._turn, self._data, self._is_echoed = turn, data, is_echoed
        self.prefill_seconds = self.decode_seconds = 0.0

    def of_tokens(self, callback: Callable[[str], None] | None) -> Callable[[str], None] | None:
        """Wraps a callback for tokens. None stays None, since handing half a character to Python would raise."""
        if callback is None:
            return None
        pieces = self._turn.pieces = []

        def hear(piece: str) -> None:
            if not (self._is_echoed and piece == self._turn.last_text):
                pieces.append(piece)
                self._turn.generated = self._data.generated_tokens = len(pieces)
            self._is_echoed = False
            callback(piece)

        return hear

    def of_stats(self, callback: Callable[[Any], None] | None) -> Callable[[Any], None]:
        def hear(stats: Any) -> None:
            # This runs inside the user's call, which nothing may break.
            with contextlib.suppress(AttributeError):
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
