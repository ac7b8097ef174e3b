"""Track what is known to be on one device: what was pushed there, and what its runs wrote."""

from __future__ import annotations

import contextlib
import fnmatch
import os
from dataclasses import dataclass, field
from pathlib import Path

from observatory.schema.device import Identity
from observatory.schema.handovers import Launched

from .commands import AdbCommand, Launch, absolute, is_within, steps
from .pte import PushedProgram, Signature, read_pte
from .tensors import shapes_in

_RUNS_KEPT = 15
"""Each kept run holds its inputs, and a pull is almost always of a recent one."""
_NO_INPUT = (".so", ".ptd", ".model", ".json", ".apk")


@dataclass
class FinishedRun:
    """Holds a run, until another takes its result files over."""

    record: int
    launch: Launch
    ok: bool
    before: dict[str, str] | None
    after: dict[str, str] | None
    program: int | None
    signature: Signature | None
    samples: list[list[bytes | None]]
    shapes: dict[str, list[list[int]]]
    comparable: bool
    """This is False where the outputs are not those of one call for each sample."""
    handed_over: set[object] = field(default_factory=set)

    def owns(self, path: str) -> bool:
        return any(fnmatch.fnmatchcase(path, pattern) for pattern in self.launch.results)

    def wrote(self, path: str) -> bool:
        if self.before is None or self.after is None:
            return self.ok
        return path in self.after and self.after[path] != self.before.get(path)


class DeviceMirror:
    def __init__(self, budget: int) -> None:
        self.identity: Identity | None = None
        self.asked = 0
        self.programs: dict[str, PushedProgram] = {}
        self.files: dict[str, bytes | None] = {}
        """Contents are kept in memory, up to the budget, since `SimpleADB` deletes its input files at once."""
        self.origins: dict[str, str] = {}
        """This says where on the host each file was pushed from."""
        self.runs: list[FinishedRun] = []
        self._budget = budget
        self._held = 0

    def note_push(self, command: AdbCommand, cwd: Path) -> int:
        """Returns the number of bytes."""
        *sources, destination = command.operands or [""]
        total = 0
        for name in sources:
            source = cwd / name
            for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
                inner = file.relative_to(source).as_posix()
                # Whether the destination is a folder that exists is not known here, so both readings count.
                places = [
                    absolute(f"{destination}/{source.name}/{inner}"),
                    absolute(f"{destination}/{inner}"),
                ]
                with contextlib.suppress(OSError):
                    if file.is_file():
                        total += self._remember(file, places)
        return total

    def _remember(self, file: Path, places: list[str]) -> int:
        size, content = file.stat().st_size, None
        with file.open("rb") as stream:
            is_program = file.suffix == ".pte" or stream.read(8)[4:] == b"ET12"
        if not is_program and file.suffix not in _NO_INPUT and self._has_room(size):
            content = file.read_bytes()
        pte = read_pte(file) if is_program else None
        for place in places:
            self.files[place], self.origins[place] = content, str(file)
            self.programs.pop(place, None)
            if pte:
                self.programs[place] = pte
        return size

    def _has_room(self, size: int) -> bool:
        if self._held + size > self._budget:  # The running count forgets nothing, so count again.
            self._held = sum({id(data): len(data) for data in self.files.values() if data}.values())
        if fits := self._held + size <= self._budget:
            self._held += size
        return fits

    def note_script(self, script: str) -> None:
        """Forget what a script removes or replaces."""
        for cwd, (program, *args) in steps(script):
            names = {"rm": args, "mv": args, "cp": args[-1:]}.get(program, [])
            for gone in (absolute(name, cwd) for name in names if not name.startswith("-")):
                for known in (self.files, self.programs, self.origins):
                    for path in [it for it in known if is_within(it, gone) or fnmatch.fnmatchcase(it, gone)]:
                        del known[path]

    def samples(self, launch: Launch) -> list[list[bytes | None]]:
        if launch.flags.get("inputs"):
            lines = [launch.flags["inputs"].split(",")]
        else:
            listing = self.files.get(launch.input_list or "") or b""
            lines = [line.split() for line in listing.decode(errors="replace").splitlines()]
        return [[self.files.get(absolute(name, launch.cwd)) for name in line] for line in lines]

    def launched(self, launch: Launch) -> Launched:
        files = {}
        for flag, value in launch.flags.items():
            names = [name.strip() for name in value.split(",")] if flag == "data_paths" else [value]
            origins = [self.origins.get(absolute(name, launch.cwd), "") for name in names if name]
            if origins and all(origins):
                files[flag] = os.pathsep.join(origins)
        return Launched(launch.flags, files)

    def shapes(self, launch: Launch) -> dict[str, list[list[int]]]:
        paths = {side: launch.path(f"{side}_shape_path") or "" for side in ("input", "output")}
        return {side: shapes_in(self.files.get(path)) for side, path in paths.items()}

    def note_run(self, run: FinishedRun) -> None:
        if run.ok and run.before is not None and run.before == run.after:
            return  # It touched no result, so those of the earlier runs stand.
        earlier = [it for it in self.runs if not set(it.launch.results) <= set(run.launch.results)]
        self.runs = [*earlier[-_RUNS_KEPT:], run]

    def run_behind(self, path: str) -> FinishedRun | None:
        """Returns the last run that was to write this file."""
        return next((run for run in reversed(self.runs) if run.owns(path)), None)
