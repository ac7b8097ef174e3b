"""Turn ids into text and back. A tokenizer is native code or the user's, so it is used only in the worker."""

from __future__ import annotations

import contextlib
from typing import Any

from observatory.pipeline import NotReplayable

# In the order in which the native runner tries them.
_KINDS = ("CppHFTokenizer", "CppTiktoken", "CppSPTokenizer", "CppLlama2cTokenizer")


def is_tokenizer(value: object) -> bool:
    """Judges by the class alone, since to ask the object could run the user's code."""
    kind = type(value)
    return ("Tokenizer" in kind.__name__ or kind.__name__ == "SentencePieceProcessor") and hasattr(
        kind, "decode"
    )


class Tokenizer:
    """Gives ExecuTorch's tokenizers and the user's own one interface."""

    def __init__(self, source: Any) -> None:
        """`source` is a path, an object of the user's, or None."""
        self._inner = _loaded(source) if isinstance(source, str) else source
        self._is_native = type(self._inner).__module__.endswith("_cpp")

    @property
    def size(self) -> int:
        return int(self._inner.vocab_size())

    def encode(self, text: str, bos: int, eos: int) -> list[int]:
        return list(self._inner.encode(text, bos, eos))

    def piece(self, token: int) -> str:
        """Returns a token's text, or its id in brackets where it has none."""
        return f"[{token}]" if (text := self.text_of(token)) is None else text

    def text_of(self, token: int) -> str | None:
        with contextlib.suppress(Exception):  # Half a character, an id that it lacks, or no tokenizer at all.
            if self._is_native:
                return str(self._inner.decode(token))
            # Some put a space only between two tokens, and some leave special ones out.
            alone, twice = (str(self._inner.decode([token] * count)) for count in (1, 2))
            if text := twice.removeprefix(alone):
                return text
        return None


def _loaded(path: str) -> Any:
    import pytorch_tokenizers

    for kind in _KINDS:
        with contextlib.suppress(RuntimeError, ValueError):
            tokenizer = getattr(pytorch_tokenizers, kind)()
            tokenizer.load(path)
            return tokenizer
    raise NotReplayable(f"`{path}` is in no format of tokenizer that ExecuTorch reads")
