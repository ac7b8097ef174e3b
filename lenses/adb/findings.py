"""Report what went wrong on a device, from its records."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from observatory.formats.logs.device import runs_programs_for
from observatory.formats.logs.qnn_codes import WATCHDOG
from observatory.lens import Finding, Record, Session, Severity, duration, listed
from observatory.lens_internals import Unchecked
from observatory.schema.device import COMMAND, THERMAL_STATUSES, Command, DeviceInference
from observatory.schema.inference import INFERENCE

from .failures import failure, pointing_at_a_hazard, unreachable

_RECENT = 200
"""Findings are read after every cell, so those of a long loop come from its end alone."""
_RUN_PROBLEMS = ("adb.link", "adb.qnn", "adb.watchdog", "adb.run", "adb.hang", "adb.no-outputs")


def findings(session: Session, lens: str) -> Iterator[Finding]:
    commands = _recent(session, lens, COMMAND)
    pulled = {record.data["inference"] for record in commands}
    for record in _recent(session, lens, INFERENCE):
        run = record.read(DeviceInference)
        yield from _ending(session, record, run)
        yield from _no_outputs(record, run, record.id in pulled)
        yield from _wrong_soc(record, run)
        yield from _throttled(record, run)
    for record in commands:
        yield from _stale(session, record) if record.data["stale"] else _command_failed(record)


def unchecked(session: Session, lens: str) -> Iterator[str]:
    runs, commands = _recent(session, lens, INFERENCE), _recent(session, lens, COMMAND)
    for record in (it for it in runs if it.status == "ok"):
        run = record.read(DeviceInference)
        if run.expects_outputs and run.outputs_written is None:
            why = "Whether a run on the device wrote its outputs is not known, so pulled files may be older ones."
            yield Unchecked(why, record.id)
        is_known = run.expects_outputs or run.runner in ("", "executor_runner")
        if not is_known and "first token (ms)" not in run.figures:  # A generation is judged by its text.
            why = f"The outputs of `{run.runner}` were not compared with the model: their place is not known."
            yield Unchecked(why, record.id)
    for record in commands:
        if undecoded := record.data["undecoded"]:
            why = f"Outputs that were pulled from the device were not compared with the model: {undecoded}."
            yield Unchecked(why, record.id)
    for kind, read, noun in ((INFERENCE, runs, "runs on the device"), (COMMAND, commands, "adb commands")):
        if sum(it.status == "ok" for it in read) == _RECENT < session.count(kind, lens=lens):
            yield f"Of the {noun} that ended well, only the last {_RECENT} were checked."


def _recent(session: Session, lens: str, kind: str) -> list[Record]:
    statuses = ("ok", "failed", "interrupted")
    return [
        record for status in statuses for record in session.find(kind, lens=lens, status=status, last=_RECENT)
    ]


def _ending(session: Session, record: Record, run: DeviceInference) -> Iterator[Finding]:
    yield from failure(session, record, run)
    if run.link_lost:
        yield Finding(
            "adb.link-lost",
            "error",
            "device",
            "The link to the device was lost in the middle of a run",
            f"{run.link_lost}. adb returned {run.exit_code}, which does not show that a run finished.",
            "Check `adb devices`, reconnect and run again. If the device restarts each time, the model is "
            "crashing it. Do not use this run's outputs.",
            record.id,
            record.where(),
        )
    elif record.status == "interrupted" and run.command:
        yield pointing_at_a_hazard(session, run, _hang(record, run), WATCHDOG)


def _hang(record: Record, run: DeviceInference) -> Finding:
    last = record.log.strip().rpartition("\n")[2][:300]
    after = f" It was stopped after {duration(record.seconds)}." if record.seconds else ""
    return Finding(
        "adb.hang",
        "warning",
        "device",
        "A run never finished, and may still be going on the device",
        (f"Its last line was `{last}`." if last else "ExecuTorch logged nothing.") + after,
        f"Stopping adb does not stop the runner: end it with `adb shell pkill -f {run.runner or 'RUNNER'}`. "
        "If it hangs again, leave parts of the model on the CPU to find the layer.",
        record.id,
        record.where(),
    )


def _no_outputs(record: Record, run: DeviceInference, pulled: bool) -> Iterator[Finding]:
    if record.status != "ok" or not run.expects_outputs or run.outputs_written != 0:
        return
    unread = "Input list not provided" in record.log
    yield Finding(
        "adb.no-outputs",
        # With no inputs pushed and no outputs pulled, it is a benchmark.
        "warning" if run.has_inputs or pulled or not unread else "note",
        "device",
        "A run exited with 0 and wrote no outputs",
        "The runner could not read its input list, so it ran default inputs, for which it writes nothing."
        if unread
        else "No output file on the device changed. The runner does not notice when it cannot write them.",
        "Pass `inputs=[(x,), …]` to `push`, and check `--input_list_path`."
        if unread
        else "Create the output folder first, and check that the input list is not empty.",
        record.id,
        record.where(),
    )


def _wrong_soc(record: Record, run: DeviceInference) -> Iterator[Finding]:
    if run.soc and run.compiled_for and not runs_programs_for(run.soc, run.compiled_for):
        yield Finding(
            "adb.wrong-soc",
            "warning",
            "edge",
            f"The program was compiled for {' and '.join(run.compiled_for)}, and the device is {run.soc}",
            "A context binary is built for one Hexagon version and memory size. On another it may fail to "
            "load, or run more slowly.",
            f"Compile with the `soc_model` of {run.soc}, and give `QnnConfig` the same.",
            record.id,
            record.where(),
        )


def _throttled(record: Record, run: DeviceInference) -> Iterator[Finding]:
    heat = max(run.before, run.after, key=lambda heat: heat.status or 0)
    if heat.status:
        yield Finding(
            "adb.throttled",
            "warning" if heat.status > 1 else "note",
            "device",
            f"The device was throttling ({THERMAL_STATUSES[min(heat.status, 6)]}), so its timings are too slow",
            f"At `{record.name}`: {heat}.",
            "Let it cool, unplug the charger and pause between runs before you measure again.",
            record.id,
            record.where(),
        )


def _stale(session: Session, record: Record) -> Iterator[Finding]:
    command = record.read(Command)
    run = session.record(command.inference or 0)
    yield Finding(
        "adb.stale-outputs",
        "error",
        "device",
        "Pulled files are left over from an earlier run",
        f"`{run.name}` {'wrote no outputs' if run.status == 'ok' else 'did not finish'}, and "
        f"{listed(map(posixpath.basename, command.stale), 3)} lay on the device before it began.",
        "Discard them. Remove the output folder before each run, as `push` does unless `init_env=False`.",
        record.id,
        record.where(),
        _RUN_PROBLEMS,
    )


def _command_failed(record: Record) -> Iterator[Finding]:
    """A script may expect a shell command to fail, so that counts only where an exception says otherwise."""
    if record.status != "failed":
        return
    raised = record.error is not None
    severity: Severity = "error" if raised else "warning"
    if finding := unreachable(record, severity):
        yield finding
    elif raised or record.data["verb"] in ("push", "pull"):
        said = record.log.strip().rpartition("\n")[2][:300]
        missing = re.search(r"remote object.*(No such file|does not exist)", said)
        fix = "The run did not write it. An ETDump needs a run that finishes, in a runner built with the event tracer."
        yield Finding(
            "adb.command-failed",
            severity,
            "device",
            f"`{record.name}` failed",
            f"It said `{said}`." if said else str(record.error or f"Exit code {record.data['exit_code']}."),
            fix if missing else "",
            record.id,
            record.where(),
            _RUN_PROBLEMS,
        )
