"""Tell the methods of a program that take tokens and give logits."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from observatory.formats.pte import Pte, interface_of
from observatory.lens import ObservatoryError, Record
from observatory.schema.export import EXPORT
from observatory.schema.generation import context_of
from observatory.schema.programs import Method, Program, Value

if TYPE_CHECKING:
    from torch import Tensor

_INDEXES = ("int32", "int64")
_LOGITS = ("float32", "float16", "bfloat16", "uint16")
_POSITION = re.compile(r"pos(?!t)|offset|(^|_)(step|start)", re.IGNORECASE)
_NOT_TOKENS = re.compile(r"mask|type|length", re.IGNORECASE)
_SMALLEST_UNKNOWN_VOCABULARY = 256
"""Where the vocabulary is unknown, an output counts as logits only if it could hold a token for each byte."""
_TEXT_DECODER = "text_decoder"


@dataclass(frozen=True)
class Decoder:
    """Describes a method that takes tokens and gives logits."""

    method: str
    inputs: Sequence[Value]
    tokens: int
    position: int | None
    """`tokens` and `position` are indexes among the method's inputs."""
    logits: int
    """This index counts from the end of the outputs, since the inputs that a method changes come first."""
    vocabulary: int
    context: int | None
    has_cache: bool
    """A decoder without a cache is given the whole sequence in each call."""
    buffer_sizes: frozenset[int] = frozenset()

    @property
    def takes_embeddings(self) -> bool:
        return self.inputs[self.tokens].dtype not in _INDEXES

    @property
    def bound(self) -> int:
        return (self.inputs[self.tokens].shape or [1])[-2 if self.takes_embeddings else -1]

    @property
    def is_static(self) -> bool:
        return not self.inputs[self.tokens].dynamic

    def fed(self, inputs: Sequence[Any]) -> tuple[list[int], int | None] | None:
        """Returns the ids of a batch's first sequence and their first position, or None for a call in another form."""
        if len(inputs) != len(self.inputs) or not (ids := _first_row(inputs[self.tokens])):
            return None
        if self.position is None:
            return ids, None
        if not (places := _first_row(inputs[self.position])):
            return None
        if self.is_static and len(places) == len(ids):  # Padding has positions that do not go on.
            ids = ids[: next((at for at, it in enumerate(places) if it != places[0] + at), len(ids))]
        return ids, places[0]

    def is_batch(self, inputs: Sequence[Any]) -> bool:
        shape = list(getattr(inputs[self.tokens], "shape", ()))
        return len(shape) > 1 and shape[0] > 1

    def rows(self, outputs: Sequence[Any]) -> Tensor:
        """Returns the logits of a batch's first sequence: a row for each token, or one for the last."""
        logits = outputs[self.logits]
        is_batched = len(self.inputs[self.tokens].shape or ()) > 1
        return (logits[0] if is_batched and logits.dim() > 1 else logits).reshape(-1, self.vocabulary)

    def row(self, outputs: Sequence[Any], count: int) -> Tensor:
        rows = self.rows(outputs)
        return rows[min(count, len(rows)) - 1]

    def moved(self, inputs: Sequence[Any], distance: int) -> list[Any]:
        return [it + distance if at == self.position and distance else it for at, it in enumerate(inputs)]

    def call(self, given: Tensor, position: int) -> list[Any]:
        """Returns the inputs that a native runner makes of one sequence of tokens or embeddings."""
        import torch

        made = [given]
        if self.position is not None:
            is_each = (self.inputs[self.position].shape or [1])[-1] > 1
            made.append(torch.arange(position, position + (given.shape[1] if is_each else 1)))
        return [it.to(getattr(torch, wanted.dtype)) for it, wanted in zip(made, self.inputs, strict=True)]


def span_of(inputs: Sequence[Any], position: int) -> tuple[int, int] | None:
    """Returns the first position of a call that is no known decoder's, and how many ids or embeddings it feeds."""
    if position >= len(inputs) or not (places := _first_row(inputs[position])):
        return None
    fed = next((it for at, it in enumerate(inputs) if at != position and getattr(it, "shape", None)), None)
    if len(places) > 1 or fed is None:
        return places[0], len(places)
    return places[0], (1, *fed.shape)[-2 if fed.is_floating_point() else -1]


def positions_in(made: Record | None) -> dict[str, int]:
    """Returns the index of the position among the inputs of each method that has a cache and takes one."""
    methods = made.data["methods"] if made else {}
    return {
        name: at
        for name, method in methods.items()
        for at, it in enumerate(method["inputs"])
        if it["dtype"] in (*_INDEXES, "int") and _POSITION.search(it["name"])
        if method["buffers"] or any(len(each["shape"] or ()) > 3 for each in method["inputs"])
    }


def _first_row(value: Any) -> list[int]:
    found = value.tolist() if hasattr(value, "tolist") else value
    while isinstance(found, list) and found and isinstance(found[0], list):
        found = found[0]
    row = found if isinstance(found, list) else [found]
    return row if row and type(row[0]) is int else []


def decoders_in(pte: Pte, made: Record | None) -> tuple[dict[str, Decoder], dict[str, Any]]:
    """Returns the decoders by method, and the constant methods. `made` is the program's record, if it has one."""
    try:
        methods, constants = interface_of(pte)
    except (ObservatoryError, OSError):  # The runtime says what is wrong with it.
        return {}, {}
    methods = {name: it for name, it in methods.items() if any(each.dtype in _INDEXES for each in it.inputs)}
    if methods and made:
        methods = {name: it for name, it in made.read(Program).methods.items() if name in methods}
    found = (_decoder(name, method, constants, made) for name, method in methods.items())
    return {decoder.method: decoder for decoder in found if decoder}, constants


def decoder_of_embeddings(pte: Pte, constants: Mapping[str, Any]) -> Decoder | None:
    """Returns the method that a multimodal runner calls by this name."""
    with contextlib.suppress(ObservatoryError, OSError):
        method = interface_of(pte)[0].get(_TEXT_DECODER)
        if method and [len(it.shape or ()) for it in method.inputs] == [3, 1] and method.outputs:
            vocabulary = (method.outputs[0].shape or [0])[-1]
            logits = -len(method.outputs)
            return Decoder(
                _TEXT_DECODER, method.inputs, 0, 1, logits, vocabulary, context_of(constants), True
            )
    return None


def _decoder(name: str, method: Method, constants: Mapping[str, Any], made: Record | None) -> Decoder | None:
    inputs = method.inputs
    indexes = [
        at
        for at, it in enumerate(inputs)
        if it.dtype in (*_INDEXES, "int") and not _NOT_TOKENS.search(it.name)
    ]
    tokens = next((at for at in indexes if inputs[at].shape and not _POSITION.search(inputs[at].name)), None)
    if tokens is None or len(inputs[tokens].shape or ()) > 2:
        return None
    is_declared = "get_max_seq_len" in constants or "get_vocab_size" in constants
    others = [at for at in indexes if at != tokens]
    named = (at for at in others if _POSITION.search(inputs[at].name))
    unnamed = (at for at in others if len(inputs[at].shape or ()) <= (2 if is_declared else 1))
    position = next(named, None) if made and not is_declared else next(named, next(unnamed, None))
    takes_a_cache = position is not None and (not made or any(len(it.shape or ()) > 2 for it in inputs))
    has_cache = bool(method.buffers) or takes_a_cache
    if not (has_cache or is_declared):
        return None

    sizes = {constants.get("get_vocab_size"), *(_embedding_rows(made) if made else ())} - {None}
    for back, output in enumerate(method.outputs, -len(method.outputs)):
        width = output.shape[-1] if output.shape and len(output.shape) <= 3 else 0
        if output.dtype in _LOGITS and (
            width in sizes if sizes or made else width >= _SMALLEST_UNKNOWN_VOCABULARY
        ):
            context, buffer_sizes = context_of(constants), _buffer_sizes(made, name, method)
            return Decoder(name, inputs, tokens, position, back, width, context, has_cache, buffer_sizes)
    return None


def _embedding_rows(made: Record) -> set[int]:
    graphs = (it.graph for each in made.lineage() for it in (each, *each.children) if it.kind == EXPORT)
    return {
        rows
        for graph in filter(None, graphs)
        for node in graph
        if node.role == "op" and "embedding" in node.op and node.inputs
        for rows in graph[node.inputs[0]].sizes[:1]
        if isinstance(rows, int)
    }


def _buffer_sizes(made: Record | None, name: str, method: Method) -> frozenset[int]:
    graph = made.graphs.get(name) if made else None
    nodes = (graph.find(it.placeholder) for it in method.buffers) if graph else ()
    return frozenset(size for node in nodes if node for size in node.sizes if isinstance(size, int))
