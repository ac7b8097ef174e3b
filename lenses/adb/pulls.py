"""Tie pulled files to the run that wrote them, and decode its outputs."""

from __future__ import annotations

import posixpath
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from observatory.lens import plain
from observatory.schema.device import Command
from observatory.schema.handovers import PulledETDump, Run

from .commands import AdbCommand, absolute
from .mirror import DeviceMirror, FinishedRun
from .probes import Prober
from .tensors import decode

_OUTPUTS_DESCRIBED = 32
"""One pull may fetch the outputs of a whole data set, and its record must stay small."""
_STALE_NAMED = 50
"""A finding names only a few stale files, and the record must stay small."""
_NO_INPUTS = "their inputs were not seen being pushed, or are beyond adb.max_input_mb"


class Pull:
    """Describes a pull. It is made before the command runs, since where files land depends on which folders exist."""

    def __init__(self, command: AdbCommand, cwd: Path) -> None:
        *sources, destination = command.operands if len(command.operands) > 1 else [*command.operands, "."]
        target = cwd / destination
        self.places = {
            absolute(source): target / posixpath.basename(source.rstrip("/")) if target.is_dir() else target
            for source in sources
        }

    def files(self) -> Iterator[tuple[str, Path]]:
        """Yields each file's path on the device and on the host."""
        for remote, local in self.places.items():
            for file in sorted(local.rglob("*")) if local.is_dir() else [local]:
                if file.is_file():
                    yield absolute(file.relative_to(local).as_posix(), remote), file

    def read(self, mirror: DeviceMirror, prober: Prober, data: Command) -> dict[str, list[Any]]:
        """Fills in `data`, and returns what other lenses are handed."""
        files = dict(self.files())
        data.bytes = sum(file.stat().st_size for file in files.values())
        by_run: dict[int, tuple[FinishedRun, dict[str, Path]]] = {}
        for remote in self.places:  # Also where the folder is empty.
            if run := mirror.run_behind(f"{remote}/*"):
                by_run[run.record] = run, {}
        etdumps = []
        for remote, local in files.items():
            if run := mirror.run_behind(remote):
                by_run.setdefault(run.record, (run, {}))[1][remote] = local
            elif remote in self.places and remote.endswith((".etdp", ".etdump")):
                etdumps.append(PulledETDump(local, None))
        runs: list[Run] = []
        for run, pulled in by_run.values():
            data.inference = run.record
            if run.after is None:  # The link was down when the run ended.
                run.after = prober.files(run.launch.results)
            fresh = {remote: local for remote, local in pulled.items() if run.wrote(remote)}
            if not run.ok:
                # A file that is not on the device was on the host already, and was not pulled at all.
                data.stale += [
                    it for it in pulled if it not in fresh and (run.after is None or it in run.after)
                ]
            if run.launch.etdump in fresh and "etdump" not in run.handed_over:
                run.handed_over.add("etdump")
                etdumps.append(PulledETDump(fresh[run.launch.etdump], run.record))
            runs += _paired(run, fresh, data)
        del data.stale[_STALE_NAMED:]
        return {"runs": runs, "etdumps": etdumps}


def _paired(run: FinishedRun, fresh: dict[str, Path], data: Command) -> Iterator[Run]:
    signature = run.signature
    has_outputs = not run.launch.generates_text and any(it != run.launch.etdump for it in fresh)
    if has_outputs and not (run.program and run.samples):
        data.undecoded = _NO_INPUTS if run.program else "their program was not lowered in this session"
    if signature is None or "torch" not in sys.modules:  # With no torch there is no model to compare with.
        return
    for sample, raw in enumerate(run.samples):
        names = [run.launch.output(sample, index) for index in range(len(signature.outputs))]
        if not all(name in fresh for name in names):
            continue
        try:
            outputs = [
                decode(fresh[name].read_bytes(), value, _shape(run, "output", index))
                for index, (name, value) in enumerate(zip(names, signature.outputs, strict=True))
            ]
            for name, output in zip(names, outputs, strict=True):
                if len(data.decoded) < _OUTPUTS_DESCRIBED:
                    data.decoded.append({"file": posixpath.basename(name), **plain(output)})
            if None in raw:
                raise ValueError(_NO_INPUTS)
            if not run.comparable:
                raise ValueError("the model has state, and ran more than once on each input")
            # `SimpleADB` writes its tensors in index order, so the model is given what the user meant by them.
            as_laid_out = not run.launch.usual_results or "inputs" in run.launch.flags
            inputs = [
                decode(content or b"", value, _shape(run, "input", index), as_laid_out=as_laid_out)
                for index, (content, value) in enumerate(zip(raw, signature.inputs, strict=True))
            ]
        except ValueError as why:
            data.undecoded = str(why)
            continue
        if sample not in run.handed_over:
            run.handed_over.add(sample)
            yield Run(run.record, run.program, signature.name, inputs, outputs, run.record)


def _shape(run: FinishedRun, side: str, index: int) -> list[int] | None:
    return next(iter(run.shapes[side][index:]), None)
