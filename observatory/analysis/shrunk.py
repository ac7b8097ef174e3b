"""Put the smallest module that shows a fault into the finding that it was cut out for."""

from __future__ import annotations

from dataclasses import replace

from observatory.analysis.readable import ReadableSession
from observatory.schema.findings import Finding
from observatory.schema.reduction import REDUCTION, Reduction
from observatory.schema.words import counted, fenced, listed


def with_smallest_modules(session: ReadableSession, findings: list[Finding]) -> list[Finding]:
    made = ((record.sources, record.read(Reduction)) for record in session.find(REDUCTION, status="ok"))
    newest = {(it.finding, sources[0]): it for sources, it in made if sources and it.where}

    def informed(finding: Finding) -> Finding:
        result = newest.get((finding.code, finding.record or 0))
        if result is None or result.where is None or finding.where.module:
            return finding
        inside = f", in {listed(result.modules, 3)}" if result.modules else ""
        text = (
            f"{finding.detail} Of the model's {counted(result.started_with, 'operator')}, "
            f"{len(result.ops)} {'is' if len(result.ops) == 1 else 'are'} enough to show it: "
            f"{listed(dict.fromkeys(result.ops), 4)}{inside}."
        ).strip()
        if result.code:
            text += f"\n{fenced(result.code, 'python')}"
        return replace(finding, detail=text, where=replace(result.where, pass_=finding.where.pass_))

    return list(map(informed, findings))
