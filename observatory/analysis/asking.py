"""Ask a lens about a session, such that its failure costs only its own answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from observatory.analysis.problems import strict
from observatory.errors import ArchiveError
from observatory.lens_code import unhooked

T = TypeVar("T")


def ask(
    question: Callable[[], Iterable[T]], kind: type[T], instead: Callable[[str], T] | None = None
) -> list[T]:
    """Returns all that `question` yields, each a `kind`. If it raises, `instead` makes one more item that says so."""
    answers: list[T] = []
    try:
        with unhooked():
            for answer in question() or ():
                if not isinstance(answer, kind):
                    raise TypeError(f"it yielded a {type(answer).__name__}, not a {kind.__name__}")
                answers.append(answer)
    except ArchiveError:
        raise
    except Exception as error:
        if strict():
            raise
        if instead:
            answers.append(instead(f"{type(error).__name__}: {error}"))
    return answers
