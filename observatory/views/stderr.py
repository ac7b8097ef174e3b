"""Write observatory's own lines to stderr, so that stdout stays the user's."""

import sys
from collections.abc import Callable

from observatory.schema.printable import printable

_LONGEST_PROGRESS = 200

progress_bar: Callable[[str], None] | None = None
"""While a notebook's cell runs, progress goes here, since a notebook paints stderr as if it were an error."""


def say(text: object) -> None:
    print(f"observatory: {printable(text).strip()}", file=sys.stderr, flush=True)


def say_progress(text: str) -> None:
    """Tells what is being done, on one short line, whatever error that quotes."""
    tell = progress_bar or say
    tell(" ".join(printable(text).split())[:_LONGEST_PROGRESS])
