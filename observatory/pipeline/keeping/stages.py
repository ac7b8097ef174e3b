"""Hold the model as each stage of the user's own run left it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.utils import _pytree as pytree

from observatory.pipeline.keeping.graphs import GraphCopy
from observatory.pipeline.keeping.models import ModelCopy
from observatory.pipeline.running.interpreter import Substitutes
from observatory.pipeline.running.runners import in_pytorch
from observatory.pipeline.samples import Outputs, Sample
from observatory.schema.export import Assumptions
from observatory.schema.ladder import EAGER, EDGE


@dataclass
class Intermediate:
    """Holds the graph as one pass, or one call, left it."""

    record: int
    name: str
    graph: GraphCopy
    is_pass: bool = False
    by_backend: bool = False


@dataclass(eq=False)
class Stage:
    """Holds one method's form after one of the user's calls, and leads back to the stage before."""

    rung: str
    record: int
    name: str
    """This is the name of the call that made it."""
    form: GraphCopy | ModelCopy
    parent: Stage | None
    method: str = "forward"
    example: list[Any] | None = None
    parameters: list[str] = field(default_factory=list)
    """These are the names of the arguments, as they were given to the export."""
    batches: list[list[Any]] = field(default_factory=list)
    trail: list[Intermediate] = field(default_factory=list)
    """These are the passes that led here from the parent."""
    remarks: list[str] = field(default_factory=list)
    carries_state: bool = False
    trained: bool = False
    """This says whether it was trained with its quantizers in place."""
    label: str = ""
    """Only a source transform has a label, and the model before the first of them."""
    assumptions: Assumptions | None = None
    """This is what an export or a lowering with dynamic sizes assumed of them."""

    @property
    def is_stateful(self) -> bool:
        return isinstance(self.form, GraphCopy) and bool(self.form.state)

    @property
    def exported(self) -> Stage:
        """Returns the last stage before the lowering."""
        return [stage for stage in self.chain() if stage.rung not in (EAGER, EDGE)][-1]

    @property
    def models(self) -> list[ModelCopy]:
        """Returns the user's model, and what `quantize_` and source transforms made of it."""
        return [stage.form for stage in self.chain() if isinstance(stage.form, ModelCopy)]

    def chain(self) -> list[Stage]:
        """Returns the stages from the user's model down to this one."""
        return [*(self.parent.chain() if self.parent else ()), self]

    def flattened(self, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        """Keywords go where the export had them, whatever their order here."""
        names = next((stage.parameters for stage in self.chain() if stage.parameters), [])
        ordered = {**{name: kwargs[name] for name in names if name in kwargs}, **kwargs}
        return list(pytree.tree_leaves((tuple(args), ordered)))


def outputs_of(form: GraphCopy | ModelCopy, samples: Sequence[Sample], *how: Substitutes) -> Outputs:
    """Returns the outputs for each sample, as consecutive calls."""
    starts = dict.fromkeys((sample.method for sample in samples), functools.partial(form.start, *how))
    return [outputs for _, outputs in in_pytorch(starts, frozenset(), samples)]
