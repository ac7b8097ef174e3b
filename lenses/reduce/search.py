"""Find a small part of a list for which a test still fails."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence


def smaller_and_smaller(
    units: list[str], fails: Callable[[list[str]], bool], suspects: Sequence[list[str]] = ()
) -> Iterator[list[str]]:
    """Yields each improvement, so that a caller who stops early has the best so far.

    Halving finds one bad operator among n in at most 2·log2(n) trials, most of them on small parts. Where the
    fault needs operators in both halves, ever smaller stretches are taken out instead, as in delta debugging.
    """
    tried = {tuple(units): True, (): False}

    def check(part: list[str]) -> bool:
        if tuple(part) not in tried:
            tried[tuple(part)] = fails(part)
        return tried[tuple(part)]

    if suspect := next(filter(check, suspects), None):
        yield (units := suspect)
    while len(units) > 1 and (half := next(filter(check, _halves(units)), None)):
        yield (units := half)
    stretch = max(1, len(units) // 4)
    while len(units) > 1:
        start, before = 0, len(units)
        while start < len(units):
            if check(rest := units[:start] + units[start + stretch :]):
                yield (units := rest)
            else:
                start += stretch
        if stretch == 1 and len(units) == before:
            return
        stretch = max(1, stretch // 2)


def _halves(units: list[str]) -> tuple[list[str], list[str]]:
    return units[: len(units) // 2], units[len(units) // 2 :]
