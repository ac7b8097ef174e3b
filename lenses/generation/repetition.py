"""A native runner gives text and times, but no ids or logits. So the worker makes its calls of the program again."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from observatory.formats.pte import digest_of
from observatory.pipeline import NotReplayable, Sample

from .answers import TurnTokens
from .positions import DecoderCall
from .runners import NativeRunner, Turn
from .tokenizers import Tokenizer

if TYPE_CHECKING:
    from torch import Tensor

_TEXT, _PIXELS, _SOUND = "token_embedding", "vision_encoder", "audio_encoder"
"""These are the methods through which a multimodal runner puts each kind of input."""
_NO_TOKEN = -1
"""This stands for a position that holds part of an image or a sound."""


class Repetition:
    """Makes the calls that a native runner would have made for its turns."""

    def __init__(self, runner: NativeRunner, tokenizer: Tokenizer) -> None:
        if (decoder := runner.decoder) is None or len(decoder.inputs) > (
            1 if decoder.position is None else 2
        ):
            raise NotReplayable("its program takes more than tokens and a position")
        if digest_of(runner.model) != runner.digest:
            raise NotReplayable("its program's file has changed since")
        self._decoder, self._tokenizer = decoder, tokenizer
        self._program = _loaded(runner.model, runner.data.split(os.pathsep) if runner.data else [])
        self.calls: list[DecoderCall] = []
        self.prompt = 0
        """This is the call that predicts the last turn's first token."""
        self.tokens: list[int] = []

    def repeat(self, turns: Sequence[Turn], most: int) -> TurnTokens:
        """Follows the last turn's answer for at most that many tokens."""
        for turn in turns:
            self._prefill(turn)
            self.prompt, self.tokens = len(self.calls) - 1, []
            answer = TurnTokens(turn, self._tokenizer, self._logits)
            for token in itertools.islice(answer.tokens(), most if turn is turns[-1] else None):
                self.tokens.append(token)  # One by one, since the next token's logits depend on it.
            self._catch_up(self.tokens[:-1])
        return answer

    def _logits(self) -> Tensor:
        self._catch_up(self.tokens)
        assert self.calls[-1].logits is not None
        return self.calls[-1].logits

    def _catch_up(self, answer: list[int]) -> None:
        """A token is fed only once another follows it, as a runner never feeds its last."""
        for token in answer[len(self.calls) - 1 - self.prompt :]:
            self._feed_tokens([token])

    def _prefill(self, turn: Turn) -> None:
        for part in turn.parts(self._tokenizer):
            if isinstance(part, list):
                self._feed_tokens(part)
            elif part.is_image():
                self._feed_encoded(_PIXELS, self._pixels(part.get_image()))
            elif part.is_audio():
                sound = part.get_audio()
                shape = sound.batch_size, sound.n_bins, sound.n_frames
                self._feed_encoded(_SOUND, _values(sound).reshape(shape))
            else:
                raise NotReplayable("an input is neither text, tokens, an image nor a spectrogram")

    def _feed_tokens(self, ids: list[int]) -> None:
        import torch

        if self._decoder.takes_embeddings:
            self._feed_encoded(_TEXT, torch.tensor([ids]), ids)
            return
        for chunk in _chunks(ids, self._decoder.bound):
            earlier = [] if self._decoder.has_cache else [it for call in self.calls for it in call.ids]
            call = self._next_call(torch.tensor([earlier + chunk]), chunk)
            call.whole = None if self._decoder.has_cache else earlier + chunk
            self._execute(call)

    def _feed_encoded(self, method: str, value: Tensor, ids: list[int] | None = None) -> None:
        embeddings = self._program.load_method(method).execute([value])[0].clone()
        call = self._next_call(embeddings, ids or [_NO_TOKEN] * embeddings.shape[1])
        call.encoded = Sample([value], method=method)
        self._execute(call)

    def _next_call(self, given: Tensor, ids: list[int]) -> DecoderCall:
        position = self.calls[-1].end if self.calls else 0
        return DecoderCall(self._decoder, ids, position, position, inputs=self._decoder.call(given, position))

    def _execute(self, call: DecoderCall) -> None:
        outputs = self._program.load_method(self._decoder.method).execute(call.inputs)
        call.logits = call.last_logits(outputs).clone()
        self.calls.append(call)

    def _pixels(self, image: Any) -> Tensor:
        pixels = _values(image).reshape(image.channels, image.height, image.width)
        is_batched = len(self._program.metadata(_PIXELS).input_tensor_meta(0).sizes()) == 4
        return pixels.unsqueeze(0) if is_batched else pixels


def _loaded(model: str, data_files: list[str]) -> Any:
    from executorch.runtime import Runtime

    if len(data_files) <= 1:
        return Runtime.get().load_program(model, **({"data_path": data_files[0]} if data_files else {}))
    # The Python runtime takes only one file, and keeps it open.
    with tempfile.NamedTemporaryFile(suffix=".ptd") as merged:
        _merged(data_files).write_to_file(merged)
        merged.flush()
        return Runtime.get().load_program(model, data_path=merged.name)


def _merged(data_files: list[str]) -> Any:
    from executorch.exir._serialize._cord import Cord
    from executorch.exir._serialize.data_serializer import DataPayload
    from executorch.extension.flat_tensor.serialize.serialize import FlatTensorSerializer

    serializer, buffers, entries = FlatTensorSerializer(), list[bytes](), {}
    for path in data_files:
        payload = serializer.deserialize(Cord(Path(path).read_bytes()))
        for key, entry in payload.named_data.items():
            entries[key] = replace(entry, buffer_index=len(buffers) + entry.buffer_index)
        buffers += payload.buffers
    return serializer.serialize(DataPayload(buffers, entries))


def _values(medium: Any) -> Tensor:
    import torch

    if medium.is_float():
        return torch.tensor(medium.float_data, dtype=torch.float32)
    return torch.tensor(medium.uint8_data, dtype=torch.uint8)


def _chunks(ids: list[int], size: int) -> Iterator[list[int]]:
    return (ids[start : start + size] for start in range(0, len(ids), size))
