"""What the user ran, as a value."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from observatory.pipeline.backend import Backend, backend_of_package
from observatory.pipeline.invocations import Invocation, invocations_in, rewritten
from observatory.pipeline.places import CallSite, Definition
from observatory.pipeline.running.building import stages_in
from observatory.pipeline.samples import NotReplayable, Outputs, Sample
from observatory.schema.export import EXPORT
from observatory.schema.lowering import LOWERING
from observatory.schema.programs import PROGRAM

if TYPE_CHECKING:
    from observatory.pipeline.running.runners import Runner

EXIR = "executorch.exir.program._program"
# These belong to the whole model, and mean nothing for another graph.
_OF_THE_WHOLE_MODEL = frozenset({"dynamic_shapes", "constant_methods", "generate_etrecord"})


@dataclass(frozen=True)
class Loading:
    """How the program was loaded."""

    site: CallSite | None = None
    with_data: bool = True
    """Whether the runtime was given the `.ptd` file, where there is one."""
    data_files: tuple[str, ...] = ()
    data_path: str | None = None
    """The one of those files that an edit gives to the runtime."""


@dataclass(frozen=True)
class Origin:
    """A method's model and example, as they were first exported."""

    model: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Pipeline:
    """The model as it was exported, each stage's call with its arguments, and the inferences in order."""

    last: Invocation
    """The call that came last, or that failed. The earlier ones are in its arguments."""
    inferences: tuple[Sample, ...] = ()
    loading: Loading = field(default_factory=Loading)
    imports: tuple[str, ...] = ()
    """Modules to import first, for the kernels that they register."""
    runner: Runner | None = None
    """Where the program runs. By default wherever this machine can run it."""
    scorer: Callable[[Outputs, Outputs], Any] | None = None
    """What a trial makes of the float model's outputs and its own, beside their gaps."""
    definitions: tuple[Definition, ...] = ()
    """Functions of the model that are traced with another body."""
    returns_program: bool = False
    """Whether a trial hands back the program's bytes, so that two programs can be timed side by side."""

    @property
    def stages(self) -> list[Invocation]:
        """The calls of export, quantization and lowering, in order."""
        return stages_in(self.last)

    def calls(self, *names: str) -> list[Invocation]:
        """The stages and whatever made their arguments; with names, only calls of those functions or classes."""
        return [call for call in invocations_in(self.last) if not names or call.name in names]

    def of_kind(self, kind: str) -> list[Invocation]:
        return [stage for stage in self.stages if stage.kind == kind]

    def rewritten(self, change: Callable[[Invocation], Any]) -> Pipeline:
        """With each call replaced by what `change` makes of it."""
        return replace(self, last=rewritten(self.last, change))

    @property
    def backends(self) -> list[Backend]:
        found = (backend_of_package(call.package) for call in self.calls())
        return list(dict.fromkeys(filter(None, found)))

    @property
    def lowering(self) -> Invocation | None:
        """The first, which takes the exported programs."""
        return next(iter(self.of_kind(LOWERING)), None)

    @property
    def methods(self) -> dict[str, Any]:
        """For each method, what the lowering was given. Without a lowering, the last call."""
        given = self.lowering.subject if self.lowering else self.last
        return dict(given) if isinstance(given, Mapping) else {"forward": given}

    def origin(self, method: str) -> Origin:
        given = self.methods[method]
        for export in (stage for stage in stages_in(given) if stage.kind == EXPORT):
            return Origin(export.subject, export.value("args"), export.value("kwargs") or {})
        if self.lowering and (inputs := argument_for(self.lowering, "inputs", method)) is not None:
            return Origin(given, inputs, {})
        program = next((stage.subject for stage in stages_in(given)), given)
        if not getattr(program, "example_inputs", None):
            raise NotReplayable("its export was not recorded")
        return Origin(program, *program.example_inputs)

    def completed(self) -> Pipeline:
        """One that ended in its lowering goes on to a program, or a cure could not be told from a delay."""
        if self.last.kind != LOWERING:
            return self
        finish = Invocation(f"{EXIR}:EdgeProgramManager.to_executorch", {"self": self.last}, kind=PROGRAM)
        return replace(self, last=finish)

    def lowering_another(
        self, programs: Mapping[str, Any], inputs: Mapping[str, Any] | None = None
    ) -> Pipeline:
        """The user's own partitioners, passes and configs, applied to other programs in place of these methods."""
        if (first := self.lowering) is None or not first.name.startswith("to_edge"):
            raise NotReplayable("its lowering was not recorded in a form that can be repeated")
        methods = self.methods.keys()

        def narrowed(value: Any) -> Any:
            by_method = isinstance(value, dict) and value and value.keys() <= methods
            return {name: value[name] for name in programs if name in value} if by_method else value

        def change(call: Invocation) -> Invocation:
            if call.kind not in (LOWERING, PROGRAM):
                return call
            kept = {
                name: narrowed(it) for name, it in call.arguments.items() if name not in _OF_THE_WHOLE_MODEL
            }
            if call.record == first.record:
                kept[next(iter(call.parameters))] = dict(programs)
                if "inputs" in call.parameters:
                    kept["inputs"] = inputs and dict(inputs)
            return replace(call, arguments=kept, succeeded=False)

        return replace(self.completed().rewritten(change), inferences=(), loading=Loading())


def argument_for(call: Invocation, parameter: str, method: str) -> Any:
    """Many arguments may be one value, or a dict of them by method."""
    value = call.value(parameter)
    return value[method] if isinstance(value, dict) and method in value else value
