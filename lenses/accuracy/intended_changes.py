"""Judge the rungs that are meant to change the model: quantization and source transforms."""

from __future__ import annotations

from observatory.pipeline.judging import compare, is_unexplained, leaves
from observatory.pipeline.keeping import GraphCopy, ModelCopy
from observatory.schema import gaps
from observatory.schema.gaps import QUANTIZED, Gap, rank, worst
from observatory.schema.ladder import CONVERTED, FROM_EXAMPLE, Drop

from . import across_graphs
from .across_quantization import BIT_DB, QuantizerStudy, is_garbage, module_errors
from .differences import changes_around
from .quantizers import layer_errors, switched_off
from .replayed import Progress, ReplayedLadder, ReplayedRung

_FEWEST_BITS = 4
"""`quantize_` does not say how many bits it leaves, so its result is judged as if they were the usual fewest."""


def examine_quantization(replayed: ReplayedLadder, before: ReplayedRung, reached: ReplayedRung) -> Progress:
    assert reached.stage and before.stage
    found, form = reached.rung.against_before, reached.stage.form
    replayed.quantization_db = {gap.output: gap.sqnr for gap in reached.rung.against_first}
    if (gap := worst(it for it in found if it.unequal is None) or worst(found)) is None:
        return
    drop = Drop(CONVERTED, before.rung.name, reached.rung.record, QUANTIZED, gap)
    if isinstance(form, GraphCopy):
        yield from _examine_quantizers(replayed, drop, form, before, reached)
    elif isinstance(before.stage.form, ModelCopy):
        _examine_modules(replayed, drop, before.stage.form, form)


def examine_transform(replayed: ReplayedLadder, before: ReplayedRung, reached: ReplayedRung) -> None:
    assert before.stage and reached.stage
    old, new, rung = before.stage.models[-1], reached.stage.models[-1], reached.rung
    if reached.stage.rung != CONVERTED:
        drop = replayed.drop_between(before, reached)
    elif gap := worst(rung.against_before):
        replayed.quantization_db = {it.output: it.sqnr for it in rung.against_first}
        drop = Drop(rung.name, before.rung.name, rung.record, QUANTIZED, gap, "transform")
        _examine_modules(replayed, drop, old, new)
        if drop in replayed.ladder.drops or not is_garbage(gap, _FEWEST_BITS):
            return
    else:
        return
    if drop:
        drop.cause = "transform"
        replayed.add_drop(drop)
        drop.where = across_graphs.first_transformed_module(old, new, replayed.samples, drop.gap.worst_sample)


def _examine_modules(replayed: ReplayedLadder, drop: Drop, original: ModelCopy, quantized: ModelCopy) -> None:
    """Judges a model that `quantize_` changed. Even four bits give a sound module 20 dB of its own."""
    poor = is_unexplained(drop.gap, QUANTIZED)
    if poor or replayed.plan.measures_every_layer:
        # With an empty cache a token is the first, for which a language model's values nearly cancel.
        has_state = any(stage.is_stateful for stage in replayed.plan.chain)
        samples = replayed.samples if has_state else [replayed.samples[drop.gap.worst_sample]]
        replayed.ladder.layers = module_errors(original, quantized, samples)
    layer = min(replayed.ladder.layers, key=lambda it: rank(it.own), default=None)
    garbage = is_garbage(drop.gap, _FEWEST_BITS)
    if poor and layer and (rank(layer.own) < gaps.FLOOR_DB[QUANTIZED] or garbage):
        drop.where = layer.where
        if not garbage and _are_made_up_tokens(replayed):
            drop.doubt = "The export example's tokens were the only input, and they may be unlike real text."
        replayed.add_drop(drop)


def _are_made_up_tokens(replayed: ReplayedLadder) -> bool:
    tensors = leaves(replayed.samples[0].inputs)
    return replayed.ladder.inputs == FROM_EXAMPLE and not any(it.is_floating_point() for it in tensors)


def _examine_quantizers(
    replayed: ReplayedLadder, drop: Drop, form: GraphCopy, before: ReplayedRung, reached: ReplayedRung
) -> Progress:
    """Judges a graph that `convert_pt2e` made, and measures each of its layers only if it has dropped."""
    assert reached.stage and before.stage
    ladder, gap = replayed.ladder, drop.gap
    yield "measuring each quantizer"
    chosen = range(len(replayed.samples)) if replayed.plan.is_small or form.state else [gap.worst_sample]
    study = QuantizerStudy(form, [replayed.samples[at] for at in chosen])
    ladder.usage = [each.usage for each in study.quantizers]
    ladder.layers_record = reached.rung.record
    garbage = is_garbage(gap, min((each.bits for each in ladder.usage), default=8))
    in_float = compare([before.outputs[at] for at in chosen], study.exact, replayed.names)
    # Folding a norm changes the last digits, so the bar is fp16's and not float32's.
    rewritten = replayed.unexplained_gap(in_float, gaps.FLOAT16)
    original = before.stage.form
    if rewritten and isinstance(original, GraphCopy) and rank(rewritten.sqnr) < rank(gap.sqnr) + BIT_DB:
        drop.cause, drop.figure = "prepare", rewritten.sqnr
        drop.where = across_graphs.first_changed_op(
            original, form, replayed.samples, gap.worst_sample, switched_off(study.quantizers)
        )
        drop.difference = across_graphs.changed_arguments(original, form, drop.where)
        drop.changes = changes_around(original, form, drop.where)
    else:
        _find_culprits(drop, study, reached.rung.against_before, garbage)
    if drop.culprits:
        drop.cause, drop.where = "quantizer", drop.culprits[0].usage.where
        if ladder.inputs == FROM_EXAMPLE and drop.culprits[0].fault in ("clipped", "outliers"):
            drop.doubt = "The export example was the only input, and it may be unlike real data."
        elif reached.stage.trained and not garbage:
            drop.doubt = (
                "Training may have adapted the model to this, so its float form is no sure reference."
            )
    has_dropped = bool(drop.cause) or garbage
    if has_dropped:
        replayed.add_drop(drop)
    if has_dropped or replayed.plan.measures_every_layer:
        yield ladder
        yield "measuring each layer"
        ladder.layers = list(layer_errors(form, study.quantizers, replayed.samples[gap.worst_sample].inputs))


def _find_culprits(drop: Drop, study: QuantizerStudy, found: list[Gap], garbage: bool) -> None:
    """Puts on the drop the quantizers behind it. `found` has a gap for each output."""
    gap, output = drop.gap, found.index(drop.gap)
    sqnr = gap.sqnr if len(study.samples) > 1 else gap.by_sample[gap.worst_sample]
    misread = study.misread(output, sqnr)
    others = study.culprits(output, sqnr, garbage)
    if misread:
        others = [it for it in others if not it.usage.misread]
    drop.culprits = [*misread, *others]
    for erased, culprit in study.erased_outputs():
        if not drop.culprits:
            drop.gap = found[erased]
        if not any(each.usage is culprit.usage for each in drop.culprits):
            drop.culprits.append(culprit)
