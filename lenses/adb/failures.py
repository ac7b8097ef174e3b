"""Explain why a run failed, from its log and from what adb said."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from observatory.formats.logs.explanation import explain
from observatory.formats.logs.placing import place
from observatory.formats.logs.qnn_codes import WATCHDOG
from observatory.formats.logs.reading import Reading, read
from observatory.formats.logs.runs import lines_of_run
from observatory.lens import Finding, Record, Session, Severity, Where, counted, listed, structure
from observatory.schema.device import DeviceInference

_UNREACHABLE = {
    r"device offline|device still connecting": "Reconnect it, and wait until `adb devices` lists it as `device`.",
    r"device '.*' not found|no device with transport id": "Compare the serial with what `adb devices` lists.",
    r"no (devices/emulators|devices|emulators) found": "Connect it, and check that `adb devices` lists it.",
    r"device (still )?(unauthorized|authorizing)": "Accept the USB debugging prompt on the device.",
    r"more than one (device/emulator|device|USB device|emulator)": "Name one with `-s SERIAL`.",
    r"cannot connect to daemon": "Start adb's server with `adb start-server`, and read what that says.",
    r"insufficient permissions for device": "Give your user access to the USB device with a udev rule.",
}
_CAUSES = ("adb.wrong-soc", "hazards.")


def unreachable(record: Record, severity: Severity) -> Finding | None:
    """Returns a finding if the command never got to the device."""
    cause = record.error and record.error.cause
    if cause and cause.type == "FileNotFoundError" and "adb" in cause.message:
        fix = "Install Android's platform tools, or use `observatory.testbed.device()`."
        return Finding(
            "adb.not-installed",
            severity,
            "device",
            "`adb` is not on PATH",
            "",
            fix,
            record.id,
            record.where(),
        )
    for pattern, fix in _UNREACHABLE.items():
        if said := re.search(rf"^(?:adb|error):.*({pattern})", record.log[-2000:], re.MULTILINE):
            title = f"adb cannot reach the device: {said[1]}"
            return Finding(
                "adb.unreachable",
                severity,
                "device",
                title,
                "",
                fix,
                record.id,
                record.where(),
                ("adb.link",),
            )
    return None


def pointing_at_a_hazard(
    session: Session, run: DeviceInference, finding: Finding, codes: Iterable[int]
) -> Finding:
    """If the program has a layer that is known to end in one of these codes, that is the place to look."""
    lowerings = {record.id for record in session.record(run.program).lineage()} if run.program else set()
    suspects = [
        hazard.data
        for hazard in session.find("hazard")
        if lowerings.intersection(hazard.sources)
        and hazard.data["method"] == (run.method or hazard.data["method"])
        and set(hazard.data["error_codes"]).intersection(codes)
    ]
    if not suspects:
        return finding
    places = [structure(Where, suspect["where"]) for suspect in suspects]
    layers = listed(dict.fromkeys(place.module or place.node for place in places))
    return replace(
        finding,
        stage="edge",
        detail=f"{finding.detail} The likely cause is {layers}: {suspects[0]['title']}.",
        fix=suspects[0]["workaround"] or finding.fix,
        where=places[0],
        caused_by=_CAUSES,
    )


def failure(session: Session, record: Record, run: DeviceInference) -> Iterator[Finding]:
    """Explains a failed run, and also one that is not marked as failed but in which QNN reported an error."""
    failed = record.status == "failed"
    if failed and not run.link_lost and (finding := unreachable(record, "error")):
        yield finding
        return
    # Other apps use QNN too, so logcat counts only where there is a failure to explain.
    device_logs = f"{run.logcat.text}\n{run.dmesg.text}" if failed else ""
    reading = read(lines_of_run(record.log, device_logs, run.runner), run.exit_code)
    # After a lost link the exit code is adb's own.
    if (run.exit_code and not run.link_lost) or reading.qnn_codes or (failed and reading.certainly_failed):
        yield _explained(session, record, run, reading)
    elif run.exit_code == 0 and record.error and record.error.cause.type == "UnicodeDecodeError":
        yield Finding(
            "adb.output-not-text",
            "error",
            "device",
            "The run succeeded, but `SimpleADB` could not decode its output",
            "With an `output_callback` it reads the output as UTF-8, and this run printed other bytes.",
            "Leave the callback out.",
            record.id,
            record.where(),
        )


def _explained(session: Session, record: Record, run: DeviceInference, reading: Reading) -> Finding:
    why = explain(reading, run.signal or (f"exit code {run.exit_code}" if run.exit_code else ""))
    placed = place(reading, session.record(run.program) if run.program else None)
    sentences = [why.detail, placed.detail]
    if reading.causes and reading.causes[0].known.about_inputs and run.inputs and not placed.detail:
        sentences.append(f"The program takes {'; '.join(map(str, run.inputs))}.")
    if run.lines_not_stored and not reading.errors:
        sentences.append(
            f"It printed {counted(run.lines_not_stored, 'line')} that may be private, and so went only to your "
            "own output. The reason may be there."
        )
    if run.exit_code == 0:
        sentences.append("adb returned 0 all the same.")
    watchdog, failed = why.qnn_code in WATCHDOG, record.status == "failed"
    finding = Finding(
        "adb.watchdog" if watchdog else "adb.qnn-error" if reading.qnn_codes else "adb.run-failed",
        "error" if failed or watchdog else "warning",
        why.stage,
        why.words if why.qnn_code else f"A run {'failed' if failed else 'had an error'}: {why.words}",
        " ".join(filter(None, sentences)),
        why.fix,
        record.id,
        placed.where if placed.where.node else replace(record.where(), op=placed.where.op),
        _CAUSES,
        log_line=why.line,
    )
    # A known cause needs no guess.
    codes = () if reading.causes else WATCHDOG if watchdog else reading.qnn_codes
    return pointing_at_a_hazard(session, run, finding, codes)
