"""Judge the rungs that are meant to change the model: quantization and source transforms."""

from __future__ import annotations

from observatory.pipeline.judging import compare, is_unexplained, leaves
from observatory.pipeline.keeping import GraphCopy, ModelCopy
from observatory.schema import gaps
from observatory.schema.gaps import QUANTIZED, rank, worst
from observatory.schema.ladder import CONVERTED, FROM_EXAMPLE, Drop

from . import across_graphs, across_quantization
from .differences import changes_around
from .quantizers import layer_errors, switched_off
from .replayed import Progress, Reached, ReplayedLadder


def examine_quantization(replayed: ReplayedLadder, before: Reached, reached: Reached) -> Progress:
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


def examine_transform(replayed: ReplayedLadder, before: Reached, reached: Reached) -> None:
    assert before.stage and reached.stage
    old, new, rung = before.stage.models[-1], reached.stage.models[-1], reached.rung
    if reached.stage.rung != CONVERTED:
        drop = replayed.drop_between(before, reached)
    elif gap := worst(rung.against_before):
        replayed.quantization_db = {it.output: it.sqnr for it in rung.against_first}
        drop = Drop(rung.name, before.rung.name, rung.record, QUANTIZED, gap, "transform")
        _examine_modules(replayed, drop, old, new)
        if drop in replayed.ladder.drops or not across_quantization.is_garbage(gap, 4):
            return
    else:
        return
    if drop:
        drop.cause = "transform"
        replayed.note(drop)
        drop.where = across_graphs.first_transformed_module(old, new, replayed.samples, drop.gap.worst_sample)


def _examine_modules(replayed: ReplayedLadder, drop: Drop, original: ModelCopy, quantized: ModelCopy) -> None:
    """`quantize_` does not say how many bits it leaves, but even four give a module 20 dB of its own."""
    poor = is_unexplained(drop.gap, QUANTIZED)
    if poor or replayed.plan.dig:
        # With an empty cache a token is the first, for which a language model's values nearly cancel.
        has_state = any(stage.is_stateful for stage in replayed.plan.chain)
        samples = replayed.samples if has_state else [replayed.samples[drop.gap.worst_sample]]
        replayed.ladder.layers = across_quantization.module_errors(original, quantized, samples)
    layer = min(replayed.ladder.layers, key=lambda it: rank(it.own), default=None)
    is_garbage = across_quantization.is_garbage(drop.gap, 4)
    if poor and layer and (rank(layer.own) < gaps.FLOOR_DB[QUANTIZED] or is_garbage):
        drop.where = layer.where
        if not is_garbage and _are_made_up_tokens(replayed):
            drop.doubt = "The export example's tokens were the only input, and they may be unlike real text."
        replayed.note(drop)


def _are_made_up_tokens(replayed: ReplayedLadder) -> bool:
    tensors = leaves(replayed.samples[0].inputs)
    return replayed.ladder.inputs == FROM_EXAMPLE and not any(it.is_floating_point() for it in tensors)


def _examine_quantizers(
    replayed: ReplayedLadder, drop: Drop, form: GraphCopy, before: Reached, reached: Reached
) -> Progress:
    assert reached.stage and before.stage
    found, gap = reached.rung.against_before, drop.gap
    yield "measuring each quantizer"
    chosen = range(len(replayed.samples)) if replayed.plan.is_small or form.state else [gap.worst_sample]
    study = across_quantization.Study(form, [replayed.samples[at] for at in chosen])
    replayed.ladder.usage = [each.usage for each in study.quantizers]
    replayed.ladder.layers_record = reached.rung.record
    bits = min((each.bits for each in replayed.ladder.usage), default=8)
    garbage = across_quantization.is_garbage(gap, bits)
    rewritten = replayed.dropped(
        compare([before.outputs[at] for at in chosen], study.exact, replayed.names), gaps.FLOAT16
    )
    if rewritten and isinstance(before.stage.form, GraphCopy) and rank(rewritten.sqnr) < rank(gap.sqnr) + 6:
        drop.cause = "prepare"
        drop.where = across_graphs.first_changed_op(
            before.stage.form, form, replayed.samples, gap.worst_sample, switched_off(study.quantizers)
        )
        drop.figure = rewritten.sqnr
        drop.difference = across_graphs.changed_arguments(before.stage.form, form, drop.where)
        drop.changes = changes_around(before.stage.form, form, drop.where)
    else:
        sqnr = gap.sqnr if len(chosen) > 1 else gap.by_sample[gap.worst_sample]
        misread = study.misread(found.index(gap), sqnr)
        others = study.culprits(found.index(gap), sqnr, garbage)
        drop.culprits = [*misread, *(it for it in others if not (misread and it.usage.misread))]
        for output, culprit in study.erased_outputs():
            if not any(each.usage is culprit.usage for each in drop.culprits):
                drop.gap = drop.gap if drop.culprits else found[output]
                drop.culprits.append(culprit)
    if drop.culprits:
        drop.cause, drop.where = "quantizer", drop.culprits[0].usage.where
        if replayed.ladder.inputs == FROM_EXAMPLE and drop.culprits[0].fault in ("clipped", "outliers"):
            drop.doubt = "The export example was the only input, and it may be unlike real data."
        elif reached.stage.trained and not garbage:
            drop.doubt = (
                "Training may have adapted the model to this, so its float form is no sure reference."
            )
    if drop.cause or garbage:
        replayed.note(drop)
    if drop.cause or garbage or replayed.plan.dig:
        yield replayed.ladder
        yield "measuring each layer"
        replayed.ladder.layers = list(
            layer_errors(form, study.quantizers, replayed.samples[gap.worst_sample].inputs)
        )
