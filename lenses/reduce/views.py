"""Show a reduction's trials and result, and a bracket's table."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Chart, Code, Facts, Record, Series, Table, Tone, View
from observatory.schema.reduction import BRACKET, REDUCTION, Bracket, Reduction


def views_of(record: Record) -> Iterator[View]:
    if record.kind == BRACKET:
        yield from _bracket(record.read(Bracket))
    elif record.kind == REDUCTION:
        yield from _reduction(record.read(Reduction))


def _reduction(result: Reduction) -> Iterator[View]:
    facts = {
        "Finding": result.title,
        "Symptom": result.symptom,
        "Remaining": result.ops
        and f"{len(result.ops)} of {result.started_with}: {', '.join(result.ops[:12])}",
        "In": ", ".join(result.modules[:12]),
        "Stopped early": result.stopped,
        "Script": f"{result.folder}/repro.py, which fails in a fresh process"
        if result.verified
        else result.problem,
        "Data": result.script
        and (
            "tensors.pt holds your weights or inputs"
            if result.holds_user_data
            else "seeded random values only"
        ),
    }
    yield Facts("Reduction", {name: value for name, value in facts.items() if value})
    yield from _bracket(result.bracket)
    if result.script:
        yield Code("repro.py", result.script)
    numbered = list(enumerate(result.trials, 1))
    series = [
        Series(
            name,
            [number for number, it in numbered if it.fails == fails],
            [it.operators for it in result.trials if it.fails == fails],
        )
        for name, fails in (("still fails", True), ("does not", False))
    ]
    yield Chart("Operators in each trial", series, "scatter", "trial", "operators")
    rows = [[number, it.what, it.outcome, it.seconds] for number, it in numbered]
    tones: list[Tone] = ["error" if it.fails else None for it in result.trials]
    yield Table("Trials", ["trial", "tried", "outcome", "seconds"], rows, tones=tones)


def _bracket(bracket: Bracket) -> Iterator[Table]:
    if bracket.variations:
        rows = [
            [it.name, bracket.found[it.name], it.value, it.outcome, it.seconds] for it in bracket.variations
        ]
        tones: list[Tone] = [
            "error" if it.fails else "good" if it.runs else "muted" for it in bracket.variations
        ]
        note = (
            f"One thing is varied at a time. What matters: {', '.join(bracket.matters) or 'none of these'}."
        )
        yield Table("Bracket", ["varied", "from", "to", "outcome", "seconds"], rows, tones=tones, note=note)
