"""Keep the source around each warning and error, so that the archive alone is enough to write the fix."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Iterable

from observatory.recording.sites import users_sources
from observatory.schema.findings import Excerpt, Finding

_MOST_EXCERPTS = 12
_LINES_AROUND = 12
_LONGEST_LINE = 200
_COMMENT_OR_STRING = re.compile(
    r"""#.*|(?P<quote>"{3}|'{3}|"|')(?P<text>(?:\\.|(?!(?P=quote)).)*)(?P=quote)?"""
)
_EQUATION = re.compile(r"[\w .,()]*->[\w .,()]*", re.ASCII)
_IN_A_CALL_THAT_TAKES_ONE = re.compile(
    r"\b(?i:einsum|einmix|rearrange|reduce|repeat)\((?:[^()]|\([^()]*\))*\Z"
)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def excerpts_for(findings: Iterable[Finding]) -> list[Excerpt]:
    places = dict.fromkeys(
        (it.where.file, it.where.line)
        for it in findings
        if it.severity != "note" and it.where.file and it.where.line
    )
    if not places:
        return []
    cells = {name: text for name, text, _ in users_sources()}
    found = []
    for file, line in list(places)[:_MOST_EXCERPTS]:
        # A finding may quote a path from a log. Only code that this process has run is read.
        text = cells.get(file) or ("".join(linecache.getlines(file)) if file in linecache.cache else "")
        if excerpt := _excerpt(file, line, text):
            found.append(excerpt)
    return found


def _excerpt(file: str, line: int, text: str) -> Excerpt | None:
    """Of a method, the lines around are kept.

    Elsewhere only the one statement is, since a script also holds the user's data.
    """
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return None
    around = [
        it for it in ast.walk(tree) if isinstance(it, ast.stmt) and it.lineno <= line <= (it.end_lineno or 0)
    ]
    if not around:
        return None
    methods = [it for kind in around if isinstance(kind, ast.ClassDef) for it in kind.body if it in around]
    holder = next((it for it in methods if isinstance(it, _FUNCTIONS)), around[-1])
    first, last = (
        max(holder.lineno, line - _LINES_AROUND),
        min(holder.end_lineno or line, line + _LINES_AROUND),
    )
    if holder is around[-1] and hasattr(holder, "body"):
        first = last = line
    lines = _without_sentences(text, holder)[first - 1 : last]
    return Excerpt(file, line, first, "\n".join(it[:_LONGEST_LINE] for it in lines))


def _without_sentences(text: str, holder: ast.AST) -> list[str]:
    """A string with several words in it may be a prompt, which an archive never holds."""
    lines = [line.encode() for line in text.split("\n")]  # The tree counts columns in bytes.
    pieces = {
        id(part)
        for it in ast.walk(holder)
        if isinstance(it, ast.JoinedStr)
        for part in ast.walk(it)
        if part is not it
    }
    strings = [
        it
        for it in ast.walk(holder)
        if isinstance(it, (ast.Constant, ast.JoinedStr)) and id(it) not in pieces
    ]
    for node in sorted(strings, key=lambda it: (it.lineno, it.col_offset), reverse=True):
        start, end = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        head = lines[start][: node.col_offset]
        before = b"\n".join([*lines[max(0, start - _LINES_AROUND) : start], head]).decode()
        texts = (it.value for it in ast.walk(node) if isinstance(it, ast.Constant))
        if any(isinstance(it, str) and _may_be_a_prompt(it, before) for it in texts):
            joined = head + b'"..."' + lines[end][node.end_col_offset :]
            lines[start : end + 1] = [joined, *[b""] * (end - start)]
    return [line.decode() for line in lines]


def _may_be_a_prompt(text: str, code_before: str) -> bool:
    """An equation is part of the model. A prompt can look just like one, so the call that takes it decides."""
    if _EQUATION.fullmatch(text) and _IN_A_CALL_THAT_TAKES_ONE.search(code_before):
        return False
    return bool(re.search(r"\S\s+\S|[^\x00-\x7f]", text))


def line_without_sentences(line: str) -> str:
    """Does the same for a line of a traceback, which may be only a part of a statement."""
    return _COMMENT_OR_STRING.sub(
        lambda it: '"..."' if _may_be_a_prompt(it["text"] or "", line[: it.start()]) else it[0], line
    )
