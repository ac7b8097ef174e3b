"""Show the checks on Arm as tables, and as figures."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Facts, Link, Log, Metric, Record, Score, Session, Table, Tone, View
from observatory.schema.arm import ArmCheck, CoreResult
from observatory.schema.gaps import Gap, decibels, rank

from .findings import checks_by_method

_SAME_DB = 3.0
"""An SQNR has regressed once the error has doubled."""


def _figure(gap: Gap | None) -> str:
    return "" if gap is None else str(gap).removeprefix("SQNR ")


def _tone(result: CoreResult) -> Tone:
    return "error" if result.failure else "warning" if result.is_wrong else None


def check_views(record: Record) -> Iterator[View]:
    check = record.read(ArmCheck)
    if check.cores:
        yield Table(
            f"{check.method} on Arm",
            ["core", "on Arm", "on this machine", "from"],
            [
                [
                    it.core,
                    it.failure or _figure(it.on_arm),
                    _figure(it.on_host),
                    "its layers, as an estimate" if it.is_estimate else "the whole program",
                ]
                for it in check.cores
            ],
            tones=[_tone(it) for it in check.cores],
            note=f"SQNR against PyTorch, on {check.inputs}.",
        )
    for result in check.cores:
        if result.layers:
            yield _layers(record, check, result)
        if result.log:
            yield Log(f"The runtime's log on {result.label}", result.log)
    if check.unchecked:
        yield Facts(f"{check.method} on Arm: not checked", {"Why": "; ".join(check.unchecked)})


def _layers(record: Record, check: ArmCheck, result: CoreResult) -> Table:
    layers = sorted(result.layers, key=lambda it: rank(it.on_arm.sqnr))
    return Table(
        f"Layers on {result.label}",
        ["module", "operator", "terms", "on Arm", "on this machine", "output with only its error"],
        [
            [
                it.where.module,
                it.where.op,
                it.terms,
                _figure(it.on_arm),
                _figure(it.on_host),
                "" if it.effect is None else decibels(it.effect),
            ]
            for it in layers
        ],
        [Link(record.sources[0], it.where.node, check.method) for it in layers] if record.sources else (),
        ["warning" if it.is_to_blame else None for it in layers],
        minor=["operator"],
        note="Each was run alone, on a part of its real input. Terms are the values that go into one sum.",
    )


def overview(session: Session) -> Iterator[View]:
    for checks in checks_by_method(session):
        yield from check_views(checks[-1][0])


def _worst_results(session: Session) -> Iterator[tuple[Record, ArmCheck, CoreResult, Gap]]:
    for checks in checks_by_method(session):
        record, check = checks[-1]
        if measured := [(it, it.on_arm) for it in check.cores if it.on_arm]:
            yield record, check, *min(measured, key=lambda pair: rank(pair[1].sqnr))


def scores(session: Session) -> Iterator[Score]:
    for record, check, result, gap in _worst_results(session):
        caveat = "estimated" if result.is_estimate else "emulated" if result.is_emulated else ""
        detail = f"SQNR on {result.core}"
        yield Score("on Arm", _figure(gap), detail, record.id, check.method, result.is_wrong, caveat)


def metrics(session: Session) -> Iterator[Metric]:
    newest = {check.method: gap for _, check, _, gap in _worst_results(session)}
    for method, gap in newest.items():
        yield Metric("Accuracy", f"{method}: SQNR on Arm (dB)", gap.sqnr, "higher", _SAME_DB)
