"""Show the files, beyond what the program lens and the profile lens show of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from observatory.formats import linking
from observatory.lens import Facts, Link, Metric, Record, Score, Session, Table, View, counted, size
from observatory.lens_internals import inference_views
from observatory.schema.files import DATA_FILE, VALUES, DataFile, Intermediates, LoggedRun, ProgramFile
from observatory.schema.inference import INFERENCE
from observatory.schema.programs import PROGRAM

from .findings import nodes_of_values

_MOST_ROWS = 2000
_NAMES_SHOWN = 8
_STATISTICS = ("min", "max", "mean", "nan", "inf")


def of_record(session: Session, record: Record) -> Iterator[View]:
    if record.kind == PROGRAM:
        program = record.read(ProgramFile)
        yield _libraries(record, program)
        yield from _delegates(record, program)
        if program.constants:
            yield Facts(f"Constant methods of {record.name}", program.constants)
    elif record.kind == DATA_FILE:
        yield _entries(record)
    elif record.kind == INFERENCE:
        run = record.read(LoggedRun)
        unstored = f"{counted(run.lines_not_stored, 'other line')} of the file, which may be private"
        more = {"From": record.name, "Device's SoC": run.soc, "Not stored": run.lines_not_stored and unstored}
        yield from inference_views(record, more)
    elif record.kind == VALUES and record.data["values"]:
        yield _values(session, record)


def _libraries(record: Record, program: ProgramFile) -> Table:
    kernels = sorted({kernel for method in program.methods.values() for kernel in method.operators})
    needs = [(linking.library_of_backend(backend), backend) for backend in sorted(program.backends)]
    needs += ((linking.library_of_kernel(kernel), kernel) for kernel in kernels)
    if program.external_keys:
        needs.append((linking.EXTERNAL_DATA, "weights in a .ptd"))
    portable = linking.OPTIMIZED if linking.OPTIMIZED in dict(needs) else linking.PORTABLE
    users: dict[linking.Library | None, list[str]] = {linking.CORE: ["the runtime"]}
    for library, name in needs:
        users.setdefault(portable if library is linking.PORTABLE else library, []).append(name)
    rows = [
        [
            library.target if library else "none of ExecuTorch's",
            library.flags if library else "",
            _first_of(names),
        ]
        for library, names in users.items()
    ]
    note = (
        "Link backends and operator libraries with `--whole-archive` or `-force_load`. "
        f"`{linking.OPTIMIZED.target}` is a faster stand-in for `{linking.PORTABLE.target}`; never link both."
    )
    return Table(f"What to link for {record.name}", ["library", "CMake options", "for"], rows, note=note)


def _first_of(names: list[str]) -> str:
    shown = ", ".join(names[:_NAMES_SHOWN])
    return f"{shown} and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else shown


def _delegates(record: Record, program: ProgramFile) -> Iterator[Table]:
    if delegates := program.delegates[:_MOST_ROWS]:
        yield Table(
            f"Delegates of {record.name}",
            ["method", "call", "backend", "bytes"],
            [[it.method, it.node, it.backend, it.size] for it in delegates],
            [Link(record.id, it.node or None, it.method) for it in delegates],
            bars=["bytes"],
        )
    if options := _options(program):
        rows = [[*key, value] for key, value in options.items()]
        yield Table(f"Compile specs of {record.name}", ["backend", "option", "value"], rows)


def _options(program: ProgramFile) -> dict[tuple[str, str], str]:
    """Where a backend's delegates differ, all their values are shown."""
    values: dict[tuple[str, str], dict[str, None]] = {}
    for delegate in program.delegates:
        for name, value in delegate.options.items():
            values.setdefault((delegate.backend, name), {})[str(value)] = None
    return {key: " | ".join(each) for key, each in values.items()}


def _entries(record: Record) -> Table:
    data = record.read(DataFile)
    largest = sorted(data.entries.items(), key=lambda pair: -pair[1].size)[:_MOST_ROWS]
    rows = [[key, str(entry.tensor or "a delegate's data"), entry.size] for key, entry in largest]
    note = f"{size(data.size)} in all."
    if len(rows) < len(data.entries):
        note += f" The largest of {len(data.entries):,}."
    return Table(f"Contents of {record.name}", ["name", "type", "bytes"], rows, bars=["bytes"], note=note)


def _values(session: Session, record: Record) -> Table:
    dump = record.read(Intermediates)
    program, method, nodes = nodes_of_values(session, record)
    values = [(it, nodes.get(it.instruction)) for it in dump.values[:_MOST_ROWS]]
    cut = f" The first of {len(dump.values):,}." if len(values) < len(dump.values) else ""
    figures = _STATISTICS if dump.has_buffer else ()
    return Table(
        f"Values in {record.name}",
        ["instruction", "from", "type", *figures],
        [
            [
                it.instruction,
                it.name or (node.name if node else ""),
                str(it.value),
                *map(it.statistics.get, figures),
            ]
            for it, node in values
        ],
        [Link(program.id, node.id, method) if program and node else None for _, node in values],
        ["warning" if it.statistics.get("nan") else None for it, _ in values],
        note=f"Of the last run.{cut}",
    )


def delegation_scores(record: Record) -> Iterator[Score]:
    """A `.pte` does not say how much work is inside a delegate, so its calls are counted."""
    program = record.read(ProgramFile)
    for name, method in program.methods.items():
        if name in program.constants:
            continue
        if not method.backends:
            yield Score("delegation", "0%", "everything runs on the CPU's kernels", record.id, name)
            continue
        rest = counted(sum(method.operators.values()), "operator")
        backends = " and ".join(backend.removesuffix("Backend") for backend in method.backends)
        detail = f"for {backends}; {rest} on the CPU"
        yield Score(
            "delegation", counted(sum(method.backends.values()), "partition"), detail, record.id, name
        )


def metrics_of(record: Record) -> Iterator[Metric]:
    program = record.read(ProgramFile)
    calls: Counter[str] = Counter()
    for name, method in program.methods.items():
        calls.update({**method.backends, **method.operators})
        if name in program.constants:
            yield Metric("Methods", name, str(program.constants[name]))
        else:
            yield Metric("Methods", f"{name} takes", "; ".join(map(str, method.inputs)))
            yield Metric("Methods", f"{name} gives", "; ".join(map(str, method.outputs)))
    yield from (Metric("Calls", name, count) for name, count in calls.items())
    yield from (
        Metric("Compile specs", f"{key[0]} {key[1]}", value) for key, value in _options(program).items()
    )
