"""Build one program's table from the `.pte`, and add to it as figures arrive."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from observatory.formats.contents import ByteSource, StoredTensor, read_contents
from observatory.lens import Node, Record, Session
from observatory.lens_internals import line_that_built, partitionings_behind
from observatory.schema.delegation import NO_REASON
from observatory.schema.gaps import rank
from observatory.schema.graph import family_of
from observatory.schema.ladder import Ladder
from observatory.schema.profile import CPU, Profile
from observatory.schema.programs import Program
from observatory.schema.work import work

from .excerpts import partly_read
from .floats import QuantizerSetup, account_for_floats
from .flow import DataFlow, only_carries, values_in, with_fused_places
from .ledger import Ledger
from .parts import parts_of_a_file, parts_of_a_graph
from .products import constant_products, discarded_products
from .times import add_times, slow_work

_WORTH_TIMING = 3000
"""The slowest portable kernels take about a microsecond a value, so fewer values cannot add up to a finding."""


class CordView:
    """Reads slices of ExecuTorch's `Cord`, without the copy of every weight that joining its pieces would make."""

    def __init__(self, cord: Any) -> None:
        self._pieces = cord._buffers
        self._starts = [0, *accumulate(map(len, self._pieces))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(len(self))
        found = []
        first = bisect.bisect_right(self._starts, start) - 1
        for index in range(first, bisect.bisect_left(self._starts, stop)):
            piece, offset = self._pieces[index], self._starts[index]
            content = piece if isinstance(piece, bytes) else piece.to_bytes()
            found.append(content[max(0, start - offset) : stop - offset])
        return b"".join(found)


class LiveTable:
    """Holds a table together with the graphs and parts by which later figures find their rows."""

    def __init__(
        self,
        session: Session,
        program: Record,
        data: ByteSource,
        quantizers: Mapping[int, QuantizerSetup] | None,
    ) -> None:
        """`quantizers` are by the record of their `prepare_pt2e`, and None for a bare `.pte`."""
        contents, graphs = read_contents(data), program.graphs
        self.program = program
        self._reasons: dict[str, dict[Node, str]] = {}
        methods = {name: instructions for name, instructions in contents.methods.items() if name in graphs}
        if quantizers is None:
            flows = {}
            parts = [it for name, each in methods.items() for it in parts_of_a_file(name, each, graphs[name])]
        else:
            lowered = program.before
            flows = {name: DataFlow(with_fused_places(graphs[name], lowered.get(name))) for name in methods}
            parts = [it for name, each in methods.items() for it in parts_of_a_graph(name, each, flows[name])]
        self.ledger = Ledger(program.id, contents, parts, flows)
        self.table = self.ledger.table
        self.table.is_bare = quantizers is None
        self.table.copies = sorted(self.ledger.find_copies(data), key=lambda it: -it.spare_bytes)
        if quantizers is not None:
            self._explain_placement(session)
            self._add_sources()
            account_for_floats(self.ledger, program, quantizers)
            self.table.unread = self._names_of(contents.unread)
            cut = partly_read(self.ledger, self._constant, program.read(Program))
            self.table.partly_read = sorted(cut, key=lambda it: -it.spare_bytes)
            self.table.constant_products = list(constant_products(self.ledger, self._constant))
            self.table.discarded_products = list(discarded_products(self.ledger))

    def _add_sources(self) -> None:
        """No line calls a layer of a top-level Sequential, so it gets the line that built it."""
        unplaced = [row for row in self.table.rows if not row.source]
        built = line_that_built(self.program, {row.module for row in unplaced})
        for row in unplaced:
            row.source = built.get(row.module, "")

    def _names_of(self, unread: Sequence[StoredTensor]) -> list[str]:
        """The file has no names for the tensors that nothing reads, so they are known by their number of values."""
        sizes = {tensor.values for tensor in unread}
        idle = [
            it
            for flow in self.ledger.flows.values()
            for it in flow.graph
            if it.role == "weight" and not flow.readers(it)
        ]
        idle.sort(key=lambda node: -(values_in(node) or 0))
        return list(dict.fromkeys(node.label for node in idle if values_in(node) in sizes))

    def _explain_placement(self, session: Session) -> None:
        choices = partitionings_behind(session, self.program)
        for method, lowered in self.program.before.items():
            own = [it for it in choices if it.data["method"] == method]
            said = {name: why for it in own for name, why in it.data["reasons"].items()}
            # `to_executorch` names the nodes anew, and keeps where they came from.
            by_provenance = {
                _provenance(node): said[node.name] for node in lowered if node.name in said and not node.body
            }
            reasons = self._reasons[method] = {}
            left_out = [
                (part.node, self.ledger.row_of[part])
                for part in self.ledger.parts
                if own and part.method == method and part.runs_on == CPU and part.node
            ]
            # A row gives the reason of its largest operator.
            costs = {node: work(self.ledger.flows[method].graph, node) for node, _ in left_out}
            for node, row in sorted(left_out, key=lambda pair: (only_carries(pair[0]), -costs[pair[0]])):
                reason = reasons[node] = by_provenance.get(_provenance(node)) or said.get(
                    node.name, NO_REASON
                )
                row.why = row.why or f"`{family_of(node.op) or node.op}` is on the CPU: {reason.rstrip('.')}"

    @functools.cached_property
    def _constant(self) -> dict[str, set[str]]:
        """Returns, by method, the nodes that depend on no input. A buffer that any method changes is given memory."""
        methods = self.program.read(Program).methods.values()
        changing = {tensor.node for method in methods for tensor in method.tensors}
        changing |= {buffer.placeholder for method in methods for buffer in method.buffers}
        return {name: flow.constant_nodes(changing) for name, flow in self.ledger.flows.items()}

    def methods_worth_timing(self) -> Iterator[str]:
        """Yields the methods that have a delegate, and either work outside it or work that depends on no input."""
        for method, flow in self.ledger.flows.items():
            parts = [it for it in self.ledger.parts if it.method == method]
            if all(part.runs_on == CPU for part in parts):
                continue  # The delegation lens judges a program that has no delegate at all.
            constant = self._constant[method]
            suspects = {
                part.node
                for part in parts
                if part.node and (part.runs_on == CPU or (part.kind and part.node.id in constant))
            }
            # An accelerator's inputs and outputs are always quantized on the CPU.
            counted = (node for node in suspects if node.role == "op" or node.id in constant)
            if sum(_values_touched(flow, node) for node in counted) >= _WORTH_TIMING:
                yield method

    def add_measurement(self, profile: Profile, source: str) -> None:
        method = profile.method
        add_times(self.ledger, profile, source)
        found = slow_work(self.ledger, profile, self._reasons.get(method, {}), self._constant[method])
        self.table.slow = [*(it for it in self.table.slow if it.method != method), *found]

    def add_errors(self, session: Session, ladder: Ladder) -> None:
        """The accuracy lens measures operators of the quantized graph, or the modules that `quantize_` changed."""
        measured = session.record(ladder.layers_record).graph if ladder.layers_record else None
        parts = [it for it in self.ledger.parts if it.method == ladder.method]
        by_origin = {(it.node.module, it.node.origin): self.ledger.row_of[it] for it in parts if it.node}
        by_module = {row.path: row for row in self.table.rows if row.method == ladder.method}
        for row in by_module.values():
            row.sqnr = None
        for layer in ladder.layers:
            node = measured.find(layer.where.node) if measured else None
            found = by_origin.get((node.module, node.origin or node.name)) if node else None
            found = found or by_module.get(layer.where.module or "")
            if found and (found.sqnr is None or rank(layer.own) < rank(found.sqnr)):
                found.sqnr = layer.own


def _provenance(node: Node) -> tuple[str, str, str]:
    return node.module, node.origin or node.name, family_of(node.op)


def _values_touched(flow: DataFlow, node: Node) -> int:
    """A kernel such as a sort or a top-k reads far more than it writes."""
    read = (values_in(it) or 0 for it in flow.inputs(node) if it.role != "weight")
    return max([work(flow.graph, node), *read])
