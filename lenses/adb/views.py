"""Show devices, their inferences and their transfers."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Chart, Code, Facts, Link, Record, Series, Session, Table, View, counted
from observatory.lens_internals import inference_overview, inference_views, log_view
from observatory.schema.device import COMMAND, DEVICE, Command, DeviceInference, Identity, LogExcerpt
from observatory.schema.inference import INFERENCE

_UNAVAILABLE = "unavailable"
_COMMANDS_LISTED = 500
_RUNS_CHARTED = 500
_STATISTICS = ("file", "dtype", "shape", "min", "max", "mean", "nan", "inf")


def page(session: Session, lens: str) -> Iterator[View]:
    runs = session.find(INFERENCE, lens=lens)
    yield from inference_overview(runs)
    yield from map(_device, session.find(DEVICE, lens=lens))
    yield from _temperatures(runs)
    if commands := session.find(COMMAND, lens=lens, last=_COMMANDS_LISTED):
        total = session.count(COMMAND, lens=lens)
        yield _commands(
            commands, f"The last {len(commands):,} of {total:,}." if total > len(commands) else ""
        )


def of_record(record: Record) -> Iterator[View]:
    if record.kind == INFERENCE:
        yield from _inference(record)
    elif record.kind == DEVICE:
        yield _device(record)
    elif record.kind == COMMAND:
        command = record.read(Command)
        ending = "" if command.exit_code is None else f"Exit code {command.exit_code}."
        yield Code("Command", command.command, note=ending)
        yield from _outcome(record)
    else:
        commands = [child for child in record.children if child.kind == COMMAND]
        yield _commands(commands)
        for child in commands:
            yield from _outcome(child)


def _inference(record: Record) -> Iterator[View]:
    run = record.read(DeviceInference)
    written = _UNAVAILABLE if run.outputs_written is None else counted(run.outputs_written, "file")
    more = {
        "Link lost": run.link_lost,
        "Outputs written": run.expects_outputs and written,
        "Not stored": _unstored(run.lines_not_stored),
        "Model": run.model,
        "Compiled for": ", ".join(run.compiled_for),
        "Device's SoC": run.soc or _UNAVAILABLE,
        "Before": str(run.before),
        "After": str(run.after),
    }
    yield from inference_views(record, more)
    logs: dict[str, LogExcerpt] = {"logcat": run.logcat, "dmesg": run.dmesg}
    for name, log in logs.items():
        if log.text:
            more_lines = f" Not stored: {_unstored(log.lines_not_stored)}." if log.lines_not_stored else ""
            yield log_view(name, log.text, f"During this run, by the device's clock.{more_lines}")
    absent = {name: _why_empty(log) for name, log in logs.items() if not log.text}
    if absent:
        yield Facts("Device logs", absent)
    for child in record.children:
        if child.kind == COMMAND and child.status != "ok":
            yield from of_record(child)


def _unstored(count: int) -> str:
    return f"{counted(count, 'other line')}, which may be private" if count else ""


def _why_empty(log: LogExcerpt) -> str:
    if log.unavailable:
        return f"{_UNAVAILABLE}: {log.unavailable}"
    return (
        f"not stored: {_unstored(log.lines_not_stored)}"
        if log.lines_not_stored
        else "no lines during this run"
    )


def _device(record: Record) -> Facts:
    device = record.read(Identity)
    facts = {
        "Model": f"{device.maker} {device.model}".strip(),
        "Serial": device.serial,
        "SoC": device.soc,
        "Android": device.android,
        "At first contact": str(device.heat),
    }
    note = (
        "Simulated: its timings are the emulator's and its temperatures are made up."
        if device.simulated
        else ""
    )
    return Facts("Device", {name: value or _UNAVAILABLE for name, value in facts.items()}, note=note)


def _temperatures(runs: list[Record]) -> Iterator[View]:
    numbered = list(enumerate(runs, 1))[-_RUNS_CHARTED:]
    readings = [(number, record, record.data["after"]["degrees"]) for number, record in numbered]
    series = []
    for sensor in dict.fromkeys(sensor for *_, degrees in readings for sensor in degrees):
        points = [
            (number, degrees[sensor], Link(record.id))
            for number, record, degrees in readings
            if sensor in degrees
        ]
        series.append(Series(sensor, *zip(*points, strict=True)))
    if any(len(each.x) > 1 for each in series):
        note = "Simulated." if runs[-1].data["label"] else ""
        yield Chart("Temperature after each run", series, "line", "inference", "°C", note=note)


def _commands(records: list[Record], note: str = "") -> Table:
    rows = [
        [it.name, it.data["exit_code"], it.data["bytes"], it.seconds and it.seconds * 1e3] for it in records
    ]
    return Table(
        "Commands",
        ["command", "exit code", "bytes", "ms"],
        rows,
        [Link(it.id) for it in records],
        [None if it.status == "ok" else "error" for it in records],
        note=note,
    )


def _outcome(record: Record) -> Iterator[View]:
    command = record.read(Command)
    if log := record.log:
        yield log_view("Output", log)
    if command.decoded:
        rows = [[output.get(name) for name in _STATISTICS] for output in command.decoded]
        yield Table("Outputs", _STATISTICS, rows, note="Decoded with the program's dtypes and shapes.")
    problems = {"Stale": ", ".join(command.stale), "Not compared with the model": command.undecoded}
    if any(problems.values()):
        yield Facts("Pulled files", {name: text for name, text in problems.items() if text})
