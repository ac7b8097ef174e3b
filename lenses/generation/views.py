"""Show generations as views, scores and metrics."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence

from observatory.lens import (
    Chart,
    Facts,
    Link,
    Metric,
    Record,
    Score,
    Series,
    Session,
    Table,
    Tone,
    View,
    counted,
    duration,
    listed,
)
from observatory.lens_internals import log_view
from observatory.schema.gaps import decibels
from observatory.schema.generation import GENERATION, LOOP, Agreement, Choice, Generation, Text
from observatory.schema.views import LikelyToken, Private, Token, Tokens

from .findings import origin_of

_LISTED = 200
_EXACT_DB = 160.0
"""This is past what float32 can resolve, so it stands for infinity in a chart."""
_AGREEMENT_TOLERANCE = 0.1
"""A few near ties fall either way between two builds, which is no regression."""
_LEGEND: list[tuple[Tone, str]] = [
    ("good", "same first choice"),
    ("warning", "near-tie"),
    ("error", "departs"),
]


def page(session: Session, texts: Mapping[int, Text]) -> Iterator[View]:
    records = session.find(GENERATION, last=_LISTED)
    if len(records) > 1:
        yield _which_is_shown(records)
    for record in records[-1:]:
        yield from of_generation(record, texts.get(record.id))
    if len(records) > 1:
        every = [it.read(Generation) for it in records]
        yield Table(
            "Generations",
            [
                "generation",
                "made by",
                "prompt",
                "new tokens",
                "first token, ms",
                "tokens/s",
                "top-1 agreement",
            ],
            [
                [
                    *(record.name, it.made_by, it.prompt_tokens, it.generated_tokens),
                    *(it.first_token_ms, it.tokens_per_second, _agreement(it)),
                ]
                for record, it in zip(records, every, strict=True)
            ],
            [Link(record.id) for record in records],
            [
                "error" if record.status != "ok" else "warning" if it.misplaced else None
                for record, it in zip(records, every, strict=True)
            ],
            minor=["made by"],
            note="The newest is shown above.",
        )


def _which_is_shown(records: list[Record]) -> Facts:
    """The findings above the page may be about an earlier generation than the one that it shows."""
    *earlier, newest = records
    faulty = [it.name for it in earlier if it.data.get("departure") or it.data.get("misplaced")]
    facts = {"Shown here": f"{newest.name}, the newest"}
    if faulty:
        facts["Went wrong earlier"] = f"{listed(faulty)}. The last table leads there."
    return Facts("Which generation", facts)


def of_generation(record: Record, live: Text | None) -> Iterator[View]:
    data = record.read(Generation)
    shareable = _strip(data, data.text) if data.steps or data.text else None
    if live and (live.pieces or live.prompt) and not data.text:
        yield Private("Tokens", _strip(data, live), shareable)
    elif shareable:
        yield shareable
    yield _facts(record, data)
    if data.steps:
        yield _chart(data.steps)
        yield _table(data.steps)
    if log := record.log:
        yield log_view("Native log", log, "From the same calls, made again in the worker.")


def _agreement(data: Generation) -> float | None:
    return sum(it.same_top for it in data.steps) / len(data.steps) if data.steps else None


def _tone(step: Agreement) -> Tone:
    return "good" if step.same_top else "warning" if step.tie else "error"


def _strip(data: Generation, text: Text | None) -> Tokens:
    def candidates(choices: list[Choice], names: Sequence[list[str]], at: int) -> list[LikelyToken]:
        spelt = names[at] if at < len(names) else [f"choice {it.rank}" for it in choices]
        return [LikelyToken(name, it.probability) for name, it in zip(spelt, choices, strict=True)]

    words = text or Text()
    tokens = [
        Token(
            words.pieces[at] if at < len(words.pieces) else f" {at + 1} ",
            "error" if at == data.device_differs else _tone(step),
            f"Token {at + 1}, position {step.position}: {decibels(step.sqnr)} against the float model, "
            f"KL divergence {step.kl:.3g}",
            [candidates(step.reference, words.reference, at), candidates(step.program, words.program, at)],
            Link(step.record) if step.record else None,
        )
        for at, step in enumerate(data.steps)
    ]
    tokens += map(Token, words.pieces[len(tokens) :])
    note = "" if text else "The text is not in the archive; `generation.text=true` stores it. "
    if data.steps:
        note += "The float model was fed the same tokens. Click one for both sides' candidates."
    return Tokens(
        "Tokens",
        tokens,
        words.prompt,
        ["float model", "program"],
        _LEGEND if data.steps else [],
        data.departure.step if data.departure else None,
        note=note.strip(),
    )


def _facts(record: Record, data: Generation) -> Facts:
    clock = " in the model's calls" if data.made_by == LOOP else ""
    fill = None if data.filled is None else counted(data.filled, "entry").replace("entrys", "entries")
    if data.filled is not None and data.context:
        fill = f"{data.filled:,} of {data.context:,} ({data.filled / data.context:.0%})"
    facts = {
        "Made by": data.made_by + (f" ({data.label}: not a phone's timing)" if data.label else ""),
        "Prompt": data.prompt_tokens and counted(data.prompt_tokens, "token"),
        "Generated": data.generated_tokens and counted(data.generated_tokens, "token"),
        "Time to first token": data.first_token_ms is not None
        and duration(data.first_token_ms / 1e3) + clock,
        "Tokens a second": data.tokens_per_second and f"{data.tokens_per_second:,.1f}{clock}",
        "Cache": fill,
        "Top-1 agreement": data.steps
        and f"{_agreement(data):.0%} of {counted(len(data.steps), 'step')}, with "
        f"{counted(sum(it.tie for it in data.steps), 'near-tie')}",
        "First departure": data.steps and (origin_of(data) or "none"),
        "Not compared": data.unchecked,
    }
    title = record.name[:1].upper() + record.name[1:]
    return Facts(title, {name: it for name, it in facts.items() if it}, note=" ".join(data.remarks))


def _links(steps: list[Agreement]) -> list[Link | None]:
    return [Link(it.record) if it.record else None for it in steps]


def _chart(steps: list[Agreement]) -> Chart:
    sqnrs = [it.sqnr if it.sqnr != it.sqnr else max(-_EXACT_DB, min(it.sqnr, _EXACT_DB)) for it in steps]
    tones: list[Tone] = ["error" if it.departs else None for it in steps]
    series = Series("logits", [it.position for it in steps], sqnrs, _links(steps), tones)
    is_cut = any(abs(it.sqnr) > _EXACT_DB for it in steps)
    note = (
        f"A step with no error, or with nothing but error, is drawn at ±{_EXACT_DB:g} dB." if is_cut else ""
    )
    return Chart("Error along the positions", [series], "line", "position", "SQNR, dB", note=note)


def _table(steps: list[Agreement]) -> Table:
    verdicts = dict(_LEGEND)
    return Table(
        "Steps",
        ["token", "position", "SQNR, dB", "KL divergence", "top-1", "the float model's rank for it"],
        [
            [at + 1, it.position, it.sqnr, it.kl, verdicts[_tone(it)], it.program[0].rank]
            for at, it in enumerate(steps)
        ],
        _links(steps),
        ["error" if it.departs else None for it in steps],
    )


def scores(session: Session) -> Iterator[Score]:
    for record in session.find(GENERATION, status="ok", last=1):
        data = record.read(Generation)
        if data.steps:
            detail = f"of {counted(len(data.steps), 'step')} have the float model's first choice"
            is_wrong = bool(data.misplaced) or data.device_differs is not None
            yield Score("tokens", f"{_agreement(data):.0%}", detail, record.id, alarming=is_wrong)
        if data.tokens_per_second:
            detail = f"the first after {duration((data.first_token_ms or 0) / 1e3)}"
            yield Score(
                "decode", f"{data.tokens_per_second:,.1f} tokens/s", detail, record.id, caveat=data.label
            )


def metrics(session: Session) -> Iterator[Metric]:
    every = [it.read(Generation) for it in session.find(GENERATION, status="ok", last=_LISTED)]
    if steps := [step for it in every for step in it.steps]:
        share = sum(it.same_top for it in steps) / len(steps)
        yield Metric("Generation", "top-1 agreement", share, "higher", _AGREEMENT_TOLERANCE)
        yield Metric("Generation", "mean KL divergence", statistics.fmean(it.kl for it in steps))
    figures = {
        "tokens a second": [it.tokens_per_second for it in every if it.tokens_per_second],
        "ms to the first token": [it.first_token_ms for it in every if it.first_token_ms],
    }
    for name, values in figures.items():
        if values:
            yield Metric("Generation", name, statistics.median(values), noisy=True)
