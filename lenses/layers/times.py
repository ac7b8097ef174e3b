"""Give the time of an inference to the rows of the table, and find the work that need not take it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from observatory.formats import xnnpack
from observatory.lens import Node
from observatory.schema.layers import SlowWork, Timing
from observatory.schema.profile import CPU, Operator, Profile
from observatory.schema.work import is_costly_on_the_cpu, work

from .ledger import RUNTIME, Ledger
from .parts import Part

_PRODUCT = "product"
_XNNPACK_PRODUCTS = {kind.lower() for kind in xnnpack.PRODUCTS} | {"dynamicfullyconnected"}


def times_by_part(ledger: Ledger, profile: Profile) -> dict[Part, float]:
    """Returns the milliseconds of each part that the profile's events can be traced to."""
    by_instruction: defaultdict[int, list[Part]] = defaultdict(list)
    for part in ledger.parts:
        if part.method == profile.method:
            by_instruction[part.instruction].append(part)
    times = {part: it.ms for it in profile.kernels for part in by_instruction[it.instruction][:1]}
    inside: defaultdict[int, list[Operator]] = defaultdict(list)
    for operator in profile.operators:
        if operator.backend != CPU:
            inside[operator.instruction].append(operator)
    for call in profile.delegates:
        pairs = list(_traced(inside[call.instruction], by_instruction[call.instruction]))
        # A delegate's own clock, and medians taken apart, can make its steps add up to more than its call.
        scale = min(1.0, call.ms / (sum(ms for _, ms in pairs) or 1))
        for part, ms in pairs:
            times[part] = times.get(part, 0.0) + ms * scale
    return times


def _traced(operators: list[Operator], parts: list[Part]) -> Iterator[tuple[Part, float]]:
    """QNN names the node of an event. XNNPACK names only the kind, but runs its steps in the order of the file."""
    by_node = {part.node.id: part for part in parts if part.node}
    yield from ((by_node[it.node], it.ms) for it in operators if it.node in by_node)
    events: defaultdict[str, list[Operator]] = defaultdict(list)
    for operator in operators:
        events[_kind(operator.name)].append(operator)
    steps: defaultdict[str, list[Part]] = defaultdict(list)
    for part in parts:
        if part.kind:
            steps[_kind(part.kind)].append(part)
    for kind, alike in steps.items():
        # Where XNNPACK has fused or added some of a kind, nothing tells which event is which.
        if len(alike) == len(events[kind]):
            yield from ((part, event.ms) for part, event in zip(alike, events[kind], strict=True))


def _kind(name: str) -> str:
    """An event reads `Fully Connected (NC, F32) GEMM #1`, and may well be a 1×1 convolution's."""
    kind = re.split(r"[(#]", name)[0].replace(" ", "").lower()
    return _PRODUCT if kind in _XNNPACK_PRODUCTS else kind


def add_times(ledger: Ledger, profile: Profile, source: str) -> None:
    """Afterwards the method's rows add up to the profile's inference."""
    method, times = profile.method, times_by_part(ledger, profile)
    by_row = [(ledger.row_of[part], ms) for part, ms in times.items()]
    traced: defaultdict[int, float] = defaultdict(float)
    for part, ms in times.items():
        traced[part.instruction] += ms
    for whole in profile.parts:
        if (left := whole.ms - traced[whole.instruction]) > 0:
            row = ledger.delegates.get((method, whole.instruction)) or ledger.row_beside(method, RUNTIME)
            by_row.append((row, left))
    between = profile.total_ms - sum(ms for _, ms in by_row)
    by_row.append((ledger.row_beside(method, RUNTIME), max(0.0, between)))
    ledger.put_in_order()
    for row in ledger.table.rows:
        if row.method == method:
            row.ms = None
    for row, ms in by_row:
        row.ms = (row.ms or 0.0) + ms
    ledger.table.times[method] = Timing(profile.total_ms, profile.outside_ms, source)


def slow_work(
    ledger: Ledger, profile: Profile, reasons: Mapping[Node, str], constant: Collection[str]
) -> list[SlowWork]:
    """Returns the kernels outside the delegates, by operator and reason, and all the work that depends on no input."""
    graph = ledger.flows[profile.method].graph
    costs = {node: work(graph, node) for node in graph}
    whole = sum(costs.values()) or 1
    shares: defaultdict[tuple[str, str], float] = defaultdict(float)
    for left_out, reason in reasons.items():
        shares[left_out.op, reason] += costs[left_out] / whole
    groups: dict[tuple[str, str, bool], SlowWork] = {}
    for part, ms in sorted(times_by_part(ledger, profile).items(), key=lambda pair: -pair[1]):
        node = part.node
        if node is None or (part.runs_on != CPU and node.id not in constant):
            continue
        reason, is_constant = reasons.get(node, ""), node.id in constant
        key = node.op, reason, is_constant
        if key not in groups:
            groups[key] = SlowWork(
                part.method, node.op, reason, is_constant, ledger.where(part), profile.total_ms
            )
            groups[key].is_evident = is_costly_on_the_cpu(node, shares[node.op, reason])
        groups[key].ms += ms
        if (name := ledger.name_of(part)) not in groups[key].layers:
            groups[key].layers.append(name)
    return sorted(groups.values(), key=lambda group: -group.ms)
