"""Hold what the user ran, as a value."""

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
from observatory.schema.quantization import CONVERT, QUANTIZE

if TYPE_CHECKING:
    from observatory.pipeline.running.runners import Runner

EXIR = "executorch.exir.program._program"
# These belong to the whole model, and mean nothing for another graph.
_OF_THE_WHOLE_MODEL = frozenset({"dynamic_shapes", "constant_methods", "generate_etrecord"})


@dataclass(frozen=True)
class Loading:
    """Describes how the program was loaded."""

    site: CallSite | None = None
    with_data: bool = True
    """This says whether the runtime was given the `.ptd` file, where there is one."""
    data_files: tuple[str, ...] = ()
    data_path: str | None = None
    """An edit gives this one of `data_files` to the runtime."""


@dataclass(frozen=True)
class Origin:
    """Holds a method's model and example, as they were first exported."""

    model: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Pipeline:
    """Holds the model as it was exported, each stage's call with its arguments, and the inferences in order."""

    last: Invocation
    """This is the call that came last, or that failed. The earlier ones are in its arguments."""
    inferences: tuple[Sample, ...] = ()
    loading: Loading = field(default_factory=Loading)
    imports: tuple[str, ...] = ()
    """These modules are imported first, for the kernels that they register."""
    runner: Runner | None = None
    """The program runs here, and by default wherever this machine can run it."""
    scorer: Callable[[Outputs, Outputs], Any] | None = None
    """A trial calls this with the float model's outputs and its own, and keeps the result beside their gaps."""
    definitions: tuple[Definition, ...] = ()
    """These are functions of the model that are traced with another body."""
    returns_program: bool = False
    """This makes a trial hand back the program's bytes, so that two programs can be timed side by side."""

    @property
    def stages(self) -> list[Invocation]:
        """Returns the calls of export, quantization and lowering, in order."""
        return stages_in(self.last)

    def calls(self, *names: str) -> list[Invocation]:
        """Returns the stages and whatever made their arguments or, with names, only the calls that have those names."""
        return [call for call in invocations_in(self.last) if not names or call.name in names]

    def of_kind(self, kind: str) -> list[Invocation]:
        return [stage for stage in self.stages if stage.kind == kind]

    def rewritten(self, change: Callable[[Invocation], Any]) -> Pipeline:
        """Returns the pipeline with each call replaced by what `change` makes of it."""
        return replace(self, last=rewritten(self.last, change))

    @property
    def is_quantized(self) -> bool:
        return bool(self.of_kind(CONVERT) or self.of_kind(QUANTIZE))

    @property
    def backends(self) -> list[Backend]:
        found = (backend_of_package(call.package) for call in self.calls())
        return list(dict.fromkeys(filter(None, found)))

    @property
    def lowering(self) -> Invocation | None:
        """Returns the first lowering call, which takes the exported programs."""
        return next(iter(self.of_kind(LOWERING)), None)

    @property
    def methods(self) -> dict[str, Any]:
        """Returns what the lowering was given for each method or, without a lowering, the last call."""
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
        """Adds `to_executorch` after a last lowering, or a cure could not be told from a later failure."""
        if self.last.kind != LOWERING:
            return self
        finish = Invocation(f"{EXIR}:EdgeProgramManager.to_executorch", {"self": self.last}, kind=PROGRAM)
        return replace(self, last=finish)

    def lowering_another(
        self, programs: Mapping[str, Any], inputs: Mapping[str, Any] | None = None
    ) -> Pipeline:
        """Applies the user's own partitioners, passes and configs to other programs, in place of these methods."""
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
                kept[call.first_parameter] = dict(programs)
                if "inputs" in call.parameters:
                    kept["inputs"] = inputs and dict(inputs)
            return replace(call, arguments=kept, succeeded=False)

        return replace(self.completed().rewritten(change), inferences=(), loading=Loading())


def argument_for(call: Invocation, parameter: str, method: str) -> Any:
    """Many arguments may be one value, or a dict of them by method."""
    value = call.value(parameter)
    return value[method] if isinstance(value, dict) and method in value else value
