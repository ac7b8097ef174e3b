"""Write the evidence for a fault as Markdown: all that a colleague or a coding assistant needs to write the fix."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from observatory.analysis.scores import in_words, scores_of
from observatory.analysis.unchecked import unchecked
from observatory.schema import words
from observatory.schema.findings import Finding, Proof
from observatory.schema.metrics import Score
from observatory.views import evidence
from observatory.views.prose import blocks, nested
from observatory.views.text import one_line, tree_text

if TYPE_CHECKING:
    from observatory.sessions import Session

_TOLD_IN_FULL = 3
_MOST_ATTEMPTS = 10
_HOW_TO_PROVE = (
    "Edit the script, then run `observatory prove SCRIPT`, which judges the working tree against git's HEAD, or "
    "`observatory prove --patch FILE SCRIPT`. It exits with 0 only if the fault is gone, the model still computes "
    "the same, and nothing was given up. In a notebook, use `%observatory prove`."
)


def session_markdown(session: Session) -> str:
    """The first problems come with their evidence, and notes by their titles alone."""
    findings = session.findings
    groups = nested(findings)
    problems = [group for group in groups if group[0].severity != "note"]
    parts = [
        f"## {words.markdown(session.name)}: {words.markdown(session.status)}, {words.tally(findings)}",
        *about_the_run(session, scores_of(session), unchecked(session)),
    ]
    shown: list[str] = []
    for number, (cause, effects) in enumerate(problems):
        parts += _finding(session, cause, effects, shown if number < _TOLD_IN_FULL else None)
    if not problems:  # Whoever asks for it then may have a complaint that only the table shows.
        parts += map(_section, evidence.of_the_newest_program(session))
    for note in (cause for cause, _ in groups if cause.severity == "note"):
        parts.append(_folded(f"Note: {note.title}", _explanation(note)))
    if problems:
        parts += "### How to prove a patch", words.markdown(_HOW_TO_PROVE)
    parts.append(_folded("Calls", words.fenced(tree_text(session))))
    if session.error:
        parts.append(_folded("Traceback", words.fenced(evidence.short_traceback(session.error))))
    return "\n\n".join(parts) + "\n"


def finding_markdown(session: Session, cause: Finding, effects: Sequence[Finding], run: Sequence[str]) -> str:
    """Returns what the copy button of one finding gives. `run` comes from `about_the_run`."""
    if cause.severity == "note":
        return "\n\n".join(_finding(session, cause, effects, None)) + "\n"
    parts = [*_finding(session, cause, effects, []), "### The run", *run]
    return "\n\n".join((*parts, "### How to prove a patch", words.markdown(_HOW_TO_PROVE))) + "\n"


def about_the_run(session: Session, scores: list[tuple[str, Score]], gaps: Sequence[str]) -> list[str]:
    """Returns a paragraph for the versions, one for the figures, and one for each thing that was not checked."""
    info = session.info
    versions = ", ".join(f"{name} {version}" for name, version in (info["versions"] or {}).items())
    paragraphs = [words.markdown(f"{versions}; {info['platform']}")]
    if scores:
        paragraphs.append(words.markdown(" · ".join(in_words(scores))))
    return [*paragraphs, *(f"Not checked: {words.markdown(reason)}" for reason in gaps)]


def _finding(
    session: Session, cause: Finding, effects: Sequence[Finding], shown: list[str] | None
) -> Iterator[str]:
    """`shown` has the evidence that an earlier finding came with, and is None where none is wanted."""
    yield f"### {cause.severity.capitalize()}: {words.markdown(cause.title)}"
    yield _explanation(cause)
    yield from (_folded(f"As a result: {effect.title}", _explanation(effect)) for effect in effects)
    if shown is None:
        return
    for section in evidence.sections(session, [cause, *effects]):
        if section.text not in shown:
            shown.append(section.text)
            yield _section(section)


def _section(section: evidence.Section) -> str:
    return f"{words.markdown(section.title)}:\n\n{words.fenced(section.text, 'text')}"


def _explanation(finding: Finding) -> str:
    paragraphs = (
        f"`{finding.code}` {finding.where}",
        finding.detail,
        finding.fix and f"{finding.fix_label}:\n{finding.fix}",
    )
    parts = [
        words.markdown(text) if language is None else words.fenced(text, language)
        for paragraph in paragraphs
        for text, language in blocks(paragraph)
    ]
    if finding.proof:
        parts += _proof(finding.proof, finding.proof_label)
    if tried := [f"- {words.markdown(f'{it.change}: {it.outcome}')}" for it in finding.tried]:
        parts.append(_folded(f"Also tried: {len(tried)}", "\n".join(tried[:_MOST_ATTEMPTS])))
    return "\n\n".join(parts)


def _proof(proof: Proof, label: str) -> Iterator[str]:
    def cell(text: str) -> str:
        # A bar ends a cell even inside code, where `words.markdown` leaves it as it is.
        return words.markdown(text).replace("\\|", "|").replace("|", "\\|")

    rows = (f"| {cell(it.name)} | {cell(it.before)} | {cell(it.after)} |" for it in proof.rows)
    yield "\n".join((f"| {label} | Without the fix | With it |", "|---|---|---|", *rows))
    yield from (f"{heading}: {words.markdown(text)}" for heading, text in proof.remarks)


def _folded(title: str, body: str) -> str:
    """Markdown has no fold of its own. Inside a summary only HTML is markup."""
    summary = re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(one_line(title)))
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"
