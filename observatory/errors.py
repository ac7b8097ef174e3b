"""Define the errors that observatory raises about its own input."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class ObservatoryError(Exception):
    """Something was asked of observatory that it cannot do. The message names the cause."""


class ArchiveError(ObservatoryError):
    """A file is missing, is no archive, is damaged or has a newer format."""


class ConfigError(ObservatoryError, ValueError):
    """A lens, key or value is not known."""


def unknown(what: str, name: object, known: Iterable[str]) -> ConfigError:
    """Returns the error for a name that is none of `known`, with the nearest as a suggestion."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return ConfigError(f"Unknown {what} {name!r}.{hint} Known: {', '.join(choices) or 'none'}.")
