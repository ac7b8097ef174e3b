"""Notice outputs that are wrong whatever the model was meant to compute: NaN, infinite, or the same for every input."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from observatory.lens import Finding, Record, Session, Step, counted
from observatory.lens_internals import ladders
from observatory.pipeline import MOST_CALLS, is_sampled_call
from observatory.schema.inference import OUTPUT_CHECK, OutputCheck
from observatory.schema.ladder import RUNTIME

_FEWEST_INPUTS = 3
"""Two inputs may give one output by chance, as when both saturate."""
_VALUES_LOOKED_AT = 2**16
"""A large input is told from others by a sample of its values, which is quicker."""
_FIX = (
    "Lower the model in a recorded session and run it there: it is then compared with PyTorch, and the stage and "
    "operator are named. Check too that the inputs are prepared as the model expects, and that any `.ptd` is loaded."
)


class OutputWatch:
    """Follows the calls of one method of one program."""

    def __init__(self, method: str, program: int | None, new_step: Callable[[OutputCheck], Step]) -> None:
        self._check = OutputCheck(method, program)
        self._new_step = new_step
        self._step: Step | None = None
        self._calls = 0
        self._inputs: set[int] = set()
        self._first_output: int | None = None
        self._varies = False

    def saw(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Outputs that have all been the same are compared in every call, as a stream may begin with silence."""
        self._calls += 1
        is_sampled = is_sampled_call(self._calls)
        if not (is_sampled or self._check.same_for):
            return
        floats = {index: it for index, it in enumerate(outputs) if _is_float(it) and it.numel()}
        check = self._check
        before = check.not_finite, check.same_for
        if is_sampled and check.not_finite is None:
            broken = next((index for index, it in floats.items() if _is_broken(it)), None)
            if broken is not None and all(it.isfinite().all() for it in inputs if _is_float(it)):
                check.not_finite, check.nan = broken, bool(floats[broken].isnan().any())
        if not self._varies:
            self._compare(inputs, outputs, list(floats.values()))
        if (check.not_finite, check.same_for) != before:
            self._save()

    def _compare(self, inputs: Sequence[Any], outputs: Sequence[Any], floats: list[Any]) -> None:
        digest = _digest(outputs)
        # Integers alone are classes or tokens, which a sound model may well repeat.
        if not floats or self._first_output not in (None, digest):
            self._varies, self._check.same_for = True, 0
            return
        self._first_output = digest
        if len(self._inputs) < MOST_CALLS:
            self._inputs.add(_digest(inputs, _VALUES_LOOKED_AT))
        if len(self._inputs) >= _FEWEST_INPUTS:
            self._check.same_for = len(self._inputs)
            self._check.zeros = not any(it.any() for it in floats)

    def _save(self) -> None:
        if self._step is None:
            self._step = self._new_step(self._check)
            self._step.finish()
        else:
            self._step.save()


def _is_float(value: Any) -> bool:
    return hasattr(value, "is_floating_point") and bool(value.is_floating_point())


def _is_broken(tensor: Any) -> bool:
    """Some -inf among finite values is a mask. The maximum is NaN if any value is."""
    return not tensor.float().max().isfinite()


def _digest(values: Sequence[Any], most: int | None = None) -> int:
    import torch

    total = 0
    for value in values:
        if isinstance(value, torch.Tensor):
            flat = value.detach().flatten()
            sample = flat[:: flat.numel() // most | 1] if most else flat
            # A tensor of one element may have any stride, which `view` refuses.
            packed = sample.clone(memory_format=torch.contiguous_format).view(torch.uint8)
            total = zlib.crc32(packed.numpy().data, total)
        else:
            total = zlib.crc32(repr(value).encode(), total)
    return total


def output_findings(session: Session) -> Iterator[Finding]:
    records = session.find(OUTPUT_CHECK)
    compared = {
        (program, ladder.method)
        for _, ladder in (ladders(session) if records else ())
        for rung in ladder.rungs
        if rung.name == RUNTIME
        for program in (rung.record, *session.record(rung.record).sources)
    }
    for record in records:
        check = record.read(OutputCheck)
        # A comparison with PyTorch knows better, and says more.
        if check.program is None or (check.program, check.method) not in compared:
            yield from _findings(record, check)


def _findings(record: Record, check: OutputCheck) -> Iterator[Finding]:
    if check.not_finite is not None:
        code = "runtime.output-not-finite"
        title = f"Output {check.not_finite} of `{check.method}` {'holds NaN' if check.nan else 'is infinite'}"
        detail = "Its inputs were finite. An overflow in fp16 and a division by zero are the usual causes."
    elif check.same_for:
        code = "runtime.constant-output"
        title = (
            f"`{check.method}` gives {'all zeros' if check.zeros else 'the same output'} whatever its input"
        )
        detail = f"Its output was the same, bit for bit, for {counted(check.same_for, 'different input')}."
    else:
        return
    yield Finding(code, "warning", "device", title, detail, _FIX, record.parent, record.where())
