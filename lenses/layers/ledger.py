"""Give every byte and every multiply-add of a program to one row of its table."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from observatory.formats import xnnpack
from observatory.formats.contents import ByteSource, Contents, equal_bytes
from observatory.lens import Node, Where
from observatory.schema.graph import family_of
from observatory.schema.layers import Copies, Layers, Row
from observatory.schema.profile import CPU
from observatory.schema.work import is_heavy, work

from .flow import DataFlow, only_carries
from .parts import Part, PartWeight

_UNTRACED = "(not traced to a layer)"
RUNTIME = "(the runtime itself)"
_UNREAD = "(weights that nothing reads)"
_REST = "(instructions, tables and padding)"

_SMALLEST_COPY = 4096
"""Smaller tensors are often equal by chance, as biases of zero are, and cost nothing."""
_MOVES_ONLY = frozenset({"Transpose", "Reshape", "Convert", "Copy"})


class Ledger:
    """Builds the table. It keeps which row each part went to, so that times can be added later."""

    def __init__(
        self, program: int, contents: Contents, parts: list[Part], flows: Mapping[str, DataFlow]
    ) -> None:
        """`flows` has the recorded graph of each method, and is empty for a bare `.pte`."""
        self.table = Layers(program, contents.size)
        self.parts, self.flows = parts, flows
        self.row_of: dict[Part, Row] = {}
        self.delegates: dict[tuple[str, int], Row] = {}
        """By method and instruction, this has the row for what a delegate holds and does beside its layers."""
        self.owned: list[tuple[Part, PartWeight]] = []
        """This has each stored tensor once, with the first part that reads it."""
        self._rows: dict[tuple[str, ...], Row] = {}
        self._calls: Counter[tuple[str, str]] = Counter()
        self._place_parts()
        self._share_out_bytes(contents)
        self.put_in_order()

    def row_beside(self, method: str, name: str) -> Row:
        """Returns a row for what belongs to no layer."""
        return self._rows.setdefault((method, name), Row(method, name, is_layer=False))

    def put_in_order(self) -> None:
        self.table.rows = sorted(self._rows.values(), key=lambda row: (not row.is_layer, not row.method))

    def where(self, part: Part) -> Where:
        if part.node is None:
            return Where()
        return replace(part.node.where, node=self._id_of(part.method, part.node))

    def _id_of(self, method: str, node: Node) -> str:
        """The graph of a bare `.pte` has a node only for a delegate as a whole."""
        return node.id if method in self.flows else node.body or node.name

    def _place_parts(self) -> None:
        by_row: defaultdict[int, list[Part]] = defaultdict(list)
        places = {node: index for flow in self.flows.values() for index, node in enumerate(flow.graph)}
        methods = list(dict.fromkeys(part.method for part in self.parts))

        def as_in_the_model(part: Part) -> tuple[int, int]:
            return methods.index(part.method), places.get(part.node, 0) if part.node else 0

        for part in sorted(self.parts, key=as_in_the_model):
            row = (
                self._row_for(part.method, part.node)
                if part.node
                else self.row_beside(part.method, _UNTRACED)
            )
            self.row_of[part] = row
            by_row[id(row)].append(part)
        for parts in by_row.values():
            self._describe(self.row_of[parts[0]], parts)

    def _row_for(self, method: str, node: Node) -> Row:
        flow = self.flows.get(method)
        if flow is None:
            own = node.id.replace("/", ".")
            path = f"{node.module}.{own}" if node.module else own
            return self._rows.setdefault((method, path), Row(method, path, node.module))
        if node.module not in flow.containers:
            row = Row(method, node.module, node.module, node.module_type)
            return self._rows.setdefault((method, node.module), row)
        # What a module does between its children has a row for each function and line that it calls.
        function = node.role if node.role != "op" else re.sub(r"_\d*$", "", node.origin) or family_of(node.op)
        # Each product is a layer in all but name, even where one line makes several.
        product = node.origin if node.origin in flow.product_origins else ""
        key = method, node.module, function, node.source, product, flow.branch_of(node)
        if key not in self._rows:
            path = ".".join(filter(None, (node.module, f"{function or node.op}()")))
            self._calls[method, path] += 1
            count = self._calls[method, path]
            self._rows[key] = Row(method, path if count == 1 else f"{path} #{count}", node.module)
        return self._rows[key]

    def _describe(self, row: Row, parts: list[Part]) -> None:
        row.runs_on = list(dict.fromkeys(part.runs_on for part in parts))
        computing = [part for part in parts if part.computes]
        # A product says what a layer computes in. Its changes of layout and precision do only if it has nothing else.
        chosen = [it for it in computing if _is_a_product(it)]
        if not chosen:
            chosen = [it for it in computing if not _only_moves(it)]
        row.computes = list(dict.fromkeys(part.computes for part in chosen or computing))
        if main := next((it.node for it in (*chosen, *parts) if it.node), None):
            row.node, row.source = self._id_of(row.method, main), main.source
        if flow := self.flows.get(row.method):
            products = {
                it.node: it.computes
                for it in computing
                if it.node and is_heavy(it.node) and _is_a_product(it)
            }
            for node, computes in products.items():
                count = work(flow.graph, node)
                row.multiply_adds += count
                if "int" in computes:
                    row.integer_multiply_adds += count

    def _share_out_bytes(self, contents: Contents) -> None:
        seen: set[str] = set()
        for part in self.parts:
            for weight in part.weights:
                if weight.stored.key not in seen:
                    seen.add(weight.stored.key)
                    self.owned.append((part, weight))
        opaque_delegates = self._add_delegates(contents, seen)
        self._fit_estimates(opaque_delegates)
        for part, weight in self.owned:
            _add_bytes(self.row_of[part], weight.stored.dtype, weight.stored.size)
        for tensor in contents.unread:
            _add_bytes(self.row_beside("", _UNREAD), tensor.dtype, tensor.size)
            self.table.unread_bytes += tensor.size
        tensors = (*(weight.stored for _, weight in self.owned), *contents.unread)
        self.table.size += sum(tensor.size for tensor in tensors if tensor.is_external)
        rest = self.table.size - sum(row.bytes for row in self._rows.values())
        _add_bytes(self.row_beside("", _REST), "", rest)

    def _add_delegates(self, contents: Contents, seen: set[str]) -> list[Row]:
        """Gives each delegate's own bytes a row. Returns the rows of those whose format cannot be read."""
        unread: dict[int, Row] = {}
        backends = {
            (part.method, part.instruction): part.runs_on for part in self.parts if part.runs_on != CPU
        }
        for method, instructions in contents.methods.items():
            for instruction in instructions:
                if (delegate := instruction.delegate) is None:
                    continue
                call = method, instruction.node.handle
                label = backends.get(call, delegate.backend)
                row = self.delegates[call] = self.row_beside(method, f"({label} itself)")
                row.runs_on = [label]
                if delegate.key not in seen:
                    seen.add(delegate.key)
                    _add_bytes(row, "", delegate.size)
                if delegate.steps is None:
                    unread[id(row)] = row
        rows = list(unread.values())
        if rows:  # The named data that no readable delegate asks for must be theirs.
            _add_bytes(rows[0], "", sum(size for key, size in contents.named.items() if key not in seen))
        return rows

    def _fit_estimates(self, delegates: list[Row]) -> None:
        """Moves the bytes that the graph says are weights out of the delegates, which may have packed them tighter."""
        estimates = [(part, weight) for part, weight in self.owned if weight.is_estimate]
        if self.flows:
            self.table.estimated = sorted({row.runs_on[0] for row in delegates})
        wanted, held = sum(weight.stored.size for _, weight in estimates), sum(row.bytes for row in delegates)
        if wanted > held:
            for _, weight in estimates:
                weight.stored = replace(weight.stored, size=weight.stored.size * held // wanted)
        for part, weight in estimates:
            own, left = self.delegates[part.method, part.instruction], weight.stored.size
            for row in (own, *delegates):  # Methods may share one delegate's bytes.
                taken = min(left, row.bytes)
                _add_bytes(row, "", -taken)
                left -= taken

    def find_copies(self, data: ByteSource) -> Iterator[Copies]:
        """Tensors are copies if their bytes are equal, or if they were made from one weight of the model."""
        large = {it.stored.key: (part, it) for part, it in self.owned if it.stored.size >= _SMALLEST_COPY}
        by_label: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for key, (part, weight) in large.items():
            if weight.label and not weight.stored.is_state:
                by_label[part.method, weight.label].append(key)
        groups: list[set[str]] = []
        for keys in (*equal_bytes(data, (weight.stored for _, weight in large.values())), *by_label.values()):
            if len(keys) > 1:
                joined = set(keys).union(*(group for group in groups if not group.isdisjoint(keys)))
                groups = [*(group for group in groups if group.isdisjoint(keys)), joined]
        for group in groups:
            copies = [large[key] for key in large if key in group]
            sizes = [weight.stored.size for _, weight in copies]
            yield Copies(
                list(dict.fromkeys(weight.label for _, weight in copies if weight.label)),
                [f"`{self.name_of(part)}` on {_in_a_sentence(part.runs_on)}" for part, _ in copies],
                sum(sizes) - max(sizes),
                self.where(copies[0][0]),
            )

    def name_of(self, part: Part) -> str:
        return self.row_of[part].path


def _in_a_sentence(place: str) -> str:
    return "the CPU" if place == CPU else place


def _add_bytes(row: Row, dtype: str, count: int) -> None:
    if count:
        row.stored[dtype] = row.stored.get(dtype, 0) + count


def _is_a_product(part: Part) -> bool:
    return part.kind in xnnpack.PRODUCTS if part.kind else bool(part.node and is_heavy(part.node))


def _only_moves(part: Part) -> bool:
    return part.kind in _MOVES_ONLY if part.kind else bool(part.node and only_carries(part.node))
