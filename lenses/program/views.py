"""Show a program's sizes, needs and memory plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from observatory.lens import Facts, Link, Record, Score, Span, Table, Timeline, View, counted, size
from observatory.lens_internals import nodes_calling
from observatory.schema.programs import Method, PlannedTensor, Program

_MOST_TENSORS = 3000


def program_views(record: Record, note: str = "") -> Iterator[View]:
    program = record.read(Program)
    facts = {
        "Size": size(program.size),
        "Methods": ", ".join(program.methods),
        "Backends needed": ", ".join(sorted(program.backends)) or "none",
        "Planned memory": ", ".join(
            f"{size(sum(it.arenas))} for {name}" for name, it in program.methods.items() if it.arenas
        ),
        **{f"Beside it: {name}": size(count) for name, count in program.external.items()},
        "SHA-256": program.digest[:16],
    }
    yield Facts("Program", facts, note=note)
    parts = [[name, count, round(100 * count / program.size, 1)] for name, count in program.parts.items()]
    yield Table("What the .pte is made of", ["part", "bytes", "%"], parts, bars=["bytes"])
    ends = [
        [name, side, value.name, str(value)]
        for name, method in program.methods.items()
        for side, values in (("input", method.inputs), ("output", method.outputs))
        for value in values
    ]
    yield Table(
        "Inputs and outputs",
        ["method", "side", "name", "type"],
        ends,
        note="≤ marks the bound of a dynamic size." if any("≤" in row[-1] for row in ends) else "",
    )
    yield _needs(record, program)
    for name, method in program.methods.items():
        if method.tensors:
            yield from _memory_plan(record, name, method)


def program_scores(record: Record) -> Iterator[Score]:
    program = record.read(Program)
    beside = sum(program.external.values())
    detail = f"of the .pte, and {size(beside)} beside it" if beside else "of the .pte"
    yield Score("size", size(program.size), detail, record.id)
    if planned := sum(sum(method.arenas) for method in program.methods.values()):
        inside = "; a delegate's own is not counted" if program.backends else ""
        yield Score("memory", size(planned), f"planned for tensors{inside}", record.id)


def _needs(record: Record, program: Program) -> Table:
    backends = sum((Counter(method.backends) for method in program.methods.values()), Counter[str]())
    kernels = sum((Counter(method.operators) for method in program.methods.values()), Counter[str]())
    rows = [[name, "backend", count] for name, count in backends.most_common()]
    rows += [[name, "kernel", count] for name, count in kernels.most_common()]
    first = (next(nodes_calling(record, str(row[0])), None) for row in rows)
    links = [Link(record.id, node.id) if node else None for node in first]
    return Table("What the runtime must have", ["name", "kind", "calls"], rows, links, bars=["calls"])


def _memory_plan(record: Record, name: str, method: Method) -> Iterator[View]:
    peak = _at_the_peak(method.tensors)
    starts = [0, 0, *accumulate(method.arenas)]  # Arenas count from 1, and are drawn one above the other.
    drawn = sorted(method.tensors, key=lambda tensor: -tensor.size)[:_MOST_TENSORS]
    at_peak = set(map(id, peak))

    def span(tensor: PlannedTensor) -> Span:
        low = starts[min(tensor.arena, len(starts) - 1)] + tensor.offset
        label = " · ".join(filter(None, (tensor.node, tensor.module, size(tensor.size))))
        band, link = (low, low + tensor.size), Link(record.id, tensor.node, name)
        return Span(
            label,
            tensor.first,
            tensor.last - tensor.first + 1,
            "",
            band,
            "warning" if id(tensor) in at_peak else None,
            link,
        )

    note = (
        f"{size(sum(method.arenas))} planned. The marked tensors, {size(sum(it.size for it in peak))} "
        "together, set the peak."
    )
    if len(drawn) < len(method.tensors):
        note += f" The {counted(len(method.tensors) - len(drawn), 'smallest tensor')} are not drawn."
    yield Timeline(f"Memory plan of {name}", [span(tensor) for tensor in drawn], "node", "bytes", note=note)
    rows = [[it.node, it.module, it.size, f"{it.first} to {it.last}"] for it in peak]
    links = [Link(record.id, it.node, name) for it in peak]
    yield Table(
        f"Tensors at the peak of {name}", ["node", "module", "bytes", "alive"], rows, links, bars=["bytes"]
    )


def _at_the_peak(tensors: list[PlannedTensor]) -> list[PlannedTensor]:
    """Returns the tensors that are alive at the step when most bytes are, largest first."""
    changes: Counter[int] = Counter()
    for tensor in tensors:
        changes[tensor.first] += tensor.size
        changes[tensor.last + 1] -= tensor.size
    steps = sorted(changes)
    _, worst = max(
        zip(accumulate(changes[step] for step in steps), steps, strict=True), key=lambda pair: pair[0]
    )
    return sorted((it for it in tensors if it.first <= worst <= it.last), key=lambda tensor: -tensor.size)
