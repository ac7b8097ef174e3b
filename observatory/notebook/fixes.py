"""Proved fixes in a notebook."""

from __future__ import annotations

from observatory.errors import ObservatoryError
from observatory.sessions import Session
from observatory.views.corrections import show_correction


def show_corrections(session: Session) -> None:
    """Under the findings that a cell drew, the corrected cells. They hold the user's code, so no archive has them."""
    fixes = getattr(session._lenses().get("cures"), "new_fixes", [])
    while fixes:
        show_correction(fixes.pop(0), with_verdict=False)


def fix_of(session: Session, arguments: str) -> object:
    """What `%observatory fix` shows."""
    if not hasattr(session, "fix"):
        raise ObservatoryError("The lens that tries cures is switched off.")
    return session.fix(target_db=_target_db_in(arguments))


def _target_db_in(arguments: str) -> float | None:
    number = arguments.removeprefix("--target-db").strip(" =")
    try:
        return float(number) if number else None
    except ValueError:
        raise ObservatoryError(
            f"`%observatory fix` takes nothing, or an SQNR in dB; not {arguments!r}."
        ) from None
