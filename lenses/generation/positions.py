"""Check whether each call's position goes on from the tokens before it.

A position may rightly go back: for a new prompt, after padding, to reuse a prefix, or when speculative tokens are
refused. So a jump is a fault only with evidence that the caller meant to go on, chiefly that it feeds the very token
which the call before predicted.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from observatory.pipeline import Sample

from .decoders import Decoder

if TYPE_CHECKING:
    from torch import Tensor

_LIKELY_TOKENS = 5
"""A loop that samples may feed back any of the likeliest few tokens, so all of them count as predicted."""
_ONE_IN = 1000
"""In a small vocabulary fewer tokens count as predicted, or chance would be evidence."""


class Move(enum.Enum):
    """Says how a call's position relates to the call before it."""

    CONTINUES = enum.auto()
    RESTARTS = enum.auto()
    JUMPS = enum.auto()
    STRAYS = enum.auto()
    """The position jumps, and there is evidence that the caller did not mean it to."""


@dataclass
class DecoderCall:
    """Describes one call of a decoder."""

    decoder: Decoder
    ids: list[int]
    position: int
    meant: int
    """This is the position that it would have, had no call strayed."""
    record: int | None = None
    seconds: float = 0.0
    inputs: list[Any] | None = None
    logits: Tensor | None = None
    """These are the logits of its last token. They and `inputs` are kept for the first calls only."""
    whole: list[int] | None = None
    """A model without a cache is given all of these tokens, of which `ids` are the new ones."""
    encoded: Sample | None = None
    """For a decoder that takes embeddings, this is the call of the method that made them."""
    caller: int = 0
    """Calls that the same lines of code made have the same number here."""

    def last_logits(self, outputs: list[Any]) -> Tensor:
        """Picks the logits of this call's last token from its outputs."""
        return self.decoder.row(outputs, len(self.whole or self.ids))

    @property
    def top(self) -> int:
        return -1 if self.logits is None else int(self.logits.float().argmax())

    @property
    def end(self) -> int:
        return self.position + len(self.ids)


class Positions:
    """Follows the positions that are written in one cache."""

    def __init__(self) -> None:
        self._slots: dict[int, int] = {}
        self._jumps = self._strays = 0
        self._has_strayed = self._has_stood = False
        self._decoded = 0

    @property
    def are_wrong(self) -> bool:
        """Says whether a third of the jumps strayed. Among very many, a few feed the predicted token by chance."""
        return self._strays * 3 >= self._jumps > 0

    def move(self, before: DecoderCall | None, outputs: list[Any], ids: list[int], position: int) -> Move:
        """Classifies a call. `outputs` are those of the call `before`, which loses its padding here."""
        move = self._classify(before, outputs, ids, position) if before else Move.RESTARTS
        if move is Move.RESTARTS:
            self._has_strayed, self._decoded = False, 0
        self._has_strayed |= move is Move.STRAYS
        self._has_stood = bool(before and move is not Move.CONTINUES and position == before.position)
        self._decoded += move is Move.CONTINUES and len(ids) == 1
        self._slots.update(enumerate(ids, position))
        return move

    def _classify(self, before: DecoderCall, outputs: list[Any], ids: list[int], position: int) -> Move:
        if position == before.end or self._slides(before, position):
            return Move.CONTINUES
        if _is_padded_from(before, position):
            del before.ids[position - before.position :]
            return Move.CONTINUES
        stands = position == before.position and len(ids) == len(before.ids)
        if position == 0 and len(ids) > 1:
            return Move.JUMPS if stands and ids == before.ids else Move.RESTARTS
        is_known = all(self._slots.get(at) == it for at, it in enumerate(ids, position))
        if not is_known or self._has_strayed:
            is_stray = bool(outputs) and self._has_evidence(before, outputs, ids, position)
            self._jumps += 1
            self._strays += is_stray
            if is_stray:
                return Move.STRAYS
        return Move.RESTARTS if position == 0 and not stands else Move.JUMPS

    def _has_evidence(self, before: DecoderCall, outputs: list[Any], ids: list[int], position: int) -> bool:
        rows = before.decoder.rows(outputs)
        if before.position < position < before.end:
            # Speculation needs the logits of every token, and goes on with the one that they predict there.
            return len(rows) == 1 or (
                _predicts(rows[len(before.ids) - 1], ids[0])
                and not _predicts(rows[position - before.position - 1], ids[0])
            )
        is_stuck = self._has_stood and position == before.position > 0 and len(ids) == 1
        last = before.decoder.row(outputs, len(before.ids))
        return position == before.end + 1 or is_stuck or _predicts(last, ids[0])

    def _slides(self, before: DecoderCall, position: int) -> bool:
        """A window of the user's own that is full wraps around, or shifts and takes each token at its end."""
        decoder = before.decoder
        is_full = decoder.context is None and before.end in decoder.buffer_sizes and self._decoded > 1
        return is_full and not self._has_strayed and position in (0, before.end - 1)


def _is_padded_from(before: DecoderCall, position: int) -> bool:
    rest = before.ids[position - before.position :] if before.position < position < before.end else []
    return len(set(rest)) == 1 and (before.decoder.is_static or len(rest) > 1)


def _predicts(logits: Tensor, token: int) -> bool:
    likely = max(1, min(_LIKELY_TOKENS, len(logits) // _ONE_IN))
    return token in logits.float().topk(likely).indices.tolist()
