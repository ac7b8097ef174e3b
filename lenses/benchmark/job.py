"""Work out what to push and which command to run, and refuse what cannot work before the device is touched."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from observatory.formats.pte import digest_of, read_pte
from observatory.lens import ObservatoryError, Session, listed
from observatory.lens_internals import program_with
from observatory.pipeline.keeping import shipped_methods
from observatory.schema.programs import Method

from . import tensors

_QUALCOMMS = "qnn_executor"


@dataclass
class Job:
    pte: Path
    runner: Path
    others: list[Path]
    command: list[str]
    method: str
    signature: Method
    inputs: str
    """This says where the inputs came from."""
    is_comparable: bool
    """This says whether its outputs can fairly be set against PyTorch's. Those for noise cannot."""


def job_for(
    session: Session,
    scratch: Path,
    device: Any,
    program: Any,
    runner: str | os.PathLike[str] | None,
    inputs: Any,
    method: str | None,
    files: Sequence[str | os.PathLike[str]],
    iterations: int,
) -> Job:
    pte = _program_file(session, scratch, device, program)
    others = [_existing(it) for it in files]
    try:
        described, _ = read_pte(pte)
    except (ObservatoryError, OSError) as why:
        raise ObservatoryError(f"Cannot read {pte.name} as a program: {why}.") from None
    methods = described.methods
    name = method or ("forward" if "forward" in methods else next(iter(methods)))
    if name not in methods:
        raise ObservatoryError(f"The program has no method {name!r}; it has {listed(methods)}.")
    data = [it.name for it in others if it.suffix == ".ptd"]
    if described.external_tensors and not data:
        raise ObservatoryError(
            "The program keeps its weights in a .ptd file. Name that among the files to push."
        )
    contents, origin = _inputs(session, pte, name, methods[name], inputs)
    names = [f"input_{number}.raw" for number in range(len(contents))]
    for file, content in zip(names, contents, strict=True):
        others.append(scratch / file)
        others[-1].write_bytes(content)
    executable = _runner_file(device, runner)
    flags: dict[str, object] = {"model_path": pte.name}
    if executable.name.startswith(_QUALCOMMS):
        others.append(scratch / "input_list.txt")
        others[-1].write_text(" ".join(names) + "\n")
        flags |= {"input_list_path": "input_list.txt", "output_folder_path": "outputs"}
        flags |= {"method_index": list(methods).index(name), "warm_up": 1, "iteration": iterations}
    else:
        flags |= {
            "inputs": ",".join(names),
            "output_file": "outputs/output",
            "num_executions": iterations + 1,
        }
        # Older runners refuse these two flags, so they are given only where they are needed.
        if name != next(iter(methods)):
            flags["method_name"] = name
        if data:
            flags["data_path"] = data[0]
    command = [f"./{executable.name}", *(f"--{flag}={value}" for flag, value in flags.items())]
    is_plain = not any(value.dim_order for value in methods[name].inputs)
    is_comparable = bool(origin) and is_plain
    return Job(pte, executable, others, command, name, methods[name], origin or "noise", is_comparable)


def _existing(path: str | os.PathLike[str]) -> Path:
    if not os.path.exists(path):
        raise ObservatoryError(f"Cannot open {path}: No such file or directory.")
    return Path(path).absolute()


def _program_file(session: Session, scratch: Path, device: Any, program: Any) -> Path:
    if program is None and hasattr(device, "pte_path"):
        program = device.pte_path[0]
    if isinstance(program, str | os.PathLike):
        return _existing(program)
    if program is None:
        shipped = list(shipped_methods(session).values())
        content = shipped[-1].pte if shipped else None
    else:
        content = getattr(program, "buffer", None)
    if content is None:
        raise ObservatoryError("Pass `program`: the path of a .pte, or what `to_executorch()` returned.")
    (scratch / "model.pte").write_bytes(content)
    return scratch / "model.pte"


def _runner_file(device: Any, runner: str | os.PathLike[str] | None) -> Path:
    if runner is None and hasattr(device, "qnn_config"):
        runner = Path(device.build_path, device.runner)
    if runner is None:
        raise ObservatoryError(
            "Pass `runner`: the path of an `executor_runner` or `qnn_executor_runner` that was built for the device."
        )
    return _existing(runner)


def _inputs(
    session: Session, pte: Path, method: str, signature: Method, given: Any
) -> tuple[list[bytes], str]:
    """Returns the bytes of each input, and where they came from, which is empty for made-up ones."""
    if given is not None:
        values = given if isinstance(given, list | tuple) else [given]
        return tensors.as_files(values, signature.inputs), "your input"
    kept = shipped_methods(session)
    record = program_with(session, digest_of(pte)) if kept else None
    if record and (shipped := kept.get((record.id, method))):
        known = [
            (run.inputs, "a recorded input") for run in reversed(shipped.runs) if run.outputs is not None
        ]
        known += [(it.example, "the export example") for it in shipped.edge.chain() if it.example is not None]
        for inputs, origin in known:
            try:
                return tensors.as_files(inputs, signature.inputs), origin
            except ObservatoryError:  # The runners take a dynamic input only at its largest.
                continue
    return [tensors.made_up(value, seed) for seed, value in enumerate(signature.inputs)], ""
