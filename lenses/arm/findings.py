"""Report what the checks on Arm found, and what they left out."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Finding, Record, Session, Where, fenced, listed
from observatory.lens_internals import Unchecked
from observatory.schema.arm import ARM_CHECK, LOW_BIT, ArmCheck, CoreResult, LayerResult
from observatory.schema.gaps import FLOAT16, FLOAT16_MAX, decibels

from .remedy import modules_to_widen

WRONG, FAILS = "arm.wrong-on-arm", "arm.fails-on-arm"

_STALLED = 0.98
"""Unbiased rounding leaves a layer's results their size. Ones that shrink this much have lost terms."""


def checks_by_method(session: Session) -> list[list[tuple[Record, ArmCheck]]]:
    """Returns, for each method of each program, its checks in order."""
    found: dict[tuple[int, str], list[tuple[Record, ArmCheck]]] = {}
    for record in session.find(ARM_CHECK):
        check = record.read(ArmCheck)
        found.setdefault((next(iter(record.sources), 0), check.method), []).append((record, check))
    return list(found.values())


def unchecked(session: Session) -> Iterator[str]:
    for checks in checks_by_method(session):
        record, check = checks[-1]
        what = f"`{check.method}` has {' and '.join(check.arithmetic)} arithmetic, which depends on the CPU,"
        state = "only partly checked" if any(it.on_arm for it in check.cores) else "unchecked"
        for reason in check.unchecked:
            yield Unchecked(f"{what} and is {state} on Arm: {reason.rstrip('.')}.", record.id)


def arm_findings(session: Session) -> Iterator[Finding]:
    """Each fault is told once, from the first check that showed it. An estimate gives way to a whole run."""
    for checks in checks_by_method(session):
        measured = {it.core for it in checks[-1][1].cores if it.on_arm and not it.is_estimate}
        for record, check in checks:
            result = check.faulty
            if result and not (result.is_estimate and result.core in measured):
                yield _failure(record, check, result) if result.failure else _wrong(record, check, result)
                break


def _what_ran(check: ArmCheck) -> str:
    return "The program" if check.method == "forward" else f"`{check.method}`"


def _failure(record: Record, check: ArmCheck, result: CoreResult) -> Finding:
    here = " It runs on this machine." if result.on_host else ""
    log = f"\n{fenced(result.log)}" if result.log else ""
    return Finding(
        FAILS,
        "error",
        "device",
        f"{_what_ran(check)} does not run on a phone's CPU",
        f"On {result.label}, {result.failure}.{here}{log}",
        "Try it in float32, to see whether the kernels for its "
        f"{' and '.join(check.arithmetic)} arithmetic are at fault.",
        record.id,
    )


def _wrong(record: Record, check: ArmCheck, result: CoreResult) -> Finding:
    culprits = result.culprits
    title = f"{_what_ran(check)} gives a wrong answer on a phone's CPU"
    detail = []
    if result.on_arm:
        detail.append(
            f"On {result.label}, the {result.on_arm.output} differs from PyTorch's: {result.on_arm.clause}."
        )
    if result.on_host:
        detail.append(f"On this machine {result.on_host.clause}.")
    if result.is_estimate:
        detail.append(
            "The figure for the phone is estimated from single layers. `arm.whole=true` runs the whole program."
        )
    if culprits:
        title += f": {_what_happens(culprits[0])}"
        detail.append(_explanation(culprits[0]))
    else:
        detail.append("The layers that add up many values were each run alone, and none of them explains it.")
    if len(culprits) > 1:
        detail.append(f"{listed(dict.fromkeys(map(_name_of, culprits[1:])))} add to the error.")
    where = culprits[0].where if culprits else Where()
    return Finding(WRONG, "warning", "device", title, " ".join(detail), _fix(check), record.id, where)


def _name_of(layer: LayerResult) -> str:
    return layer.where.module or layer.where.op or layer.where.node or "a layer"


def _overflows(layer: LayerResult) -> bool:
    return (
        layer.arithmetic == FLOAT16
        and layer.on_arm.nan + layer.on_arm.inf > layer.on_host.nan + layer.on_host.inf
    )


def _what_happens(layer: LayerResult) -> str:
    if layer.arithmetic == LOW_BIT:
        return f"the low-bit kernel for `{_name_of(layer)}` computes something else"
    if _overflows(layer):
        return f"`{_name_of(layer)}` overflows float16 in the middle of a sum"
    return f"`{_name_of(layer)}` sums {layer.terms:,} terms in {layer.arithmetic}"


def _explanation(layer: LayerResult) -> str:
    alone = f"`{_name_of(layer)}` goes wrong on that CPU even when it is run alone: {layer.on_arm.clause}."
    if layer.arithmetic == LOW_BIT:
        return alone
    if _overflows(layer):
        return (
            f"{alone} Its results fit in float16, but a running total passes {FLOAT16_MAX:,.0f} on the way."
        )
    why = f"Its kernel keeps the running total in {layer.arithmetic}, and rounds it after each term"
    if layer.gain < _STALLED:
        return f"{alone} {why}. Small terms vanish against it, so the results are {1 - layer.gain:.0%} too small."
    if layer.effect is None:
        return f"{alone} {why}."
    return f"{alone} {why}. That is enough to bring the output's accuracy down to {decibels(layer.effect)}."


def _fix(check: ArmCheck) -> str:
    if modules := modules_to_widen(check):
        return f"Keep {listed(modules)} in float32: cast the input up, and the result back to {check.arithmetic[0]}."
    if check.faulty and any(it.arithmetic != LOW_BIT for it in check.faulty.culprits):
        return "Cast that operator's arguments with `.float()`, and its result back."
    return "Export it in float32 or with 8-bit weights, whose results do not depend on the CPU."
