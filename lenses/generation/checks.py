"""Check a generation in the worker, once it is over."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from observatory.lens import failure_of
from observatory.pipeline import NotReplayable, Sample
from observatory.schema.generation import Generation, Text

from .positions import DecoderCall
from .repetition import Repetition
from .runners import NativeRunner, Turn
from .tokenizers import Tokenizer

if TYPE_CHECKING:
    from observatory.pipeline.keeping import ShippedMethod

_STEPS_BETWEEN_REPORTS = 8
"""Each report is pickled and stored, so not every step sends one."""


@dataclass
class GenerationCheck:
    """Compares one generation with the float model. Calling it does the work."""

    data: Generation
    methods: Mapping[str, ShippedMethod]
    """There are no methods for a program that this session did not lower."""
    tokenizer: Any
    most_steps: int
    unstored: Sequence[str] = ()
    """These are the buffers whose zeros are not in the `.pte`, if no earlier check has tried them."""
    calls: Sequence[DecoderCall] = ()
    prompt: int = 0
    others: Sequence[Sample] = ()
    runner: NativeRunner | None = None
    turns: Sequence[Turn] = ()
    text: Text = field(default_factory=Text)

    def __call__(self) -> Iterator[tuple[Generation, Text]]:
        """Yields the record's data and the text as they grow, since time may run out."""
        try:
            for count, _ in enumerate(self._work()):
                if count % _STEPS_BETWEEN_REPORTS == 0 or self.data.departure:
                    yield self.data, self.text
        except Exception as error:
            why = error if isinstance(error, NotReplayable) else failure_of(error)
            # A reference that is given the right positions meets the end of its context first.
            if not (self.data.steps and self.data.misplaced):
                self.data.unchecked = str(why).rstrip(".")
        yield self.data, self.text

    def _work(self) -> Iterator[None]:
        import torch

        from .origins import read_before_written
        from .reference import Replay, compare_steps

        torch.set_grad_enabled(False)
        tokenizer = Tokenizer(self.tokenizer)
        if self.runner and self.methods:
            self._repeat(self.runner, tokenizer)
        if not self.text.pieces:
            self._fill_in_text(tokenizer)
        if not (self.methods and self.calls):
            return
        replay = Replay(self.data, self.calls, self.prompt, self.methods, self.others)
        self.data.unwritten = read_before_written(replay, self.unstored)
        yield
        yield from compare_steps(replay, tokenizer, self.text)

    def _repeat(self, runner: NativeRunner, tokenizer: Tokenizer) -> None:
        again = Repetition(runner, tokenizer)
        answer = again.repeat(self.turns, self.most_steps)
        self.calls, self.prompt = again.calls, again.prompt
        if self.turns[-1].answer is not None:
            self.text.pieces = list(map(tokenizer.piece, again.tokens))
            if answer.rest:
                self.text.pieces.append(answer.rest)
        if answer.rest:
            self.data.unchecked = f"from token {len(again.tokens) + 1} on, its tokens are not known"
            is_evidence = runner.kind is None and answer.is_certain
            self.data.device_differs = len(again.tokens) if is_evidence else None
        elif (self.data.generated_tokens or 0) > self.most_steps:
            self.data.unchecked = "it has more tokens than `generation.steps`"

    def _fill_in_text(self, tokenizer: Tokenizer) -> None:
        """Spells out the prompt and the answer. The token that a step gave is the one that the next was fed."""
        calls = [it for it in self.calls if it.logits is not None]
        prompt = (token for call in calls[: self.prompt + 1] for token in call.ids)
        self.text.prompt = self.text.prompt or "".join(map(tokenizer.piece, prompt))
        for call, following in zip(calls[self.prompt :], [*calls[self.prompt + 1 :], None], strict=False):
            token = following.ids[0] if following and len(following.ids) == 1 else call.top
            self.text.pieces.append(tokenizer.piece(token))
