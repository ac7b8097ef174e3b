"""Put into words what a step changed in the graph, a bias that is stored wrongly, and what export assumed."""

from __future__ import annotations

from observatory.lens import Finding, Record, Severity, Where, listed
from observatory.schema.export import EXPORT
from observatory.schema.gaps import decibels
from observatory.schema.ladder import (
    CONVERTED,
    DEVICE,
    EAGER,
    EDGE,
    EXPORTED,
    RUNTIME,
    TRANSFORMED,
    BrokenAssumption,
    Changes,
    Culprit,
    Drop,
    Fold,
)

ASSUMPTION = "accuracy.assumption"
_FORMS = {
    EAGER: "the PyTorch model",
    "float": "the float model",
    TRANSFORMED: "the transformed model",
    EXPORTED: "the exported graph",
    CONVERTED: "the quantized graph",
    EDGE: "the edge graph",
    RUNTIME: "the runtime",
    DEVICE: "the device",
}


def form_of(stage: str) -> str:
    """Names the model at one stage as a user would. Any other stage is a source transform's."""
    return _FORMS.get(stage, f"the model after `{stage}`")


def named(where: Where) -> str:
    op = f"`{where.op}`" if where.op else ""
    return " in ".join(filter(None, (op, where.module and f"`{where.module}`")))


def changes_in_words(changes: Changes | None) -> str:
    """Says what a step changed, in a sentence with a space before it. No change gives no text."""
    if changes is None:
        return ""
    parts = []
    if changes.removed:
        parts.append(f"removed {', '.join(map(named, changes.removed))}")
    if changes.added:
        parts.append(f"added {', '.join(map(named, changes.added))}")
    if changes.weights:
        parts.append(f"changed the values of {listed(changes.weights)}")
    return f" Around it, the step {'; '.join(parts)}." if parts else ""


def prepare_in_words(drop: Drop) -> tuple[str, str, str]:
    """Returns the title, detail and fix where the converted model is wrong before anything is rounded."""
    at = named(drop.where)
    figure = "" if drop.figure is None else f" ({decibels(drop.figure)})"
    detail = f"The results differ even with every quantizer switched off{figure}."
    if at:
        detail += f" The first value to differ is that of {at}."
    if drop.difference:
        detail += f" There {drop.difference}."
    detail += changes_in_words(drop.changes)
    if drop.changes and drop.changes.fold:
        title, fix = _fold_in_words(drop.changes.fold)
        return title, detail, fix
    return (
        f"Preparing for quantization changed the float model{f' at {at}' if at else ''}",
        detail,
        "Look at the quantizer's `transform_for_annotation`, and at weights that were changed after `prepare_pt2e`.",
    )


def _fold_in_words(fold: Fold) -> tuple[str, str]:
    folded, into = (f"`{it.module or it.op}`" for it in (fold.folded, fold.into))
    start = f"Preparing for quantization folded {folded} into {into}"
    keep_apart = f"Keep the two from being folded: give {folded} a copy of its input, `x.clone()`."
    if fold.reader:
        return f"{start}, whose result {named(fold.reader)} also reads", keep_apart
    if fold.shares_weights:
        return (
            f"{start}, whose weights another call also uses",
            f"{keep_apart} Or give each call its own layer.",
        )
    return f"{start}, and that changes the results", f"{keep_apart} Or fold them yourself before the export."


def bias_in_words(drop: Drop) -> tuple[str, str, str]:
    layer = f"`{drop.where.module or drop.where.op}`"
    detail = (
        "The backend stores a bias as int32, with the input's scale times the weight's. Given the bias that would "
        f"then be read back, PyTorch agrees with the {drop.rung} ({decibels(drop.figure or 0)})."
    )
    if drop.cause == "bias-shared":
        return (
            f"{layer} is called more than once with different input scales, and its shared bias is stored for only one",
            detail,
            "Give each call its own copy of the layer (`copy.deepcopy`) for the export, or add the bias afterwards.",
        )
    return (
        f"The bias of {layer} overflows int32, as it is far larger than its inputs times its weights",
        detail,
        "Give the observers a larger `eps`, which is the least scale that they choose. Or rescale the input, add the "
        "bias after the layer, or leave the layer in float.",
    )


def assumption_finding(record: Record, export: Record, broken: BrokenAssumption) -> Finding:
    if broken.ignored:
        return Finding(
            ASSUMPTION,
            "warning",
            "export",
            f"The program ignores its input `{broken.ignored}`, as the example passed the same tensor twice",
            f"Export assumed `{broken.guard.condition}`. Where {broken.sizes}, {broken.outcome}.",
            "Give each input of the export example a tensor of its own, such as `x.clone()`.",
            record.id,
            export.where(),
        )
    guard, code = broken.guard, broken.guard.blame.code
    origin = f"`{code}` was decided once, for the example's size. " if code else ""
    case = "In one of your own calls" if broken.was_called else "Within the declared range"
    severity: Severity = "warning"
    maker = "export" if export.kind == EXPORT else f"`{export.name}`"
    if broken.bound:
        title = f"A size that was declared up to {broken.asked} may be only {broken.bound} in the program"
        detail = (
            f"{origin}So {maker} assumed `{guard.condition}`. {case}, where {broken.sizes}, the model runs and "
            "the program refuses the input."
        )
        if broken.asked == broken.bound + 1 and not broken.was_called:
            severity = "note"  # Only the very end of the range is lost, and nothing was seen to need it.
    else:
        title = f"{maker.capitalize()} assumed `{guard.condition}`, and the program does not check it"
        detail = (
            f"{origin}{case}, where {broken.sizes}, {broken.outcome}. At the example's size the two agree."
        )
    if code:
        fix = (
            "Write that step so that it holds for every size: without a Python branch on the size, or with "
            "`torch.cond`. Or declare only the sizes for which it holds, and pad the input to them in the caller."
        )
    elif export.kind != EXPORT:
        fix = "A pass or a decomposition took the example's size for granted. Declare only sizes for which that holds."
    else:
        fix = (
            "Export traces a dynamic size as if it were within its range and above 1, so a Python branch on that "
            "is lost. Write the model without such a branch, export a method of its own for that size, or pad "
            "the input."
        )
    where = guard.blame.where if code else export.where()
    return Finding(
        ASSUMPTION,
        severity,
        "export" if export.kind == EXPORT else "edge",
        title,
        detail,
        fix,
        record.id,
        where,
    )


def magnifier_in_words(culprits: list[Culprit]) -> str:
    """Says why a quantizer that is accurate enough by itself may spoil the output."""
    for usage in (it.usage for it in culprits):
        if usage.steep_reader and usage.step and usage.low < usage.step and usage.high > -usage.step:
            return (
                f" The result of `{usage.where.op}` is rounded to steps of {usage.step:.3g}, and {usage.erased:.0%} of "
                f"its values become zero. It goes on to `{usage.steep_reader}`, which magnifies any error near zero, "
                "so these values need to stay in float."
            )
    return ""
