"""Put what trials and proofs have shown into the findings that they were made for."""

from __future__ import annotations

from dataclasses import replace

from observatory.analysis.readable import ReadableSession
from observatory.schema.cures import INVESTIGATION, Cure, Investigation
from observatory.schema.findings import Attempt, Finding, Where
from observatory.schema.judgements import PROOF, JudgedPatch
from observatory.schema.words import headline


def with_trials(session: ReadableSession, findings: list[Finding]) -> list[Finding]:
    """A finding keeps its code, so a gate that names it goes on working."""
    made = (record.read(Investigation) for record in session.find(INVESTIGATION))
    newest = {(it.finding, it.record): it for it in made}
    for subject, investigation in newest.items():
        subjects = [(it.code, it.record) for it in findings]
        if subject in subjects:
            at = subjects.index(subject)
            findings = [*findings[:at], *_regrouped(findings[at], findings[at + 1 :], investigation)]
    return findings


def with_proofs(session: ReadableSession, findings: list[Finding]) -> list[Finding]:
    """A fix that was only tried when it was recorded may have been judged since."""
    judged = (record.read(JudgedPatch) for record in session.find(PROOF))
    newest = {(it.finding, it.record, it.change): it.judgement for it in judged}

    def with_its_verdict(finding: Finding) -> Finding:
        if not (
            finding.proof and (judgement := newest.get((finding.code, finding.record, finding.proof.change)))
        ):
            return finding
        if proof := judgement.applied_to(finding.proof):
            return replace(finding, proof=proof)
        refuted = Attempt(finding.proof.change, f"Its patch was refuted. {judgement.reason}")
        return replace(finding, fix="", proof=None, tried=(*finding.tried, refuted))

    return list(map(with_its_verdict, findings))


def _regrouped(finding: Finding, later: list[Finding], investigation: Investigation) -> list[Finding]:
    """Returns the finding with its trials, then what follows from it or was cured with it, and then the rest."""
    cured = investigation.cure.also if investigation.cure else ()

    def belongs(other: Finding) -> bool:
        return (
            other.code in cured
            or other.follows == finding.code
            or _is_its_twin(other, finding, investigation)
        )

    under = [it for it in later if it.severity != "note" and belongs(it)]
    return [
        _with_investigation(finding, investigation),
        *(replace(it, follows=finding.code) for it in under),
        *(it for it in later if it not in under),
    ]


def _is_its_twin(other: Finding, finding: Finding, investigation: Investigation) -> bool:
    """Says whether `other` is another complaint about the same call, which the cure ended as well."""
    return bool(investigation.cure) and (other.code, other.record) == (finding.code, finding.record)


def _with_investigation(finding: Finding, investigation: Investigation) -> Finding:
    failed = tuple(Attempt(it.change, it.outcome) for it in investigation.trials if not it.sound)
    finding = replace(finding, detail=f"{finding.detail} {investigation.suspect}".strip())
    if investigation.cure:
        return replace(_cured(finding, investigation.cure), tried=failed)
    said = [
        *investigation.triggers,
        investigation.stopped and f"The search for a cure {investigation.stopped}.",
    ]
    if investigation.control and not investigation.reproduced:
        said = [f"No cure was tried, as the recorded calls alone do not show this: {investigation.control}."]
    return replace(finding, detail=" ".join(filter(None, (finding.detail, *said))), tried=failed)


def _cured(finding: Finding, cure: Cure) -> Finding:
    finding = replace(finding, fix=cure.fix, proof=cure.proof)
    if not cure.cause:
        return finding
    is_in_the_model = finding.where.module or finding.where.op
    # The old title says where the fault showed. That opens the detail, without the symptom that the new title has.
    seen = finding.title.removeprefix(f"{cure.symptom}: ").rstrip(".")
    return replace(
        finding,
        title=headline(cure.symptom, cure.cause),
        detail=f"{seen[:1].upper()}{seen[1:]}. {finding.detail}".strip(),
        stage=cure.stage or finding.stage,
        where=finding.where if is_in_the_model or cure.where == Where() else cure.where,
    )
