"""Cut out a part of a model, with all that it needs to run. This happens in the worker, as it runs operators."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import torch

from observatory.pipeline import Sample, mapped
from observatory.pipeline.keeping import INPUT, WEIGHT, Ref
from observatory.pipeline.running import Interpreter

from .cases import FailingCase, call_unit, operator_unit
from .statements import GETITEM, Name, Statement, names_in


@dataclass(frozen=True)
class OutsideTensor:
    """Describes a tensor that a cut takes from outside."""

    role: str
    value: torch.Tensor
    real: bool = True
    """When this is False, seeded random values of the same spread stand in for `value`."""

    def random_source(self) -> str:
        value, source = self.value, self._random_values()
        if value.is_contiguous():
            return source
        if value.is_contiguous(memory_format=torch.channels_last):
            return f"({source}).contiguous(memory_format=torch.channels_last)"
        return f"torch.empty_permuted({tuple(value.shape)}, {value.dim_order()}, dtype={value.dtype}).copy_({source})"

    def _random_values(self) -> str:
        value, shape = self.value, tuple(self.value.shape)
        if value.dtype == torch.bool:
            return f"torch.rand({shape}) < {value.float().mean().item():.2f}"
        if not value.is_floating_point():
            low, high = (int(value.min()), int(value.max())) if value.numel() else (0, 0)
            return f"torch.randint({low}, {high + 1}, {shape}, dtype={value.dtype})"
        finite = value[value.isfinite()].double()
        dtype = "" if value.dtype == torch.float32 else f", dtype={value.dtype}"
        if not finite.numel():
            return f"torch.randn({shape}{dtype})"
        if finite.min() >= 0:  # A variance, or what a ReLU left, must not turn negative.
            return f"torch.empty({shape}{dtype}).uniform_({finite.min():.2g}, {finite.max():.2g})"
        return f"torch.randn({shape}{dtype}) * {finite.square().mean().sqrt():.2g}"


@dataclass(frozen=True)
class Cut:
    """Describes a part of one method, for one call."""

    ops: list[Statement]
    given: dict[str, OutsideTensor]
    results: list[str]
    method: str = "forward"
    earlier: tuple[Cut, ...] = ()
    """These are the calls that come before it."""

    @property
    def calls(self) -> list[Cut]:
        return [*self.earlier, self]

    @property
    def methods(self) -> dict[str, Cut]:
        return {call.method: call for call in self.calls}

    @property
    def operators(self) -> list[str]:
        return [op.label for call in self.methods.values() for op in call.ops if op.function != GETITEM]

    def with_random(self, *roles: str) -> Cut:
        given = {name: replace(it, real=it.role not in roles) for name, it in self.given.items()}
        return replace(self, given=given, earlier=tuple(call.with_random(*roles) for call in self.earlier))

    def key_of(self, call: Cut, name: str) -> str:
        """Returns the key under which a given tensor is saved."""
        return f"{name}_{[id(it) for it in self.calls].index(id(call))}" if self.earlier else name

    def real_tensors(self) -> dict[str, torch.Tensor]:
        return {
            self.key_of(call, name): it.value
            for call in self.calls
            for name, it in call.given.items()
            if it.real
        }


def cut_out(case: FailingCase, units: Collection[str]) -> Cut:
    """Runs the calls that are kept, so that each edge into the kept operators has its real value."""
    torch.manual_seed(0)
    interpreters = {method: case.graphs[method].start() for method in case.statements}
    earlier = [call for number, call in enumerate(case.calls[:-1]) if call_unit(number) in units]
    cuts = []
    with torch.no_grad():
        for call in (*earlier, case.calls[-1]):
            cuts.append(_cut_one(case, interpreters[call.method], call, units))
            left = {
                name: it for name, it in interpreters[call.method].buffers().items() if name in case.shared
            }
            for interpreter in interpreters.values():
                interpreter.set_buffers(left)
    return replace(cuts[-1], earlier=tuple(cut for cut in cuts[:-1] if cut.ops))


def _cut_one(case: FailingCase, interpreter: Interpreter, call: Sample, units: Collection[str]) -> Cut:
    graph, statements = interpreter.graph, case.statements[call.method]
    kept = {index for index, it in statements.items() if operator_unit(call.method, it) in units}
    kept |= {
        index
        for index, it in statements.items()
        if it.function == GETITEM and graph.ops[index].sources[0] in kept
    }
    outside = {name for index in kept for name in names_in(statements[index])} - {
        graph.ops[it].id for it in kept
    }
    examples = dict(zip(graph.inputs, case.examples[call.method], strict=False))
    given: dict[str, OutsideTensor] = {}
    constants: dict[str, Any] = {}
    tensors: set[int] = set()
    for index in interpreter.walk(call.inputs):
        op, value = graph.ops[index], interpreter.values[index]
        if isinstance(value, torch.Tensor):
            tensors.add(index)
        if op.id in outside and not isinstance(value, torch.Tensor):
            constants[op.id] = value  # A size, or the like.
        elif op.id in outside and op.kind == WEIGHT:
            given[op.id] = OutsideTensor(
                "parameter" if op.id.startswith("p_") else "buffer", _dense(op.target)
            )
        elif op.id in outside and isinstance(examples.get(index), torch.Tensor):
            given[op.id] = OutsideTensor(INPUT, laid_out_like(examples[index], value))
        elif op.id in outside:
            given[op.id] = OutsideTensor(INPUT, _dense(value))
        # What follows may be the very operator that fails, and is needed only for the state that it leaves.
        if index >= max(kept, default=0) and call is case.calls[-1]:
            break

    def resolved(leaf: Any) -> Any:
        return constants.get(leaf.name, leaf) if isinstance(leaf, Name) else leaf

    def is_result(index: int) -> bool:
        users = [user for user in graph.users[index] if user in statements]
        return index in tensors and (Ref(index) in graph.outputs or not users or not kept.issuperset(users))

    ops = [statements[index] for index in sorted(kept)]
    ops = [replace(it, args=mapped(it.args, resolved), kwargs=mapped(it.kwargs, resolved)) for it in ops]
    return Cut(ops, given, [graph.ops[index].id for index in sorted(kept) if is_result(index)], call.method)


def laid_out_like(pattern: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Copies the values into a tensor whose dimensions lie in memory in the same order as those of `pattern`."""
    return torch.empty_permuted(values.shape, pattern.dim_order(), dtype=values.dtype).copy_(values.detach())


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """A view inside the model becomes contiguous, since its strides in an example could be a fault of their own."""
    is_channels_last = not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last)
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    return tensor.detach().clone(memory_format=layout)
