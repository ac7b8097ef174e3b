"""Offer proved fixes in a notebook."""

from __future__ import annotations

from observatory.errors import ObservatoryError
from observatory.schema.words import listed
from observatory.sessions import Session

_KEYWORDS = {f"--target-{name}": f"target_{name}" for name in ("db", "top1", "mb", "ms")}


def show_corrections(session: Session) -> None:
    """Shows the corrected cells under a cell's findings. They hold the user's code, so no archive has them."""
    fixes = getattr(session._lenses().get("cures"), "new_fixes", [])
    while fixes:
        fixes.pop(0)._show(with_verdict=False)


def fix_of(session: Session, arguments: str) -> object:
    """Returns what `%observatory fix` shows."""
    if not hasattr(session, "fix"):
        raise ObservatoryError("The lens that tries cures is switched off.")
    return session.fix(**_targets_in(arguments))


def _targets_in(arguments: str) -> dict[str, float]:
    """Returns them as keywords of `session.fix`. A number by itself is an SQNR."""
    words = arguments.replace("=", " ").split()
    if len(words) % 2:
        words.insert(0, "--target-db")
    try:
        return {_KEYWORDS[flag]: float(number) for flag, number in zip(words[::2], words[1::2], strict=True)}
    except (KeyError, ValueError):
        raise ObservatoryError(
            f"`%observatory fix` takes nothing, an SQNR in dB, or any of {listed(_KEYWORDS)} with a number; "
            f"not {arguments!r}."
        ) from None
