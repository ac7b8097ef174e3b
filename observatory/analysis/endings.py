"""Say how a run ended, where it did not end by itself: a crash, a signal, Ctrl-C or a full disk."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from observatory.analysis.readable import ReadableSession
from observatory.archive.records import Record
from observatory.schema.delegation import DELEGATE
from observatory.schema.findings import Finding, Where
from observatory.schema.inference import INFERENCE, LOAD
from observatory.schema.passes import PASS

_FAULTS = frozenset({"SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP", "SIGSYS"})
_KILL = "SIGKILL"
_NATIVE_CALLS = ((INFERENCE, "runtime"), (LOAD, "runtime"), (DELEGATE, None))
"""These are the kinds of record, with their lens, during which ExecuTorch's native code runs in the user's process."""
_KEPT = "Everything that had finished is in the archive."


def ending(session: ReadableSession) -> Iterator[Finding]:
    """Names what was running when the process died or the user pressed Ctrl-C."""
    header = session._reader.header()
    stage = last_stage(session)
    if why := session._stopped or header.body.get("stopped"):
        title = f"The recording stopped early: {why}"
        yield Finding(
            "session.cut-off", "note", stage, title, "The run went on, but the rest of it is not here."
        )
        return
    signal = header.body.get("signal", "")
    cut = session.find(status="interrupted")
    parents = {record.parent for record in cut}
    never_closed = header.status == "running" and session.status == "interrupted"
    innermost = [record for record in cut if record.id not in parents]
    fatal = [record for record in innermost if never_closed and record._row.status == "running"]
    for record in innermost:
        yield _died_during(record, signal) if record in fatal else _interrupted(record)
    if fatal:
        return
    if signal in _FAULTS or (signal == _KILL and never_closed):
        yield _died_between_calls(session, signal, stage, on_exit=not never_closed)
    elif never_closed and signal:
        yield Finding("session.cut-off", "note", stage, f"Terminated by {signal}", _KEPT)
    elif never_closed:
        detail = f"Its process ended, or its disk filled, outside any recorded call. {_KEPT}"
        yield Finding("session.cut-off", "note", stage, "The recording was cut off", detail)


def last_stage(session: ReadableSession) -> str:
    return next((record.stage for record in session.find(last=1)), None) or "export"


def _during(record: Record, how: str) -> Finding:
    path = " > ".join(each.name for each in (*reversed(record.ancestors()), record))
    where = replace(record.where(), pass_=record.name if record.kind == PASS else None)
    title, detail = f"{how} during `{record.name}`", f"This was running: {path}. {_KEPT}"
    return Finding(
        "session.interrupted", "note", record.stage or "export", title, detail, "", record.id, where
    )


def _interrupted(record: Record) -> Finding:
    return _during(record, "The recording ended" if record._row.status == "running" else "Interrupted")


def _died_during(record: Record, signal: str) -> Finding:
    if signal and signal not in _FAULTS and signal != _KILL:
        return _during(record, f"Terminated by {signal}")
    finding = _during(record, f"The process died of {signal}" if signal else "The process died")
    fix = _advice(signal) + (" `observatory reduce` can shrink a crash." if signal != _KILL else "")
    return replace(finding, code="session.crashed", severity="error", fix=fix)


def _died_between_calls(session: ReadableSession, signal: str, stage: str, on_exit: bool) -> Finding:
    title = f"The process died of {signal}" + (" while Python was exiting" if on_exit else "")
    calls = [record for kind, lens in _NATIVE_CALLS for record in session.find(kind, lens=lens, last=1)]
    if not calls or signal == _KILL:
        detail = f"No recorded call was running. {_KEPT}"
        return Finding("session.crashed", "error", stage, title, detail, _advice(signal), None, Where())
    last = max(calls, key=lambda record: record.id)
    return Finding(
        "session.crashed",
        "error",
        last.stage or stage,
        f"{title}{',' if on_exit else ''} after `{last.name}`",
        "That was the last recorded call into native code, and it had returned. Native code that damages memory "
        f"often brings the process down later, when the memory is used or freed. {_KEPT}",
        _advice(signal),
        last.id,
        last.where(),
    )


def _advice(signal: str) -> str:
    if signal == _KILL:
        return "If nobody killed it, the system ran out of memory: `dmesg` says so."
    if signal:
        return "The fault is in native code. With `PYTHONFAULTHANDLER=1` Python prints the line that it had reached."
    return "`observatory run` names the signal, which tells a fault in native code from a kill."
