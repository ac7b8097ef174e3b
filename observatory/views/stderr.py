"""Observatory's own lines, which go to stderr so that stdout stays the user's."""

import sys

from observatory.schema.printable import printable

_LONGEST_PROGRESS = 160


def say(text: object) -> None:
    print(f"observatory: {printable(text).strip()}", file=sys.stderr, flush=True)


def say_progress(text: str) -> None:
    """On one short line, whatever error it quotes."""
    say(" ".join(printable(text).split())[:_LONGEST_PROGRESS])
