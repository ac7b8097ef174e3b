"""Define the parts of findings, as every renderer lays them out."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from observatory.schema.findings import Finding

_FENCED = re.compile(r"^(`{3,})([\w+-]*)\n(.*?)\n\1$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    text: str
    language: str | None = None
    """It is None for a paragraph, in which backticks mark code."""


def blocks(text: str) -> list[Block]:
    """Returns the paragraphs, and the fenced code between them."""
    found: list[Block] = []
    start = 0
    for fence in _FENCED.finditer(text):
        found += Block(text[start : fence.start()].strip()), Block(fence[3], fence[2])
        start = fence.end()
    return [block for block in (*found, Block(text[start:].strip())) if block.text]


def nested(findings: Iterable[Finding]) -> list[tuple[Finding, list[Finding]]]:
    """Returns each finding with the consequences below it. One whose cause is not in the list stands by itself."""
    groups: list[list[Finding]] = []
    for finding in findings:
        if groups and any(above.code == finding.follows for above in groups[-1]):
            groups[-1].append(finding)
        else:
            groups.append([finding])
    return [(cause, effects) for cause, *effects in groups]


def causes_left_out(shown: Sequence[Finding], every: Iterable[Finding]) -> dict[Finding, Finding]:
    """Maps each consequence that is shown without its cause to that cause."""
    return {
        effect: cause
        for cause, effects in nested(every)
        if cause not in shown
        for effect in effects
        if effect in shown
    }


def follows_from(cause: Finding) -> str:
    return f"That is a result of this {cause.severity}: {cause.title.rstrip('.')}."


def finding_lines(findings: Iterable[Finding]) -> Iterator[str]:
    for cause, effects in nested(findings):
        yield str(cause)
        yield from (f"  As a result: {effect.title} [{effect.code}]" for effect in effects)
