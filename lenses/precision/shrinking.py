"""Read from a program's table of layers which recipes are worth trying, and about how large each would leave it."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from observatory.formats.dtypes import bits_in
from observatory.formats.xnnpack import XNNPACK
from observatory.lens import Edit, Pipeline
from observatory.pipeline.editing import Option, Together
from observatory.pipeline.keeping import model_copy_in
from observatory.schema.layers import Layers, Row
from observatory.schema.quantization import CONVERT

from . import recipes
from .linears import disguised_linears

DYNAMIC, STATIC = "dynamic", "static"

_WORTH_A_CHANGE = 0.05
"""It is the least share of the bytes, the multiply-adds or the time for which a kind of layer is worth lines of a
patch."""
_SCALE_BITS = 32
"""The scale of a group takes at most a float32, so a size is rather estimated too large."""


@dataclass(frozen=True)
class Recipe:
    """This is what is done to the whole model. The default does nothing."""

    embedding_bits: int | None = None
    linear_bits: int | None = None
    """The `nn.Linear`s of a float model get so many bits."""
    graph: str = ""
    """It says whether PT2E quantizes a float model `DYNAMIC` or `STATIC`, for one that has other products too."""
    fewer_bits: Option | None = None
    """A model that is quantized already gets this setting for its own quantizer."""
    folds: bool = False
    in_float: tuple[str, ...] = ()
    """It holds the embeddings and linears that it leaves as they are."""

    @property
    def product_bits(self) -> int | None:
        if self.fewer_bits:
            return self.fewer_bits.weight_bits
        return 8 if self.graph else self.linear_bits

    @property
    def bits(self) -> list[int]:
        """Returns the bits of each kind of layer that the recipe changes."""
        return [bits for bits in (self.embedding_bits, self.product_bits) if bits]

    def loses_at_least_as_much_as(self, other: Recipe) -> bool:
        if other.product_bits and self.graph != other.graph:
            return False
        pairs = (self.embedding_bits, other.embedding_bits), (self.product_bits, other.product_bits)
        return all(its is None or (own is not None and own <= its) for own, its in pairs)


class Shrinking:
    """Knows the ways in which some methods of one program can become smaller or faster."""

    def __init__(self, pipeline: Pipeline, table: Layers, methods: Sequence[str]) -> None:
        self._pipeline, self._table = pipeline, table
        self._exports = recipes.float_exports(pipeline, methods)
        rows = [row for row in table.rows if row.is_layer and row.method in methods]
        self._embeddings = [row for row in rows if "Embedding" in row.module_type and not row.multiply_adds]
        self._products = [row for row in rows if row.multiply_adds and row.bytes]
        backends = {backend.name for backend in pipeline.backends}
        self._is_for_the_cpu = bool(self._exports) and backends <= {XNNPACK}
        lowering = pipeline.lowering
        self._lacks_a_backend = bool(
            lowering and "partitioner" in lowering.parameters and not lowering.value("partitioner")
        )
        self._can_have_xnnpack = self._is_for_the_cpu and (self._lacks_a_backend or bool(backends))

    @functools.cached_property
    def _disguised(self) -> list[str]:
        """Returns the classes that are linear layers under another name."""
        unknown = {
            row.module_type.rpartition(".")[2] for row in self._products if "Linear" not in row.module_type
        }
        models = filter(None, (model_copy_in(it.subject) for it in self._exports if unknown))
        return disguised_linears(
            it for model in models for it in model.modules().values() if type(it).__name__ in unknown
        )

    @functools.cached_property
    def _linears(self) -> list[Row]:
        return [
            row
            for row in self._products
            if "Linear" in row.module_type or row.module_type.rpartition(".")[2] in self._disguised
        ]

    def recipes(self, fewer_bits: Sequence[Option], for_size: bool, for_time: bool) -> list[Recipe]:
        """Returns the recipes that are worth trying. Those that lose the least come first, and of those the
        shortest."""
        embedding_bits: list[int | None] = [None]
        if for_size and self.has_float_embeddings:
            embedding_bits += [8, 4]
        folds = for_time and self.has_constant_work
        found = [
            replace(recipe, embedding_bits=bits, folds=folds)
            for recipe in self._for_products(fewer_bits)
            for bits in embedding_bits
        ]
        if for_time and not (folds or (self._lacks_a_backend and self._can_have_xnnpack)):
            found = [it for it in found if it.product_bits]
        return sorted(found, key=lambda it: (it.bits.count(4), it.graph == STATIC, len(it.bits)))

    @property
    def has_float_embeddings(self) -> bool:
        return self._is_for_the_cpu and _float_bytes(self._embeddings) >= _WORTH_A_CHANGE * self._table.size

    @property
    def has_constant_work(self) -> bool:
        shares = (work.ms / work.of_ms for work in self._table.slow if work.is_constant and work.of_ms)
        return bool(self._exports) and sum(shares) >= _WORTH_A_CHANGE

    def _for_products(self, fewer_bits: Sequence[Option]) -> Iterator[Recipe]:
        yield Recipe()
        yield from (Recipe(fewer_bits=option) for option in fewer_bits)
        # After `quantize_` of only the embeddings, the products are still to be done. PT2E has had its say on them.
        if not self._can_have_xnnpack or self._pipeline.of_kind(CONVERT):
            return
        if any(row.integer_multiply_adds or not _float_bytes([row]) for row in self._products):
            return
        if self._matter(self._linears):
            yield from (Recipe(linear_bits=bits) for bits in (8, 4))
        if self._matter([row for row in self._products if row not in self._linears]):
            yield from (Recipe(graph=kind) for kind in (DYNAMIC, STATIC))

    def _matter(self, rows: Sequence[Row]) -> bool:
        work = sum(row.multiply_adds for row in rows) / (self._table.multiply_adds or 1)
        return max(work, _float_bytes(rows) / self._table.size) >= _WORTH_A_CHANGE

    def size_with(self, recipe: Recipe) -> int:
        """Returns an estimate of the file's bytes."""
        products = self._linears if recipe.linear_bits else self._products
        saved = _saved(self._embeddings, recipe.embedding_bits) + _saved(products, recipe.product_bits)
        return self._table.size - saved

    def edit(self, recipe: Recipe) -> Edit | None:
        """Returns all of the recipe but its `fewer_bits`, which is a setting of the user's quantizer."""
        edits = []
        has_copy = bool(recipe.embedding_bits or recipe.linear_bits)
        folds_early = recipe.folds and not (self._pipeline.is_quantized or has_copy)
        if has_copy:
            bits = recipe.embedding_bits, recipe.linear_bits
            disguised = self._disguised if recipe.linear_bits else ()
            edits.append(recipes.quantized_copy(self._exports, *bits, recipe.in_float, disguised))
        if recipe.graph:
            edits.append(recipes.quantized_graph(self._exports, recipe.graph == DYNAMIC))
        if folds_early and not recipe.graph:  # PT2E folds constants by itself.
            edits.append(recipes.folded_before_lowering(self._exports))
        if self._lacks_a_backend and self._can_have_xnnpack and self._pipeline.lowering:
            edits.append(recipes.on_xnnpack(self._pipeline.lowering))
        words = [str(edit) for edit in edits]
        if recipe.embedding_bits or (recipe.folds and not folds_early):
            edits.append(recipes.fused_after_lowering(self._pipeline))
            if recipe.folds:
                words.append(str(edits[-1]))
        return Together(edits, " and ".join(words)) if edits else None


def _float_bytes(rows: Sequence[Row]) -> int:
    """Adds up the layers that are mostly float. In any other, what is float is a bias or a scale."""
    return sum(row.bytes for row in rows if row.stored_as and "float" in row.stored_as[0])


def _saved(rows: Sequence[Row], bits: int | None) -> int:
    if bits is None:
        return 0
    new_bits = bits + (_SCALE_BITS / recipes.GROUP if bits < 8 else 0)
    saved = 0.0
    for row in rows:
        if row.stored_as:
            dtype = row.stored_as[0]
            saved += row.stored[dtype] * max(0.0, 1 - new_bits / bits_in(dtype))
    return round(saved)
