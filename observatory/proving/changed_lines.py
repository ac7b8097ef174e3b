"""Find which lines of a Python file a patch touches. Indentation counts only where it moves a line to another block."""

from __future__ import annotations

import difflib
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field

Lines = Sequence[bytes]


@dataclass
class ChangedLines:
    """These are the numbers of lines on one side of a patch."""

    added: set[int] = field(default_factory=set)
    """The other side lacks these."""
    affected: set[int] = field(default_factory=set)
    """Both sides have these, but they are in another block, or beside code that only the other side has."""


def changed_lines(own: Lines, other: Lines) -> ChangedLines:
    stripped = [it.strip() for it in own], [it.strip() for it in other]
    matcher = difflib.SequenceMatcher(None, *stripped, autojunk=False)
    found, twins = ChangedLines(), dict[int, int]()
    for kind, start, end, other_start, other_end in matcher.get_opcodes():
        if kind == "equal":
            twins.update(zip(range(start, end), range(other_start, other_end), strict=True))
            continue
        added = [at for at in range(start, end) if _is_code(own[at])]
        found.added.update(at + 1 for at in added)
        removed = next(filter(_is_code, other[other_start:other_end]), None)
        if removed and all(own[at].split()[0] == b"pass" for at in added):
            found.affected.add(_line_beside(own, start, _depth(removed)))
    found.affected.update(_moved(own, other, twins))
    return found


def _moved(own: Lines, other: Lines, twins: dict[int, int]) -> Iterator[int]:
    """A block that is only put under a new `with` or `if` has not moved, since that head is a change of its own."""
    shared = set(twins.values())
    for at, other_at in twins.items():
        is_reindented = _is_code(own[at]) and _depth(own[at]) != _depth(other[other_at])
        if is_reindented and twins.get(_head_of(own, at, twins), -1) != _head_of(other, other_at, shared):
            yield at + 1


def _head_of(lines: Lines, at: int, among: Container[int]) -> int:
    """Returns the index of the innermost of those lines whose block holds this one, or -1."""
    depth = _depth(lines[at])
    for earlier in reversed(range(at)):
        if _is_code(lines[earlier]) and _depth(lines[earlier]) < depth:
            if earlier in among:
                return earlier
            depth = _depth(lines[earlier])
    return -1


def _line_beside(lines: Lines, gap: int, depth: int) -> int:
    """Returns the number of a line in the block that code was removed from: the next, or else the one before."""
    after = next((at for at in range(gap, len(lines)) if _is_code(lines[at])), None)
    if after is not None and _depth(lines[after]) == depth:
        return after + 1
    before = (at for at in reversed(range(gap)) if _is_code(lines[at]) and _depth(lines[at]) <= depth)
    return next(before, -1) + 1


def _is_code(line: bytes) -> bool:
    return line.strip()[:1] not in (b"", b"#")


def _depth(line: bytes) -> int:
    return len(line) - len(line.lstrip())
