"""Describe an exception as data, and the lines of code that it passed through."""

from __future__ import annotations

from dataclasses import dataclass, field

from observatory.schema.findings import Where

_LONGEST_LINE = 300


@dataclass(frozen=True)
class Site:
    """This is a line of the user's code. In a notebook `file` reads `Cell In[3]`."""

    file: str
    line: int
    function: str = ""
    code: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def where(self) -> Where:
        return Where(file=self.file, line=self.line)


@dataclass(frozen=True)
class Raised:
    """This is one exception of a chain."""

    type: str
    message: str
    frames: list[Site]


@dataclass(frozen=True)
class Failure:
    chain: list[Raised]
    """The chain begins with the exception that the user saw, and goes on with its cause, and so on."""
    where: Where = field(default_factory=Where)
    """This is the graph node that was being handled, if one was."""

    @property
    def cause(self) -> Raised:
        return self.chain[-1]

    def __str__(self) -> str:
        first_line = next(iter(self.cause.message.strip().splitlines()), "").rstrip(": ")
        if len(first_line) > _LONGEST_LINE:
            first_line = first_line[:_LONGEST_LINE].rsplit(" ", 1)[0] + "…"
        return f"{self.cause.type}: {first_line}" if first_line else self.cause.type

    def traceback(self) -> str:
        def text(raised: Raised) -> str:
            frames = (
                f'  File "{at.file}", line {at.line}, in {at.function}\n    {at.code}\n'
                for at in raised.frames
            )
            return f"Traceback (most recent call last):\n{''.join(frames)}{raised.type}: {raised.message}\n"

        return "\nThat led to:\n\n".join(map(text, reversed(self.chain)))
