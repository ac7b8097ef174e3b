"""Report the ways in which quantization goes wrong, each with its fix.

Some show in the observers alone. The others are the culprits that the accuracy lens found by replaying the model.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from observatory.lens import Finding, FindingFacts, Record, Session, Severity, Where, counted, structure
from observatory.lens_internals import exporter_of, ladders
from observatory.schema.export import EXPORT
from observatory.schema.exporters import BETTER_CALIBRATION, MORE_PRECISION
from observatory.schema.gaps import decibels, rank
from observatory.schema.ladder import Culprit, Drop, Ladder, Usage
from observatory.schema.quantization import CALIBRATION, CONVERT, INPUT_RANGE, Conversion, InputRange, Tensor

from .least_scales import LEAST_SCALE, is_held_at_the_least_scale, least_scale_in_words
from .shared_layers import shared_layer_findings
from .unused import unused_findings

_UNCALIBRATED = "quantization.uncalibrated"
_INPUT_RANGE = "quantization.input-range"
_CLIPPED = "quantization.clipped"
_OF_CALIBRATION = (_UNCALIBRATED, _INPUT_RANGE, _CLIPPED)
_PER_TENSOR = "quantization.per-tensor-weights"
_PER_CHANNEL = (
    "Quantize weights per channel: `get_symmetric_quantization_config(is_per_channel=True)` for XNNPACK, or "
    "`set_default_quant_config(..., is_conv_per_channel=True, is_linear_per_channel=True)` for QNN."
)
_OF_CHANNELS = FindingFacts(
    ("is_per_channel", "is_conv_per_channel", "is_linear_per_channel"), loses_channels=True
)
_MISREAD = "quantization.misread"
_FACTS = {
    _PER_TENSOR: _OF_CHANNELS,
    **dict.fromkeys((_MISREAD, LEAST_SCALE), FindingFacts(settings=("eps",))),
}
_CALIBRATE = "Calibrate on real inputs, prepared exactly as they are at run time."
_NEARLY_AS_BAD_DB = 10.0
"""A culprit with under a tenth of the first one's error is not worth a finding of its own."""
_REMEDIES = {"clipped": "With a range that covers its values", "per-tensor": "With a scale for each channel"}


def quantization_findings(session: Session) -> Iterator[Finding]:
    converts = [record for record in session.find(CONVERT, status="ok") if record.parent is None]
    replayed = ladders(session) if converts else []
    misfits = [(record, record.read(InputRange)) for record in session.find(INPUT_RANGE)]
    for convert in converts:
        exporter = exporter_of(convert)
        for finding in _of_conversion(session, convert, replayed, misfits):
            advice = BETTER_CALIBRATION if finding.code in _OF_CALIBRATION else MORE_PRECISION
            facts = _FACTS.get(finding.code, finding.facts)
            yield replace(finding, fix=advice.get(exporter, finding.fix), facts=facts)
        yield from shared_layer_findings(convert)
    yield from unused_findings(session, converts)
    yield from map(_calibration_failed, session.find(CALIBRATION, status="failed"))


def _of_conversion(
    session: Session,
    convert: Record,
    replayed: list[tuple[Record, Ladder]],
    misfits: list[tuple[Record, InputRange]],
) -> Iterable[Finding]:
    tensors = convert.read(Conversion).tensors
    uncalibrated = list(_uncalibrated(convert, tensors))
    own_misfits = [(record, it) for record, it in misfits if it.convert == convert.id]
    wrong_inputs = [_input_range(record, it, convert) for record, it in own_misfits[-1:]]
    if (uncalibrated or wrong_inputs) and _was_given_other_scales(session, convert):
        uncalibrated, wrong_inputs = [], []
    if uncalibrated:  # Then every range is wrong, and to list them would only hide that.
        return uncalibrated
    by_place = {(it.code, it.where.module): it for it in (*wrong_inputs, *_erased_weights(convert, tensors))}
    for record, ladder in replayed:
        for drop in (drop for drop in ladder.drops if drop.record == convert.id):
            for finding in _faults(record, ladder, drop, tensors, bool(wrong_inputs)):
                by_place[finding.code, finding.where.module] = finding
    return by_place.values()


def _was_given_other_scales(session: Session, convert: Record) -> bool:
    """Says whether most scales were replaced before the export. What its own observers saw then counts for nothing."""

    def scales(record: Record) -> list[object]:
        quantizers = (node for node in record.graph or () if node.role == "quantize")
        return [
            node.arguments["scale"] for node in quantizers if isinstance(node.arguments.get("scale"), float)
        ]

    own = set(scales(convert))
    exported = [
        it for export in session.find(EXPORT) if convert.id in export.sources for it in scales(export)
    ]
    return 2 * sum(it not in own for it in exported) > len(exported)


def _calibration_failed(record: Record) -> Finding:
    where = structure(Where, record.data.get("failed_at") or {})
    at = f" at `{where.op}`{f' in `{where.module}`' if where.module else ''}" if where.op else ""
    return Finding(
        "quantization.calibration-failed",
        "error",
        "quantization",
        f"Calibration failed{at}: {record.error}",
        record.data.get("observed", ""),
        "Calibrate on inputs like the export's example, and leave operators on integers unquantized.",
        record.id,
        where if where.op else record.where(),
    )


def _span(low: float, high: float) -> str:
    return f"{low:.3g} to {high:.3g}"


def _place(convert: Record, tensor: Tensor) -> Where:
    node = convert.graph and convert.graph.find(tensor.reader)
    return node.where if node else Where()


def _uncalibrated(convert: Record, tensors: list[Tensor]) -> Iterator[Finding]:
    fix = "Run the prepared model on a few batches of real data before `convert_pt2e`."
    inputs = [it.observed for it in tensors if it.input is not None and it.observed]
    if empty := [tensor for tensor in tensors if tensor.unobserved]:
        title = "The model was converted without calibration"
        detail = (
            f"{len(empty)} of its {counted(len(tensors), 'observer')} saw no data, so their scales are "
            "defaults that have nothing to do with the model."
        )
        yield Finding(
            _UNCALIBRATED,
            "warning",
            "quantization",
            title,
            detail,
            fix,
            convert.id,
            _place(convert, empty[0]),
        )
    elif inputs and all(low == high for low, high in inputs) and _takes_several_values(convert):
        title = "The model was calibrated on a constant input"
        detail = (
            f"Every input value was {inputs[0][0]:g}, so real data will lie outside the ranges and be "
            "clipped."
        )
        yield Finding(
            _UNCALIBRATED, "warning", "quantization", title, detail, fix, convert.id, convert.where()
        )


def _takes_several_values(convert: Record) -> bool:
    """A single value is constant whatever it is."""
    return any(size != 1 for node in convert.graph or () if node.role == "input" for size in node.sizes)


def _input_range(record: Record, misfit: InputRange, convert: Record) -> Finding:
    tensor, where = misfit.tensor, _place(convert, misfit.tensor)
    if is_held_at_the_least_scale(tensor) and not misfit.clipped:
        code, title, detail, fix = least_scale_in_words(tensor, where)
    else:
        code, title, detail, fix = _unlike_the_calibration(misfit)
    detail += f" Once quantized, the input itself has an accuracy of {decibels(misfit.sqnr)}."
    return Finding(code, "warning", "quantization", title, detail, fix, record.id, where)


def _unlike_the_calibration(misfit: InputRange) -> tuple[str, str, str, str]:
    tensor = misfit.tensor
    if misfit.clipped:
        title = f"{misfit.clipped:.0%} of the input `{tensor.node}` lies outside the calibrated range, and is clipped"
    else:
        title = f"The input `{tensor.node}` uses a sliver of the calibrated range"
    return (
        _INPUT_RANGE,
        title,
        f"Calibration saw {_span(*tensor.observed or tensor.limits or (0, 0))}, but the program was given "
        f"{_span(misfit.low, misfit.high)}.",
        f"{_CALIBRATE} Look for a normalization that only one of the two has.",
    )


def _erased_weights(convert: Record, tensors: list[Tensor]) -> Iterator[Finding]:
    """Trained networks have a few dead channels. That most are erased needs no replay to be believed."""
    for tensor in (it for it in tensors if it.erased_channels * 2 > it.channels):
        where = _place(convert, tensor)
        detail = (
            f"The largest channel sets the scale to {tensor.scale or 0:.3g}, so {tensor.erased_channels} of "
            f"{tensor.channels} channels are left with five levels or fewer, and "
            f"{tensor.erased_weights:.0%} of the weights round to zero."
        )
        yield Finding(
            _PER_TENSOR, "warning", "quantization", _one_scale(where), detail, _PER_CHANNEL, convert.id, where
        )


def _one_scale(where: Where) -> str:
    return f"One scale for all weights of `{where.module or where.node}` erases its smaller channels"


def _faults(
    record: Record, ladder: Ladder, drop: Drop, tensors: list[Tensor], inputs_are_wrong: bool
) -> Iterator[Finding]:
    """Yields a finding for the first culprit of each kind. The others are in the ladder's table."""
    told = {"", *(("clipped", "outliers", LEAST_SCALE) if inputs_are_wrong else ())}
    for culprit in drop.culprits:
        # Neighbours that are both held at the least scale seem to share it, and the smaller is then the branch.
        smallest = culprit.branch or culprit.usage
        held = culprit.fault != "clipped" and _held_at_the_least_scale(smallest, tensors)
        fault = LEAST_SCALE if held else culprit.fault
        as_bad = rank(culprit.alone) <= max(rank(drop.culprits[0].alone), 0) + _NEARLY_AS_BAD_DB
        if fault in told or not (as_bad or culprit.fault == "shared"):
            continue
        told.add(fault)
        where = smallest.where if held else culprit.usage.where
        harm = "" if culprit.fault == "shared" else _harm_of(culprit, ladder)
        code, title, detail, fix = (
            least_scale_in_words(held, where) if held else _FAULTS[fault](culprit, culprit.usage)
        )
        detail = " ".join(filter(None, (detail, harm, drop.doubt)))
        severity: Severity = "note" if drop.doubt else "warning"
        yield Finding(code, severity, "quantization", title, detail, fix, record.id, where)


def _held_at_the_least_scale(usage: Usage, tensors: list[Tensor]) -> Tensor | None:
    own = (
        it for it in tensors if (it.reader == usage.where.node if usage.weight else it.node == usage.tensor)
    )
    return next((it for it in own if it.weight == usage.weight and is_held_at_the_least_scale(it)), None)


def _harm_of(culprit: Culprit, ladder: Ladder) -> str:
    harm = (
        f"On {ladder.inputs}, quantizing this tensor alone brings the model's accuracy down to "
        f"{decibels(culprit.alone)}."
    )
    if culprit.remedied is None:
        return harm
    remedy = _REMEDIES.get(culprit.fault, "With a step that suits its typical values")
    return f"{harm} {remedy}, it would be {decibels(culprit.remedied)}."


def _named(usage: Usage) -> str:
    return f"`{usage.tensor}`" + (f" in `{usage.where.module}`" if usage.where.module else "")


def _per_tensor(_: Culprit, usage: Usage) -> tuple[str, str, str, str]:
    detail = (
        f"The largest channel sets the scale to {usage.step:.3g}, so {usage.poor_channels} of {usage.channels} "
        f"channels keep less than half of their {usage.bits} bits, and {usage.erased:.0%} of the weights "
        "round to zero."
    )
    return _PER_TENSOR, _one_scale(usage.where), detail, _PER_CHANNEL


def _shared(culprit: Culprit, usage: Usage) -> tuple[str, str, str, str]:
    small = culprit.branch or usage
    return (
        "quantization.shared-scale",
        f"A shared scale at {_named(usage)} erases the branch `{small.tensor}`",
        f"Its values ({_span(small.low, small.high)}) share one {usage.bits}-bit scale with values of "
        f"{_span(usage.low, usage.high)}. Its step of {usage.step:.3g} rounds them to "
        f"{counted(small.levels or 0, 'distinct value')}, an accuracy of {decibels(small.sqnr)}. The figure for "
        "the whole tensor hides this.",
        "Bring the branches to a like range and scale them outside the model, or return them as separate "
        "outputs.",
    )


def _clipped(_: Culprit, usage: Usage) -> tuple[str, str, str, str]:
    share = f"{usage.clipped:.1%}" if usage.clipped >= 0.001 else "under 0.1%"
    return (
        _CLIPPED,
        f"{_named(usage)} goes outside its calibrated range, and is clipped",
        f"The range is {_span(*usage.limits or (0, 0))}, but its values span "
        f"{_span(usage.low, usage.high)}, and {share} of them are cut off.",
        f"{_CALIBRATE} If these were in the calibration data, the observer averaged or cut them away: use a "
        "`MinMaxObserver` or 16 bits there.",
    )


def _mask(_: Culprit, usage: Usage) -> tuple[str, str, str, str]:
    return (
        "quantization.mask-range",
        f"A mask value of {usage.low:.3g} blows up the calibrated range of {_named(usage)}",
        f"The step is {usage.step:.3g}, while the values that are not masked are about {usage.typical:.3g}; "
        f"{usage.erased:.0%} of them round to zero.",
        "Mask with the smallest value that still works, such as -20 before a softmax, or leave this "
        "operator in float.",
    )


def _outliers(_: Culprit, usage: Usage) -> tuple[str, str, str, str]:
    least, most = usage.limits or (0, 0)
    only_then = (usage.high - usage.low) * 4 < most - least
    return (
        "quantization.outliers",
        f"Outliers blow up the calibrated range of {_named(usage)}",
        f"The range is {_span(least, most)} and the step {usage.step:.3g}, while a typical value is "
        f"{usage.typical:.3g}; {usage.erased:.0%} round to zero.",
        f"These inputs reach only {_span(usage.low, usage.high)}, so look for a calibration batch that is "
        "unlike the rest."
        if only_then
        else "Give this tensor 16 bits or leave it in float, or move the large channels' scale into the "
        "weights (SmoothQuant).",
    )


def _misread(_: Culprit, usage: Usage) -> tuple[str, str, str, str]:
    stored, read = usage.largest_misread or (0.0, 0.0)
    name = f"`{usage.name}`" if usage.name else _named(usage)
    how = "wraps round" if stored * read < 0 else "is cut off"
    detail = f"{usage.misread:,} of its {usage.values:,} values cannot be held in {usage.bits} bits"
    detail += f" with the scale {usage.step:.3g}." if usage.step else " with their scales."
    if usage.bits < 32:
        fix = "Give it an observer that covers all of its values, and do not change it after calibration."
    else:
        fix = (
            "A bias's scale is its own range over 2^31, or the product of the input's scale and the weight's. Give "
            "the observers a larger `eps`, which is the least scale that they choose, or leave this layer in float."
        )
    title = f"{name} overflows int{usage.bits} and {how}: {stored:.4g} reads back as {read:.4g}"
    return _MISREAD, title, detail, fix


_FAULTS = {
    "misread": _misread,
    "per-tensor": _per_tensor,
    "shared": _shared,
    "clipped": _clipped,
    "mask": _mask,
    "outliers": _outliers,
}
