"""Work out which tokens a native runner chose. It tells only their text: piece by piece, all at once, or not at all."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from observatory.pipeline import NotReplayable

from .runners import Turn, ignoring_spaces
from .tokenizers import Tokenizer

if TYPE_CHECKING:
    from torch import Tensor

_CANDIDATES_READ = 4000
"""A sampled token is looked for among this many of the likeliest. Decoding a whole vocabulary is slow."""
_RIVALS = 20
"""Only this many tokens are considered for a near tie, since each has to be decoded at every step."""
_ROUNDING_REACHES = math.log(10)
"""Another machine's rounding may put a token first that has a tenth of the first one's probability here."""


class TurnTokens:
    """Recovers the tokens of one turn. `logits` gives the program's logits after the tokens yielded so far."""

    def __init__(self, turn: Turn, tokenizer: Tokenizer, logits: Callable[[], Tensor]) -> None:
        self._turn, self._tokenizer, self._logits = turn, tokenizer, logits
        self.rest = ""
        """This is the text from the first token that the program, run again, would not choose."""
        self.is_certain = True
        """This says whether the text before `rest` can be read in only one way."""

    def tokens(self) -> Iterator[int]:
        turn = self._turn
        if turn.pieces is not None:
            return (self._with_the_text(piece) for piece in turn.pieces)
        if turn.answer is None:
            return (int(self._logits().argmax()) for _ in range(turn.generated))
        return self._encoded(turn.answer) if turn.is_sampled else self._greedy(turn.answer)

    def _with_the_text(self, piece: str) -> int:
        """Returns the likeliest token with this text. Some tokenizers drop a space from a token that stands alone."""
        logits = self._logits()
        candidates: list[int] = logits.topk(min(len(logits), _CANDIDATES_READ)).indices.tolist()
        for wanted in (piece, piece.removeprefix(" ")):
            for token in candidates:
                if self._tokenizer.piece(token) == wanted:
                    return token
        raise NotReplayable("the program, run again, does not offer the token that the runner gave")

    def _encoded(self, text: str) -> Iterator[int]:
        """Encodes the text after the prompt, since some tokenizers put a space before a text that stands alone."""
        lead = self._tokenizer.encode(self._turn.last_text, 0, 0) if self._turn.last_text else []
        whole = self._tokenizer.encode(self._turn.last_text + text, 0, 0)
        ids = whole[len(lead) :] if whole[: len(lead)] == lead else self._tokenizer.encode(text, 0, 0)
        return iter(ids[: self._turn.generated or None])

    def _greedy(self, text: str) -> Iterator[int]:
        at, count = 0, 0
        while text[at:].strip() and count < (self._turn.generated or math.inf):
            values, best = (logits := self._logits().float()).topk(min(len(logits), _RIVALS))
            rivals: list[int] = best[values > values[0] - _ROUNDING_REACHES].tolist()
            pieces = {token: self._tokenizer.text_of(token) for token in (int(logits.argmax()), *rivals)}
            fits = {token: found for token, piece in pieces.items() if (found := _found(piece, text, at))}
            # A runner leaves out, or prints in halves, what is no whole character.
            self.is_certain &= len(fits) <= 1 and all(map(_is_printed, pieces.values()))
            if not fits:
                # The last token may be the end of the text, which not every tokenizer spells.
                self.rest = "" if count + 1 == self._turn.generated else text[at:]
                return
            token = next(iter(fits))
            at, count = fits[token].end(), count + 1
            yield token


def _is_printed(piece: str | None) -> bool:
    return piece is not None and "\ufffd" not in piece and "".join(piece.split()).isprintable()


def _found(piece: str | None, text: str, at: int) -> re.Match[str] | None:
    return None if piece is None else ignoring_spaces(piece).match(text, at)
