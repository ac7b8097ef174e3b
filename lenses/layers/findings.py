"""Report what does not add up in a table of layers: bytes and time that the program need not cost."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Finding, Severity, Where, counted, duration, listed, size
from observatory.schema.delegation import NO_REASON, ON_REQUEST
from observatory.schema.graph import family_of
from observatory.schema.layers import FloatWeights, Layers, NeedlessProducts, SlowWork

LEFT_IN_FLOAT = "layers.left-in-float"
STORED_TWICE = "layers.stored-twice"
NEVER_READ = "layers.never-read"
PARTLY_READ = "layers.partly-read"
SLOW_OUTSIDE = "layers.slow-outside-delegate"
CONSTANT_WORK = "layers.constant-work"
DISCARDED_WORK = "layers.discarded-work"

_NOTICEABLE_BYTES = 200e3
"""The runtime itself is larger than this, so nobody would change a model to save less."""
_SHARE_WORTH_A_NOTE = 0.1
"""A smaller share of the bytes or the work is not worth a change to the model."""
_SHARE_WORTH_A_WARNING = 1 / 3
"""This is a share of the file, which is then half as large again as it need be."""
_SHARE_OF_COPIES_WORTH_A_WARNING = 0.5
"""One tied weight that a delegate and the CPU both need is common, hard to avoid, and always less than this."""
_NOTICEABLE_MULTIPLY_ADDS = 50e6
"""This is a millisecond or two in float on a phone."""

NOTICEABLE_MS = 3.0
"""This is a fifth of a frame at 60 Hz, and well above what a busy machine adds to a measurement."""
_MOST_OF_THE_TIME = 0.5
"""Curing what takes this share would make the inference twice as fast."""
_NEARLY_ALL_OF_THE_TIME = 0.9
"""A sound transformer spends about half its time in many small operators on the CPU, and a narrow one more."""
_FEWEST_CONSTANT_MULTIPLY_ADDS = 1e6
"""Fewer cost no more than the call itself."""
_SHARE_OF_CONSTANT_PRODUCTS = 0.75
"""Where no time says so, the count must leave no doubt: the method does four times the work that it need."""
_COMPUTE_IT_ONCE = (
    "Compute it once before the export, and keep the result with `register_buffer`. For a weight, merge "
    "the adapter or remove the parametrization first."
)
_PORTABLE = ("aten.", "quantized_decomposed.", "dim_order_ops.", "torchao.")


def findings_of(layers: Layers) -> Iterator[Finding]:
    yield from _left_in_float(layers)
    yield from _stored_twice(layers)
    yield from _never_read(layers)
    yield from _partly_read(layers)
    counts = {it.method: it for it in layers.constant_products}
    for method in dict.fromkeys((*(work.method for work in layers.slow), *counts)):
        own = [work for work in layers.slow if work.method == method]
        name = _inference(layers, method)
        yield from _slow_outside(layers, name, [work for work in own if not work.is_constant])
        timed = list(_constant_work(layers, name, [work for work in own if work.is_constant]))
        if method in counts and not any(it.severity == "warning" for it in timed):
            timed = list(_constant_products(layers, name, counts[method])) or timed
        yield from timed
    for products in layers.discarded_products:
        yield from _discarded(layers, products)


def _finding(
    layers: Layers, code: str, severity: Severity, title: str, detail: str, fix: str, where: Where
) -> Finding:
    stage = "quantization" if code == LEFT_IN_FLOAT else "edge"
    return Finding(code, severity, stage, title, detail, fix, layers.program, where, is_cost=True)


def _inference(layers: Layers, method: str) -> str:
    return f"`{method}`" if len(layers.methods) > 1 else "an inference"


def _left_in_float(layers: Layers) -> Iterator[Finding]:
    # Several small reasons can add up to a large file, so the unintended ones are weighed together.
    unintended = sum(it.bytes - it.int8_bytes for it in layers.in_float if not it.on_purpose)
    for group in layers.in_float:
        gain = group.bytes - group.int8_bytes
        share_of_work = group.multiply_adds / (layers.multiply_adds or 1)
        is_large = gain >= max(_NOTICEABLE_BYTES, _SHARE_WORTH_A_NOTE * layers.size)
        # Quantization that was undone is a fault at any size, as nobody can have meant it.
        is_slow = share_of_work >= _MOST_OF_THE_TIME and (
            group.was_quantized or group.multiply_adds >= _NOTICEABLE_MULTIPLY_ADDS
        )
        if not (is_large or is_slow):
            continue
        matters = is_slow or unintended >= _SHARE_WORTH_A_WARNING * layers.size
        severity: Severity = "warning" if matters and not group.on_purpose else "note"
        title = _float_title(group, layers, is_large, share_of_work)
        detail = (
            f"The program is quantized, but these weights are not: {group.reason}. They take {size(group.bytes)}. "
            f"In int8 the file would be about {size(layers.size - gain)}, and not {size(layers.size)}."
        )
        if is_large and share_of_work >= _SHARE_WORTH_A_NOTE:
            detail += f" They also do {share_of_work:.0%} of the multiply-adds, in float."
        yield _finding(layers, LEFT_IN_FLOAT, severity, title, detail, group.advice, group.where)


def _float_title(group: FloatWeights, layers: Layers, is_large: bool, share_of_work: float) -> str:
    names, one = listed(group.layers, 3), len(group.layers) == 1
    if is_large:
        share = min(group.bytes / layers.size, 0.99)  # 100% would say that nothing else is there.
        return f"{names} stayed in float, and {'is' if one else 'are'} {share:.0%} of the quantized program"
    return f"{names} stayed in float, and {'does' if one else 'do'} {share_of_work:.0%} of the multiply-adds"


def _stored_twice(layers: Layers) -> Iterator[Finding]:
    spare = sum(copies.spare_bytes for copies in layers.copies)
    if spare < max(_NOTICEABLE_BYTES, _SHARE_WORTH_A_NOTE * layers.size):
        return
    largest, others = layers.copies[0], layers.copies[1:]
    name = f"`{largest.names[0]}`" if largest.names else "A weight"
    times = "twice" if len(largest.places) == 2 else f"{len(largest.places)} times"
    title = f"{name} is stored {times}"
    if others:
        title = f"{name} and {counted(len(others), 'other weight')} are stored more than once"
    detail = f"There is a copy for {', and one for '.join(largest.places[:4])}."
    if len(largest.names) > 1:
        detail += f" In the model {listed(largest.names)} are tied, or have the same values."
    detail += (
        " A delegate keeps its own copy of each weight that it uses, in its own layout. With one copy the file "
        f"would be {size(layers.size - spare)}, and not {size(layers.size)}."
    )
    yield _finding(
        layers,
        STORED_TWICE,
        "warning" if spare >= _SHARE_OF_COPIES_WORTH_A_WARNING * layers.size else "note",
        f"{title}, which wastes {size(spare)}",
        detail,
        "Quantize the weight, which shrinks every copy. Or have all of its uses run in one place, which for a "
        "tied embedding means a slower output layer on the CPU.",
        largest.where,
    )


def _never_read(layers: Layers) -> Iterator[Finding]:
    spare = layers.unread_bytes
    if spare >= max(_NOTICEABLE_BYTES, _SHARE_WORTH_A_NOTE * layers.size):
        names = f": {listed(layers.unread, 3)}" if layers.unread else ""
        yield _finding(
            layers,
            NEVER_READ,
            "warning" if spare >= _SHARE_WORTH_A_WARNING * layers.size else "note",
            f"{size(spare)} of the program is weights that no operator reads{names}",
            "ExecuTorch stores every buffer of the module, whether or not the exported method uses it. "
            f"Without them the file would be {size(layers.size - spare)}, and not {size(layers.size)}.",
            "Export a copy of the model without these, or a wrapper that holds only what it calls.",
            Where(layers.unread[0].rpartition(".")[0] or None) if layers.unread else Where(),
        )


def _partly_read(layers: Layers) -> Iterator[Finding]:
    spare = sum(it.spare_bytes for it in layers.partly_read)
    if spare < max(_NOTICEABLE_BYTES, _SHARE_WORTH_A_NOTE * layers.size):
        return
    largest = layers.partly_read[0]
    names = listed((it.name for it in layers.partly_read), 3)
    yield _finding(
        layers,
        PARTLY_READ,
        "warning" if spare >= _SHARE_WORTH_A_WARNING * layers.size else "note",
        f"Only a part of {names} is ever read, and the rest wastes {size(spare)}",
        f"`{largest.name}` is stored whole, with the shape [{largest.shape}]. At the sizes that were exported, "
        f"every call reads within one slice, of at most {largest.values_read:,} of its {largest.values:,} values. "
        f"Without the unused parts the file would be {size(layers.size - spare)}, and not {size(layers.size)}.",
        "Export a `copy.deepcopy` of the model in which it is a `clone()` of the part that is read.",
        largest.where,
    )


def _ms(ms: float) -> str:
    return duration(ms / 1e3)


def _named(work: SlowWork) -> str:
    return f"`{family_of(work.op) or work.op}` in {listed(work.layers, 3)}"


def _share(ms: float, whole: float) -> str:
    return f"{min(ms / whole, 0.99):.0%}"


def _slow_outside(layers: Layers, inference: str, works: list[SlowWork]) -> Iterator[Finding]:
    if not works or works[0].is_evident:
        return
    slowest, whole, outside = works[0], works[0].of_ms, sum(work.ms for work in works)
    if outside < max(NOTICEABLE_MS, _MOST_OF_THE_TIME * whole):
        return
    # An operator that the user excluded, or a custom kernel, is on the CPU because somebody chose that.
    unintended = [it for it in works if it.reason != ON_REQUEST and it.op.startswith(_PORTABLE)]
    stands_alone = slowest.ms >= max(NOTICEABLE_MS, _MOST_OF_THE_TIME * whole)
    if stands_alone:
        matters, named = slowest in unintended, [slowest]
        title = f"{_named(slowest)} is not delegated, and takes {_share(slowest.ms, whole)} of {inference}"
        detail = f"The reason: {(slowest.reason or NO_REASON).rstrip('.')}."
    else:
        matters, named = sum(it.ms for it in unintended) >= _NEARLY_ALL_OF_THE_TIME * whole, works
        title = f"Operators that are not delegated take {_share(outside, whole)} of {inference}"
        detail = " ".join(
            f"{_named(it)} takes {_ms(it.ms)}: {(it.reason or NO_REASON).rstrip('.')}." for it in works[:3]
        )
    spent = sum(work.ms for work in named)
    detail += (
        f" On one core of this machine that is {_ms(spent)} of {_ms(whole)}. "
        f"Everything else takes {_ms(whole - spent)}, which is about what delegating it would leave."
    )
    fix = (
        "Compute the same thing with operators and arguments that the backend takes. An argument that it refuses "
        "can often become an operator of its own, as padding can."
    )
    yield _finding(layers, SLOW_OUTSIDE, "warning" if matters else "note", title, detail, fix, slowest.where)


def _constant_work(layers: Layers, inference: str, works: list[SlowWork]) -> Iterator[Finding]:
    if not works:
        return
    slowest, whole, spent = works[0], works[0].of_ms, sum(work.ms for work in works)
    if spent < max(NOTICEABLE_MS, _SHARE_WORTH_A_WARNING * whole):
        return
    if "dequantize" in slowest.op:
        title = f"The weights of {listed(slowest.layers, 3)} are turned back into float in every call"
        fix = (
            "Quantize in a form that the backend takes. XNNPACK takes integer weights only together with quantized "
            "activations, static or dynamic, as `Int8DynamicActivationIntxWeightConfig` makes them."
        )
    else:
        title = f"{_named(slowest)} depends on no input, and is computed again in every call"
        fix = _COMPUTE_IT_ONCE
    others = f" So it is with {', and with '.join(map(_named, works[1:3]))}." if works[1:] else ""
    detail = (
        f"The result is the same each time.{others} On one core of this machine such work takes "
        f"{_share(spent, whole)} of {inference}: {_ms(spent)} of {_ms(whole)}."
    )
    severity: Severity = "warning" if spent >= _MOST_OF_THE_TIME * whole else "note"
    yield _finding(layers, CONSTANT_WORK, severity, title, detail, fix, slowest.where)


def _constant_products(layers: Layers, inference: str, products: NeedlessProducts) -> Iterator[Finding]:
    """A quick program may still be many times slower than it need be, and a device's may not be timed at all."""
    count, whole = products.multiply_adds, products.of_multiply_adds
    if count >= max(_FEWEST_CONSTANT_MULTIPLY_ADDS, _SHARE_OF_CONSTANT_PRODUCTS * whole):
        title = (
            f"{_share(count, whole)} of the multiply-adds of {inference} depend on no input, "
            "and are computed again in every call"
        )
        detail = (
            f"They are in {listed(products.layers, 3)}, and use only weights and other constants, so the result is "
            f"the same each time. That is {count:,} multiply-adds, and all the rest is {whole - count:,}."
        )
        yield _finding(layers, CONSTANT_WORK, "warning", title, detail, _COMPUTE_IT_ONCE, products.where)


def _discarded(layers: Layers, products: NeedlessProducts) -> Iterator[Finding]:
    count, whole = products.multiply_adds, products.of_multiply_adds
    if count >= max(_NOTICEABLE_MULTIPLY_ADDS, _SHARE_WORTH_A_NOTE * whole):
        yield _finding(
            layers,
            DISCARDED_WORK,
            "warning" if count >= _MOST_OF_THE_TIME * whole else "note",
            f"{_share(count, whole)} of the multiply-adds of {_inference(layers, products.method)} "
            "are for results that are then thrown away",
            f"The result of {listed(products.layers, 3)} is computed whole, and only a slice of it is read. "
            f"The rest costs {count:,} multiply-adds, and all other work is {whole - count:,}.",
            "Take the slice first, and give the layer only that. A language model that needs its last position "
            "alone can cut the hidden state before its head; in transformers that is `logits_to_keep=1`.",
            products.where,
        )
