"""Ask a lens about a session, such that its failure costs only its own answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from observatory.analysis.problems import strict
from observatory.errors import ArchiveError
from observatory.recording.hooks import unhooked

T = TypeVar("T")


def ask(question: Callable[[], Iterable[T]], instead: Callable[[str], T] | None = None) -> list[T]:
    """All that `question` yields. If it raises, `instead` makes one more item that says so."""
    answers: list[T] = []
    try:
        with unhooked():
            answers.extend(question() or ())
    except ArchiveError:
        raise
    except Exception as error:
        if strict():
            raise
        if instead:
            answers.append(instead(f"{type(error).__name__}: {error}"))
    return answers
