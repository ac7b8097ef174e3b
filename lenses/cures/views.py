"""Show the trials that were made for a finding, and the proofs of their patches."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Facts, Record, Table, Tone, View
from observatory.schema.cures import Investigation, Tried
from observatory.schema.judgements import JudgedPatch


def investigation_views(record: Record) -> Iterator[View]:
    result = record.read(Investigation)
    facts = {
        "Finding": result.finding,
        "With no change": result.control
        and result.control + ("" if result.reproduced else ", which is not what your own run did"),
        "Cure": result.cure.proof.change if result.cure else "none was found",
        "Price": result.cure and result.cure.proof.price,
        "Stopped early": result.stopped,
    }
    yield Facts("Search for a cure", {name: _bare(value) for name, value in facts.items() if value})
    if result.trials:
        rows = [
            [number, _bare(it.change), _bare(it.outcome), it.seconds]
            for number, it in enumerate(result.trials, 1)
        ]
        note = "Each trial builds and runs a copy of your pipeline with one change."
        yield Table(
            "Trials",
            ["trial", "with", "outcome", "seconds"],
            rows,
            tones=list(map(_tone, result.trials)),
            note=note,
        )


def proof_views(record: Record) -> Iterator[View]:
    judged = record.read(JudgedPatch)
    judgement = judged.judgement
    facts = {
        "Change": judged.change,
        "Verdict": str(judgement),
        "Price": " ".join(judgement.price),
        "Notes": " ".join(judgement.remarks),
        "Not checked": " ".join(judgement.unchecked),
    }
    yield Facts("Proof of a patch", {name: _bare(value) for name, value in facts.items() if value})
    answers = [[it.question, it.word, _bare(it.why)] for it in judgement.answers]
    yield Table("Questions", ["question", "answer", "why"], answers)
    if figures := [[it.name, it.before, it.after] for it in judgement.figures]:
        yield Table("Figures", ["figure", "before", "after"], figures)


def _bare(text: str) -> str:
    return text.replace("`", "")


def _tone(tried: Tried) -> Tone:
    return "muted" if tried.is_probe else "good" if tried.sound else None
