"""Hold the methods of a `.pte`, and decide which of their calls are kept."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from observatory.pipeline.keeping.stages import Intermediate, Stage
from observatory.pipeline.keeping.tensors import TensorStore
from observatory.pipeline.places import CallSite, here
from observatory.pipeline.samples import Sample, is_sampled_call
from observatory.schema.handovers import Run

_MOST_CALLS_WITH_STATE = 64
"""A stateful call can be replayed only after all before it, so a longer series is kept, but not without end."""


@dataclass(eq=False)
class ShippedMethod:
    """Holds one method of a `.pte`, and the calls of it that were kept."""

    record: int
    edge: Stage
    trail: list[Intermediate]
    pte: bytes | None
    shared: frozenset[str]
    """These are the buffers that it has in common with other methods."""
    has_data_files: bool
    """This says whether some of its weights are in `.ptd` files, which are not kept."""
    runs: list[Sample] = field(default_factory=list)
    failed: bool = False
    calls: int = 0
    new: int = 0
    """This counts the calls since its last ladder."""
    broken: set[int] = field(default_factory=set)
    """These are the instances of a stateful method of which a call was not kept."""

    @functools.cached_property
    def has_state(self) -> bool:
        return bool(self.shared) or self.edge.is_stateful

    @property
    def runnable_pte(self) -> bytes | None:
        """Returns the kept `.pte` if it can be run by itself. Otherwise the program has to be built again."""
        return None if self.has_data_files else self.pte

    def wants(self, run: Run, failed: bool) -> bool:
        """Counts a call, and says whether to keep it. With state, only an unbroken series from the first is kept."""
        self.calls += 1
        self.new += 1
        instance = run.loaded or run.instance
        is_due = is_sampled_call(self.new) or (failed and not self.failed)
        if self.has_state:
            if instance in self.broken or self._is_full(instance):
                self.broken.add(instance)
                self.new -= 1
                return False
        elif not is_due:
            return False
        elif self.new == 1:
            self.runs, self.failed = [], False
        self.failed |= failed
        return True

    def keep(self, run: Run, failed: bool, store: TensorStore) -> None:
        instance = run.loaded or run.instance
        sample = Sample(
            store.values(run.inputs), inference=run.inference, instance=instance, method=run.method
        )
        sample.outputs = None if failed else store.values(run.outputs)
        sample.site = CallSite("execute", ("inputs",), here()) if run.loaded else None
        self.runs.append(sample)

    def _is_full(self, instance: int) -> bool:
        earlier = sum(each.instance == instance for each in self.runs)
        return earlier >= _MOST_CALLS_WITH_STATE or len(self.runs) >= 2 * _MOST_CALLS_WITH_STATE


def in_order(methods: Iterable[ShippedMethod]) -> list[Sample]:
    """Returns the kept calls of a program's methods, one loaded instance after another."""
    runs = sorted(
        (run for method in methods for run in method.runs), key=lambda run: (run.instance, run.inference)
    )
    return [
        replace(run, fresh=not at or runs[at - 1].instance != run.instance) for at, run in enumerate(runs)
    ]
