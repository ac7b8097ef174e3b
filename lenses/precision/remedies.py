"""Offer the recipes that cure what the table of layers finds, for a `fix` that was given no target."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from observatory.lens import Edit, Finding, Session, pipeline_of
from observatory.lens_internals import layer_tables

from .shrinking import Recipe, Shrinking

_OF_SIZE = ("layers.left-in-float", "layers.stored-twice")
_CONSTANT_WORK = "layers.constant-work"


def remedies(session: Session, finding: Finding) -> Iterator[Edit]:
    pipeline = pipeline_of(session, finding)
    table = next((it for _, it in layer_tables(session) if it.program == finding.record), None)
    if pipeline is None or table is None:
        return
    shrinking = Shrinking(pipeline, table, list(pipeline.methods))
    # To quantize a float model is a trade that only its owner can ask for, with a target.
    if finding.code in _OF_SIZE and pipeline.is_quantized and shrinking.has_float_embeddings:
        recipe = Recipe(embedding_bits=8)
    elif finding.code == _CONSTANT_WORK and shrinking.has_constant_work:
        recipe = Recipe(folds=True)
    else:
        return
    if edit := shrinking.edit(recipe):
        yield replace(edit, cause=finding.title)
