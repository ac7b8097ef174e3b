"""Where a session has several models, say which of them each finding is about."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from observatory.analysis.programs import records_behind
from observatory.analysis.readable import ReadableSession
from observatory.archive.records import Record
from observatory.schema.export import EXPORT
from observatory.schema.findings import Finding
from observatory.schema.words import listed


def with_models_named(
    session: ReadableSession, findings: list[Finding], alike: Mapping[tuple[str, int | None], Sequence[int]]
) -> list[Finding]:
    """`alike` has, by a finding's code and record, the records of all the equal findings that it stands for."""
    exports = [it for it in session.find(EXPORT) if isinstance(it.data, dict)] if findings else []
    in_a_loop = len({it.data.get("loop") for it in exports} - {"", None}) > 1
    if not in_a_loop and len({it.data.get("model") for it in exports if not it.sources}) < 2:
        return findings

    def named(finding: Finding) -> Finding:
        labels = (
            _label(session.record(it), in_a_loop) for it in alike.get((finding.code, finding.record), ())
        )
        models = list(dict.fromkeys(filter(None, labels)))
        if not models:
            return finding
        if in_a_loop:
            return replace(finding, title=f"{finding.title} (for {listed(models, 3)})")
        return replace(finding, detail=f"This is about {listed(models)}. {finding.detail}".strip())

    return list(map(named, findings))


def _label(record: Record, in_a_loop: bool) -> str:
    """Names a record's model. A program of several has no label, as the finding names the method itself."""
    related = {*record.root.children, *records_behind(record)}
    exports = [it for it in related if it.kind == EXPORT and isinstance(it.data, dict)]
    classes = {str(it.data.get("model", "")) for it in exports if not it.sources}
    loops = {str(it.data["loop"]) for it in exports if it.data.get("loop")}
    labels = loops if in_a_loop and loops else classes
    return labels.pop() if len(labels) == 1 else ""
