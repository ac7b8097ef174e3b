"""Put the places where a built pipeline can be run behind one interface."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from observatory.pipeline import simple_adb
from observatory.pipeline.backend import backend_named
from observatory.pipeline.judging.measure import leaves
from observatory.pipeline.running.emulator import emulate, needs_emulator
from observatory.pipeline.samples import Sample, by_instance
from observatory.recording import worker

if TYPE_CHECKING:
    from torch import Tensor

    from observatory.pipeline.keeping.graphs import GraphCopy


class Instance(Protocol):
    """Runs one method of a model in PyTorch. Like a loaded method, it keeps its buffers from call to call."""

    def __call__(self, inputs: Sequence[Any]) -> list[Tensor]: ...

    def buffers(self) -> dict[str, Tensor]: ...

    def set_buffers(self, values: Mapping[str, Tensor]) -> None: ...


@dataclass
class Built:
    """Holds a pipeline's products. Each runner takes the form that it runs."""

    pte: bytes = b""
    data: dict[str, bytes] = field(default_factory=dict)
    """These are the `.ptd` files that the runtime is given, by name."""
    graphs: dict[str, GraphCopy] = field(default_factory=dict)
    """This has the graph that was lowered for each method."""
    models: dict[str, Callable[[], Instance]] = field(default_factory=dict)
    """For each method, this has a function that makes an instance of the float model."""
    shared: frozenset[str] = frozenset()
    """These are the buffers that are one and the same in several methods."""
    programs: dict[str, Any] = field(default_factory=dict)
    """For each method, this has the ExportedProgram that the `.pte` was emitted from."""


class Runner(Protocol):
    """Runs a whole sequence of calls at once, since that is how an emulator and a device take them."""

    def run(self, built: Built, calls: Sequence[Sample]) -> Iterator[list[Tensor]]:
        """Yields the outputs of each call. A call that is `fresh` meets a newly loaded program."""
        ...


class EagerRunner:
    """Runs the user's model in PyTorch, on the inputs as the caller meant them."""

    def run(self, built: Built, calls: Sequence[Sample]) -> Iterator[list[Tensor]]:
        return (outputs for _, outputs in in_pytorch(built.models, built.shared, calls))


class GraphRunner:
    """Runs the exported or quantized graph, one operator at a time."""

    def run(self, built: Built, calls: Sequence[Sample]) -> Iterator[list[Tensor]]:
        starts = {method: graph.start for method, graph in built.graphs.items()}
        return (outputs for _, outputs in in_pytorch(starts, built.shared, calls))


def in_pytorch(
    starts: Mapping[str, Callable[[], Instance]], shared: frozenset[str], calls: Sequence[Sample]
) -> Iterator[tuple[dict[str, Tensor], list[Tensor]]]:
    """Yields, for each call, the shared buffers as it found them, and its outputs."""
    for series in by_instance(calls):
        instances: dict[str, Instance] = {}
        state: dict[str, Tensor] = {}
        for call in series:
            if call.method not in instances:
                instances[call.method] = starts[call.method]()
            instance, found = instances[call.method], call.buffers or state
            instance.set_buffers(found)
            outputs = instance(call.meant or call.inputs)
            if shared:
                state = state | {
                    name: it.clone() for name, it in instance.buffers().items() if name in shared
                }
            yield found, outputs


@dataclass(frozen=True)
class HostRunner:
    """Runs the program on `executorch.runtime`, in this process."""

    etdump: Path | None = None
    """A trace of the calls is written here."""

    def run(self, built: Built, calls: Sequence[Sample]) -> Iterator[list[Tensor]]:
        from executorch.runtime import Runtime

        from observatory.pipeline.keeping.tensors import copies

        options: dict[str, Any] = {"enable_etdump": True} if self.etdump else {}
        with tempfile.TemporaryDirectory() as folder:
            for name, content in built.data.items():
                options["data_path"] = Path(folder, name)
                options["data_path"].write_bytes(content)
            for series in by_instance(calls):
                program = Runtime.get().load_program(built.pte, **options)
                for call in series:
                    if call.method not in program.method_names:
                        known = ", ".join(sorted(program.method_names))
                        raise ValueError(f"the program has no method {call.method!r}; it has {known}")
                    outputs = program.load_method(call.method).execute(copies(call.inputs))
                    yield [value.clone() for value in leaves(outputs)]
                if self.etdump:
                    program.write_etdump_result_to_file(str(self.etdump), f"{self.etdump}.debug")


@dataclass(frozen=True)
class EmulatorRunner:
    """Runs the program on Qualcomm's HTP emulator, in a fresh process."""

    etdump: Path | None = None

    def run(self, built: Built, calls: Sequence[Sample]) -> Iterator[list[Tensor]]:
        for series in by_instance(calls):
            yield from map(leaves, emulate(built.pte, [(it.method, it.inputs) for it in series], self.etdump))


@dataclass(frozen=True)
class AdbRunner:
    """Runs one method on an Android device, through a `SimpleADB` like the user's."""

    config: Any
    workspace: str
    executable: str

    @classmethod
    def like(cls, adb: Any) -> AdbRunner:
        # A push wipes its workspace, so trials get one of their own.
        return cls(adb.qnn_config, f"{adb.workspace.rstrip('/')}-reduce", adb.runner)

    def run(self, built: Built, calls: Sequence[Sample]) -> Iterator[list[Tensor]]:
        import torch

        inputs = [tuple(call.inputs) for call in calls]
        files = worker.outside(functools.partial(self._output_files, bytes(built.pte), inputs))
        # The files are bare bytes. PyTorch says what they are.
        for number, forms in enumerate((GraphRunner() if built.graphs else EagerRunner()).run(built, calls)):
            contents = (bytearray(files[f"output_{number}_{at}.raw"]) for at in range(len(forms)))
            yield [
                torch.frombuffer(content, dtype=form.dtype).reshape(form.shape)
                for content, form in zip(contents, forms, strict=True)
            ]

    def _output_files(self, pte: bytes, inputs: list[tuple[Any, ...]]) -> dict[str, bytes]:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "trial.pte")).write_bytes(pte)
            adb = simple_adb.installed()(self.config, str(path), self.workspace, runner=self.executable)
            adb.push(inputs=inputs)
            adb.execute()  # Since 1.7, a callback would swallow the output of a run that fails.
            adb.pull(folder)
            return {file.name: file.read_bytes() for file in Path(folder).rglob("output_*.raw")}


def runner_for(backends: Sequence[str]) -> Runner | None:
    """Returns a runner for a program with these delegates, or None where this machine has none."""
    from executorch.runtime import Runtime

    for name in backends:
        if own := backend_named(name).runner():
            return own
    return HostRunner() if all(map(Runtime.get().backend_registry.is_available, backends)) else None


def operators_with_kernels() -> set[str]:
    """Returns the names, such as `aten::add`, of the operators that the host runtime has any kernel for."""
    from executorch.runtime import Runtime

    return {name.partition(".")[0] for name in Runtime.get().operator_registry.operator_names}


def runner_of(pte: bytes, etdump: Path | None = None) -> Runner:
    """Returns a runner for a program of which only the bytes are known."""
    return EmulatorRunner(etdump) if needs_emulator(pte) else HostRunner(etdump)
