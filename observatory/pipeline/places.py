"""Note where in the user's source a call was made, exactly enough to rewrite it."""

from __future__ import annotations

import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType

from observatory.recording.sites import display_name, end_of_call, is_users
from observatory.schema.findings import Where

_INSTALLED = re.compile(r"[\\/](site|dist)-packages[\\/]")
_MOST_FRAMES = 8
"""A patch follows an argument only a few callers up, and a deep recursion would make every call slow to note."""
_TIMED = ("<timed exec>", "<timed eval>")
"""These are the files under which IPython's `%time` compiles its code."""


@dataclass(frozen=True)
class Frame:
    """Locates one call expression. Python 3.10 knows only its line."""

    file: str
    line: int
    end: tuple[int, int] | None = None
    """This is the line on which it ends, and the offset there in UTF-8 bytes."""


@dataclass(frozen=True)
class Place:
    frames: tuple[Frame, ...]
    """These are the user's own calls that led to it, innermost first."""
    library: str = ""
    """Where a library made the call, this is the function of that library which the user called."""
    arguments: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """This is the command line of the program that made it, which may name the file with its settings."""

    @property
    def where(self) -> Where:
        return Where(file=display_name(self.frames[0].file), line=self.frames[0].line)


@dataclass(frozen=True)
class CallSite:
    """Describes a call as the user wrote it."""

    name: str
    parameters: tuple[str, ...]
    """These parameters may be given by position."""
    place: Place | None
    """An object whose making was not seen has no place."""

    def __str__(self) -> str:
        return f"`{self.name}`"


@dataclass(frozen=True)
class Definition:
    """Describes one of the user's functions, in the text of its whole file."""

    name: str
    file: str
    line: int
    """This is the line of its first decorator, or else of its `def`."""
    text: str = field(repr=False, compare=False)
    shown_file: str = field(compare=False)
    shown_name: str = field(compare=False)

    @classmethod
    def of(cls, function: FunctionType) -> Definition:
        code, name = function.__code__, function.__qualname__.rpartition("<locals>.")[2]
        file = code.co_filename
        linecache.checkcache(file)
        text = "".join(linecache.getlines(file))
        return cls(code.co_name, file, code.co_firstlineno, text, display_name(file), name)

    def is_of(self, code: CodeType) -> bool:
        return (code.co_firstlineno, code.co_name, code.co_filename) == (self.line, self.name, self.file)

    @property
    def site(self) -> CallSite:
        return CallSite(self.name, (), Place((Frame(self.file, self.line),)))


def with_nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yields the code, and then that of each comprehension, lambda and function inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested_code(constant)


def is_the_users_file(file: str) -> bool:
    return not _INSTALLED.search(file)


def here() -> Place | None:
    """Returns the place of the hooked call that is under way."""
    frames: list[Frame] = []
    library = ""
    timed_line = 0
    for frame, line in traceback.walk_stack(sys._getframe(1)):
        if frame.f_code.co_filename in _TIMED and frame.f_code.co_name == "<module>":
            timed_line = line
        elif is_users(frame) and is_the_users_file(frame.f_code.co_filename):
            if timed_line:  # That code is a string in this line's magic.
                frames.append(Frame(frame.f_code.co_filename, line + timed_line - 1))
            else:
                frames.append(Frame(frame.f_code.co_filename, line, end_of_call(frame)))
            timed_line = 0
            is_the_script = frame.f_code.co_name == "<module>" and _package_of(frame) == "__main__"
            if is_the_script or len(frames) == _MOST_FRAMES:  # Above the script is only what started it.
                break
        elif not (frames or timed_line) and _package_of(frame) not in ("observatory", "wrapt", "contextlib"):
            library = f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}"
    return Place(tuple(frames), library, tuple(sys.argv[1:])) if frames else None


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
