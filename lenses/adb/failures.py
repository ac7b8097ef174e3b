"""Why a run failed, from QNN's codes, ExecuTorch's, and what adb and the shell said."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from observatory.formats.error_codes import EXECUTORCH_ERRORS
from observatory.lens import (
    Finding,
    Record,
    Session,
    Severity,
    Where,
    level_of,
    listed,
    nodes_calling,
    structure,
)
from observatory.schema.device import DeviceInference

from .qnn_codes import WATCHDOG, codes_in, meaning_of

_UNREACHABLE = {
    r"device offline": "Reconnect it, and wait until `adb devices` lists it as `device`.",
    r"device '.*' not found|no devices/emulators found": "Compare the serial with what `adb devices` lists.",
    r"device (still )?(unauthorized|authorizing)": "Accept the USB debugging prompt on the device.",
    r"more than one device": "Name one with `-s SERIAL`.",
    r"insufficient permissions for device": "Give your user access to the USB device with a udev rule.",
}
_KNOWN_LINES = {
    r"Input\((\d+)\) size mismatch|Number of inputs .* mismatch": (
        "the input files do not fit the program",
        "Push tensors of the dtypes and shapes that the program takes.",
    ),
    r"Failed to parse model file": ("the file is not a whole `.pte`", "Write and push it again."),
    r"Backend \w+ is not registered": ("the runner lacks a backend", "Build the runner with that backend."),
    r"CANNOT LINK EXECUTABLE|Cannot Open QNN library": (
        "a library is missing",
        "Push it beside the runner, and set `LD_LIBRARY_PATH` to that folder.",
    ),
    r"inaccessible or not found|: not found$": ("the runner is not on the device", "Push it first."),
    r"can't execute|not executable": (
        "the runner cannot be executed",
        "`chmod +x` it, and build it for this ABI.",
    ),
    r"\bcd: ": ("the workspace is not on the device", "Push first."),
}
_STATUS = re.compile(r"(?:failed with status|failed:|[Ee]rror:?) 0x([0-9a-f]{1,2})\b")
_MISSING_KERNEL = re.compile(r"Missing operator: \[\d+\] (\S+)")
_PREFIX = re.compile(r"^\w [\d:.]+ executorch:\S+\] ")
_CAUSES = ("adb.wrong-soc", "hazards.")


def unreachable(record: Record, severity: Severity) -> Finding | None:
    """The command never got to the device."""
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


def qnn_errors(session: Session, record: Record, run: DeviceInference) -> Iterator[Finding]:
    failed = record.status == "failed" and run.exit_code != 0
    # Other apps use QNN too, so logcat counts only where there is a failure to explain.
    codes = codes_in(record.log) or (codes_in(run.logcat.text) if failed else {})
    if not codes:
        return
    code = next((code for code in codes if code in WATCHDOG), next(iter(codes)))
    meaning = meaning_of(code)
    others = "".join(
        f" It also reported {other}: {meaning_of(other).words}." for other in codes if other != code
    )
    finding = Finding(
        "adb.watchdog" if code in WATCHDOG else "adb.qnn-error",
        "error" if record.status == "failed" or code in WATCHDOG else "warning",
        "device",
        f"QNN error {code}: {meaning.words}",
        f"QNN said `{codes[code]}`.{others}"
        + (" The runner exited with 0 all the same." * (run.exit_code == 0)),
        meaning.fix,
        record.id,
        record.where(),
        _CAUSES,
    )
    yield pointing_at_a_hazard(session, run, finding, WATCHDOG if code in WATCHDOG else codes)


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
    if finding := unreachable(record, "error"):
        yield finding
    elif run.exit_code == 0 and record.error and record.error.cause.type == "UnicodeDecodeError":
        yield Finding(
            "adb.output-not-text",
            "error",
            "device",
            "The run succeeded, but `SimpleADB` could not decode its output",
            "With an `output_callback` it reads the output as UTF-8, and this run printed other bytes.",
            "Leave the callback out. The whole output is in this record.",
            record.id,
            record.where(),
        )
    elif run.exit_code:
        yield _runner_failed(session, record, run)


def _runner_failed(session: Session, record: Record, run: DeviceInference) -> Finding:
    # A runner built with the Android preset logs to logcat alone.
    lines = [
        *record.log.splitlines(),
        *(line for line in run.logcat.text.splitlines() if "ExecuTorch" in line),
    ]
    text = "\n".join(lines)
    said = next((line for line in lines if level_of(line) == "E"), next(reversed(lines), ""))
    words, fix = (
        f"it ended with {run.signal or f'exit code {run.exit_code}'}",
        "Read the record's output and logcat.",
    )
    where, detail = record.where(), ""
    if run.signal.startswith("SIGKILL"):
        words, fix = (
            "it was killed, most often for lack of memory",
            "Look for `lowmemorykiller` in the record's logcat.",
        )
    if (status := _STATUS.search(text)) and (meaning := EXECUTORCH_ERRORS.get(int(status[1], 16))):
        words, fix, detail = (
            meaning.words,
            meaning.fix,
            f" ExecuTorch's error 0x{status[1]} is {meaning.name}.",
        )
    for pattern, known in _KNOWN_LINES.items():
        if found := re.search(rf"^.*(?:{pattern}).*$", text, re.MULTILINE):
            said, (words, fix) = found[0], known
            if "mismatch" in said and run.inputs:
                detail += f" The program takes {'; '.join(map(str, run.inputs))}."
            break
    if kernel := _MISSING_KERNEL.search(text):
        words = f"the runner has no kernel for `{kernel[1]}`"
        nodes = nodes_calling(session.record(run.program), kernel[1]) if run.program else iter(())
        where = next((node.where for node in nodes), where)
    quote = f"It said `{_PREFIX.sub('', said).strip()[:400]}`." if said else "It printed nothing."
    return Finding(
        "adb.run-failed",
        "error",
        "device",
        f"A run failed: {words}",
        quote + detail,
        fix,
        record.id,
        where,
        _CAUSES,
    )
