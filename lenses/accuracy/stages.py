"""What is kept of each stage of a pipeline, and the samples to run through it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

from observatory.pipeline.measure import leaves
from observatory.schema.gaps import BFLOAT16, FLOAT16, FLOAT32, QUANTIZED, coarsest

from .replica import Replica
from .vault import Vault, twin_of

Outputs = list[list[Any]]
"""For each sample, its output tensors."""

_HALVES = {torch.float16: FLOAT16, torch.bfloat16: BFLOAT16}


@dataclass
class Sample:
    inputs: list[Any]
    """Flat, as the runtime takes them."""
    fresh: bool = False
    """Whether it is the first call of an instance of the model."""
    outputs: list[Any] | None = None
    """What the runtime or device gave."""
    inference: int = 0
    instance: int = 0
    label: Any = None


class Eager:
    """A copy of the user's module."""

    def __init__(self, model: Any, vault: Vault, quantized: bool = False) -> None:
        def keep(tensor: Any) -> Any:
            # Equal tensors share one copy. An alias of it keeps them apart when an instance is made.
            kept = vault.keep(tensor)
            self._kept.append(kept)
            alias = kept.detach()
            if isinstance(tensor, torch.nn.Parameter):
                self._parameters.add(id(alias))
            return alias

        self._kept: list[Any] = []
        self._parameters: set[int] = set()
        self._model = twin_of(model, keep)
        self.weights = tensors_of(self._model)
        self.spec: Any = None
        """How flat inputs make up the arguments. It comes with the export."""
        self.output_names: list[str] = []
        precisions = (_HALVES.get(value.dtype, FLOAT32) for value in self.weights.values())
        self.precision = QUANTIZED if quantized else coarsest(precisions)

    def instance(self) -> Any:
        """A module to run, in the state in which the user's was."""
        return twin_of(
            self._model,
            lambda it: (
                torch.nn.Parameter(it, requires_grad=False) if id(it) in self._parameters else it.clone()
            ),
        )

    def start(self) -> Callable[[Sequence[Any]], list[Any]]:
        model = self.instance()
        return lambda inputs: self.call(model, inputs)

    def call(self, model: Any, inputs: Sequence[Any]) -> list[Any]:
        args, kwargs = self.arguments(inputs)
        result = model(*args, **kwargs)
        paths = pytree.tree_flatten_with_path(result)[0]
        self.output_names = [f"output{pytree.keystr(path)}" for path, leaf in paths if leaves(leaf)]
        return [value.clone() for value in leaves(result)]

    def arguments(self, inputs: Sequence[Any]) -> Any:
        copies = [value.clone() if isinstance(value, torch.Tensor) else value for value in inputs]
        return pytree.tree_unflatten(copies, self.spec)

    def fits(self, inputs: Sequence[Any]) -> bool:
        return self.spec is not None and len(inputs) == self.spec.num_leaves


def tensors_of(source: Any) -> dict[str, Any]:
    """The parameters and buffers of a module or an ExportedProgram."""
    if not isinstance(source, torch.nn.Module):
        return dict(source.state_dict)
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in source.named_modules()
        for name, value in (*module._parameters.items(), *module._buffers.items())
        if value is not None
    }


@dataclass
class Change:
    """The graph as one pass, or one call, left it."""

    record: int
    name: str
    replica: Replica
    is_pass: bool = False
    by_backend: bool = False


@dataclass(eq=False)
class Stage:
    rung: str
    record: int
    name: str
    """Of the call that made it."""
    form: Replica | Eager
    parent: Stage | None
    method: str = "forward"
    example: list[Any] | None = None
    parameters: list[str] = field(default_factory=list)
    """The names of the arguments, as they were given to the export."""
    batches: list[list[Any]] = field(default_factory=list)
    trail: list[Change] = field(default_factory=list)
    """The passes that led here from the parent."""
    remarks: list[str] = field(default_factory=list)
    carries_state: bool = False
    trained: bool = False
    """With its quantizers in place."""
    recipe: Any = None
    """What would make it again: the quantizer, or the options of an export or a lowering."""

    def chain(self) -> list[Stage]:
        """From the user's model down to this stage."""
        return [*(self.parent.chain() if self.parent else ()), self]

    def flattened(self, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        """Keywords go where the export had them, whatever their order here."""
        names = next((stage.parameters for stage in self.chain() if stage.parameters), [])
        ordered = {**{name: kwargs[name] for name in names if name in kwargs}, **kwargs}
        return list(pytree.tree_leaves((tuple(args), ordered)))


@dataclass(eq=False)
class Shipped:
    """One method of a `.pte`, and the calls of it that were kept."""

    record: int
    edge: Stage
    trail: list[Change]
    pte: bytes | None
    shares_state: bool
    runs: list[Sample] = field(default_factory=list)
    calls: int = 0
    new: int = 0
    """How many calls there were since its last ladder."""
    broken: set[int] = field(default_factory=set)
    """The instances of a stateful method of which a call was not kept."""


def play(form: Replica | Eager, samples: Sequence[Sample], *how: Any) -> Outputs:
    """The outputs for each sample, as consecutive calls."""
    outputs, call = [], None
    for sample in samples:
        call = form.start(*how) if sample.fresh or call is None else call
        outputs.append(call(sample.inputs))
    return outputs


def lead_up(samples: Sequence[Sample], index: int) -> Sequence[Sample]:
    """The calls of the same instance that came before that sample."""
    first = max((at for at in range(index + 1) if samples[at].fresh), default=0)
    return samples[first:index]
