"""Report what is wrong in the files, each alone and set against the others."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.formats import linking
from observatory.formats.logs.device import runs_programs_for
from observatory.formats.logs.explanation import explain
from observatory.formats.logs.placing import place
from observatory.formats.logs.reading import Reading, read
from observatory.formats.logs.runs import lines_of
from observatory.lens import Finding, Node, Record, Session, Severity, Where, counted, listed
from observatory.lens_internals import Unchecked, nodes_calling
from observatory.schema.files import DATA_FILE, LOG, VALUES, DataFile, Intermediates, LoggedRun, ProgramFile
from observatory.schema.inference import INFERENCE
from observatory.schema.profile import PROFILE
from observatory.schema.programs import PROGRAM


def findings(session: Session, lens: str) -> Iterator[Finding]:
    for record in session.find(PROGRAM, lens=lens):
        program = record.read(ProgramFile)
        yield from _no_kernel(record, program)
        yield from _missing_data(record, program, session.find(DATA_FILE, lens=lens))
    for record in session.find(INFERENCE, lens=lens):
        run = record.read(LoggedRun)
        ran = session.record(run.program) if run.program else None
        yield from _ending(record, _reading(record), ran)
        if ran:
            yield from _wrong_soc(record, run, ran.read(ProgramFile))
    for record in session.find(LOG, lens=lens):
        yield Finding(
            "files.no-run",
            "warning",
            "device",
            f"`{record.name}` has no line of an ExecuTorch run",
            "A release build logs nothing, and logcat drops its oldest lines.",
            "Build the runtime with `EXECUTORCH_ENABLE_LOGGING=ON`, and save `adb logcat -d` straight after the run.",
            record.id,
        )
    for record in session.find(VALUES, lens=lens):
        yield from _first_nan(session, record)


def unchecked(session: Session, lens: str) -> Iterator[str]:
    if session.count(lens=lens):
        yield "Files hold no model to compare with, so accuracy was not checked."
    programs = session.find(PROGRAM, lens=lens)
    named = {key for record in programs for key in record.read(ProgramFile).external_keys}
    for record in session.find(DATA_FILE, lens=lens):
        if programs and (others := record.data["entries"].keys() - named):
            yield Unchecked(
                f"{counted(len(others), 'tensor')} of {record.name} could not be checked against the program. "
                "Only a delegate can say whether it reads them.",
                record.id,
            )
    for record in programs:
        if record.read(ProgramFile).external_keys and not record.data["external"]:
            yield Unchecked(f"{record.name} keeps weights in a .ptd file, which was not given.", record.id)
    for record in session.find(INFERENCE, lens=lens):
        if record.status == "ok" and not _reading(record).finished:
            yield Unchecked(
                f"{record.name} shows no error, but does not show that the run finished.", record.id
            )
        if record.data.get("is_shortened"):
            yield Unchecked(
                f"{record.name} is from a log with too many of ExecuTorch's lines to store. Its timings are "
                "those of its first and last ones.",
                record.id,
            )
        if not record.data["program"] and session.count(PROGRAM):
            yield Unchecked(
                f"{record.name} does not show which of the programs it ran, so it was set against none.",
                record.id,
            )
    for record in session.find(VALUES, lens=lens):
        if record.data["values"] and not record.data["has_buffer"]:
            yield Unchecked(
                f"The values of {record.name} are in its debug buffer, a .bin file that was not given.",
                record.id,
            )


def _reading(record: Record) -> Reading:
    return read(lines_of(record.log))


def _ending(record: Record, reading: Reading, program: Record | None) -> Iterator[Finding]:
    if not (reading.failed or reading.errors):
        return
    why, placed = explain(reading), place(reading, program)
    if program and placed.conflict:
        yield Finding(
            "files.other-program",
            "error" if reading.failed else "warning",
            "device",
            f"`{record.name}` is not the log of `{program.name}`: {placed.conflict}",
            "The device may hold another copy of the program.",
            "Compare the file's SHA-256 with that of the copy on the device, and copy it again if they differ.",
            record.id,
        )
        # Advice on the log's program would be read as advice on this one.
        why = why._replace(fix="Inspect the log with the `.pte` that this run loaded, or on its own.")
    severity: Severity = "warning" if reading.causes or reading.qnn_codes else "note"
    yield Finding(
        "files.run-failed" if reading.failed else "files.run-had-errors",
        "error" if reading.failed else severity,
        why.stage,
        f"The run {'failed' if reading.failed else 'finished after an error'}: {why.words}",
        f"{why.detail} {placed.detail}".strip(),
        why.fix,
        record.id,
        placed.where,
        ("files.other-program",) if placed.conflict else (),
        log_line=why.line,
    )


def _wrong_soc(record: Record, run: LoggedRun, program: ProgramFile) -> Iterator[Finding]:
    compiled = " and ".join(program.socs)
    if run.soc and program.socs and not runs_programs_for(run.soc, program.socs):
        device = run.soc
    elif not run.soc and run.hexagon and program.hexagons and run.hexagon not in program.hexagons:
        device, compiled = f"one with Hexagon V{run.hexagon}", f"{compiled} (V{program.hexagons[0]})"
    else:
        return
    yield Finding(
        "files.wrong-soc",
        "warning",
        "edge",
        f"The program was compiled for {compiled}, and the log's device is {device}",
        "On another Hexagon version or memory size than its own, a context binary may not load.",
        "Compile again with the device's `soc_model`.",
        record.id,
    )


def _no_kernel(record: Record, program: ProgramFile) -> Iterator[Finding]:
    kernels = {kernel for method in program.methods.values() for kernel in method.operators}
    for kernel in sorted(filter(linking.is_unimplemented, kernels)):
        yield Finding(
            "files.no-kernel",
            "warning",
            "edge",
            f"The program calls `{kernel}`, for which the installed ExecuTorch has no kernel",
            "It will not load in a runtime that has only ExecuTorch's own libraries.",
            linking.advice_for_kernel(kernel),
            record.id,
            next((node.where for node in nodes_calling(record, kernel)), Where()),
        )


def _missing_data(record: Record, program: ProgramFile, files: list[Record]) -> Iterator[Finding]:
    if not files:
        return
    given = {key: entry.tensor for file in files for key, entry in file.read(DataFile).entries.items()}
    faults = [
        f"`{key}` is {given.get(key) or 'not there'}, and the program takes {wanted}"
        for key, wanted in program.external_tensors.items()
        if key not in given or given[key] not in (None, wanted)
    ]
    faults += (
        f"A delegate's weight `{key[:12]}…` is not there"
        for key in program.delegates_keys
        if key not in given
    )
    if faults:
        yield Finding(
            "files.wrong-data",
            "error",
            "edge",
            f"{counted(len(faults), 'tensor')} of `{record.name}` cannot be loaded from "
            + listed(file.name for file in files),
            f"{'. '.join(faults[:3])}.",
            "Use the `.ptd` files that were written together with this `.pte`, and all of them.",
            record.id,
        )


def nodes_of_values(session: Session, values: Record) -> tuple[Record | None, str, dict[int, Node]]:
    """Returns the program and method in which the profile of the same ETDump was placed, and its instructions."""
    profile = next((it for it in session.find(PROFILE) if it.id > values.id), None)
    if profile is None or not profile.data["program"]:
        return None, "", {}
    program, method = session.record(profile.data["program"]), profile.data["method"]
    calls = (node for node in program.graphs[method] if node.role not in ("input", "weight", "output"))
    return program, method, {node.handle: node for node in calls}


def _first_nan(session: Session, record: Record) -> Iterator[Finding]:
    """Infinities do not count, as an attention mask is full of them."""
    if first := next((it for it in record.read(Intermediates).values if it.statistics.get("nan")), None):
        node = nodes_of_values(session, record)[2].get(first.instruction)
        name = first.name or (node and (node.label or node.op))
        yield Finding(
            "files.nan",
            "warning",
            "device",
            f"The first NaN comes from instruction {first.instruction}" + (f", `{name}`" if name else ""),
            f"Its result, {first.value}, has {counted(int(first.statistics['nan']), 'NaN')}.",
            "",
            record.id,
            node.where if node else Where(),
        )
