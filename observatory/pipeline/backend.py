"""Declare what the rest of observatory asks of a backend. One that nobody has described is asked too."""

from __future__ import annotations

import functools
import importlib.metadata
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from observatory.formats.compile_specs import options_in
from observatory.schema.gaps import FLOAT16, coarsest
from observatory.schema.graph import Node

if TYPE_CHECKING:
    from observatory.pipeline.editing.edits import Edit
    from observatory.pipeline.editing.settings import Knobs
    from observatory.pipeline.invocations import Invocation
    from observatory.pipeline.pipeline import Pipeline
    from observatory.pipeline.running.runners import Runner

ENTRY_POINT = "observatory.backends"

Specs = Sequence[Any]
"""These are ExecuTorch's `CompileSpec`s, each with a `key` and a `value`."""


class Backend:
    """Describes one backend.

    Give a subclass an entry point in `observatory.backends`, and import torch only inside its methods.
    """

    name: str = ""
    """This is the name that a program has for it, such as `XnnpackBackend`."""
    label: str = ""
    package: ClassVar[str] = ""
    """This package has its partitioner and its quantizer."""
    makers: ClassVar[tuple[str, ...]] = ()
    """These are the functions and constructors that set it up, as hook targets. Trials vary their arguments."""
    aims: ClassVar[frozenset[str]] = frozenset()
    """These parameters of the makers say what the user wants, such as the chip. Changing one is never a fix."""
    refusal_calls: ClassVar[tuple[str, ...]] = ()
    """Through these hook targets its partitioner says why it leaves a node out. Each takes `(node, reason)`."""
    support_calls: ClassVar[tuple[str, ...]] = ()
    """These hook targets have the form `is_node_supported(submodules, node)`."""
    forks: ClassVar[bool] = True
    """This says whether it can lower in a forked process."""
    has_asymmetric_weights: ClassVar[bool] = True
    """This says whether it takes weights from `quantize_` that have zero points."""

    def precision(self, specs: Specs) -> str:
        """Returns the precision in which it computes a float graph. Most accelerators use float16."""
        return FLOAT16

    def largest_float(self, specs: Specs) -> float | None:
        """Returns the limit at which its values saturate, where that is known."""
        return None

    def options(self, specs: Specs) -> dict[str, Any]:
        """Returns its compile specs by name."""
        return {name: it for spec in specs for name, it in options_in(spec.key, bytes(spec.value)).items()}

    def refusals(self, asker: Any, nodes: Sequence[Any]) -> dict[str, str]:
        """Returns why these `torch.fx` nodes were left out without a word, by their names.

        `asker` is the live object whose `support_calls` were made, or else the partitioner.
        """
        return {}

    def edits(self, pipeline: Pipeline, suspects: Sequence[Node]) -> Iterable[Edit]:
        """Returns what is worth trying beside its makers' arguments. `suspects` are operators as it meets them."""
        return ()

    def knobs(self, prepare: Invocation, quantizer: Any, pipeline: Pipeline) -> Knobs | None:
        """Returns the observers, granularities and precisions that its quantizer has for the user's chip."""
        return None

    def skip_needless_work(self) -> None:
        """Switches off work that has no bearing on the result. It is called only in a trial's process."""

    def warm_up(self, imports: Sequence[str]) -> None:
        """Is called once before a script is run several times in forks, with the backend's modules that it imports.

        It may fill caches that each run would fill again, but must register nothing that a script could lack.
        """

    def runner(self) -> Runner | None:
        """Returns what runs its programs on this machine, if the host runtime does not."""
        return None


@functools.cache
def backends() -> list[Backend]:
    return [point.load()() for point in importlib.metadata.entry_points(group=ENTRY_POINT)]


@functools.cache
def backend_named(name: str) -> Backend:
    for backend in backends():
        if backend.name == name:
            return backend
    unknown = Backend()
    unknown.name = unknown.label = name
    return unknown


def backend_of_package(module: str) -> Backend | None:
    return next((it for it in backends() if it.package and module.startswith(it.package)), None)


def options_of(backend: str, specs: Specs | None) -> dict[str, Any]:
    return backend_named(backend).options(specs or ())


def precision_on(delegates: Mapping[str, Specs]) -> str:
    """Returns the coarsest precision among these backends, each with its compile specs."""
    return coarsest(backend_named(name).precision(specs) for name, specs in delegates.items())
