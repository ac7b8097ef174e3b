"""Time by operator, delegate and module, from ETDumps."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from observatory.formats.etdump import read_runs
from observatory.formats.profiles import fill
from observatory.formats.pte import digest_of
from observatory.lens import (
    Call,
    Finding,
    Hook,
    Lens,
    Metric,
    ObservatoryError,
    Record,
    Session,
    Span,
    Step,
    View,
    action,
    duration,
    hook,
)
from observatory.lens_internals import program_with
from observatory.schema.inference import INFERENCE, LOAD
from observatory.schema.profile import PROFILE, Profile
from observatory.schema.programs import PROGRAM, QNN, Program

from . import views
from .findings import findings_of
from .host import etdump_of
from .mapping import place

_ON_THE_HOST = "a run on the host"
_RUNS_READ = 21
"""Twenty runs give a steady median, and one more is dropped as the warm-up."""
_PROFILES_READ = 200
"""Each profile is decoded whenever findings are read, and a loop may pull one for every run."""


class ProfileLens(Lens):
    """Reads ETDumps that are pulled from a device, attached, or made on the host on request."""

    name = "profile"
    needs = (PROGRAM,)

    @dataclass
    class Config:
        host: bool = False
        """With this, each program that runs on the host is profiled on its first inputs."""
        runs: int = 6
        """A profile on the host has this many runs."""
        seconds: float = 300.0
        """A profile on the host may take this long."""
        ns_per_tick: float = 1.0
        """A tick of the runtime's clock has this many nanoseconds. Linux, Android and macOS count single ones."""

    def __init__(self) -> None:
        self._loaded: tuple[str, bytes | Path] | None = None
        self._last: tuple[bytes | Path, str, list[Any]] | None = None
        self._seen: set[tuple[str, str]] = set()

    def stop(self) -> None:
        self._loaded = self._last = None

    @hook("executorch.runtime:Runtime.load_program")
    def load_program(self, call: Call) -> Hook:
        program, given = (yield), call.argument(0, "data")
        pte = Path(given).absolute() if isinstance(given, str | os.PathLike) else program._data
        if step := self.inside(LOAD):
            self._loaded = step.data.get("digest") or digest_of(pte), pte
            if not self.config.host:  # A program that is loaded again becomes the last one again.
                self._seen.clear()

    def on_record(self, step: Step) -> None:
        for pulled in step.live.etdumps:
            profile = Profile(pulled.path.name, pulled.inference)
            if pulled.inference:
                inference = self.session.record(pulled.inference)
                profile.source += f", from {inference.name}"
                profile.program, profile.method, profile.label = (
                    inference.data[key] for key in ("program", "method", "label")
                )
            self._record(profile, pulled.path.read_bytes, certain=bool(pulled.inference))
        if step.lens == "runtime" and self._loaded and (runs := step.live.runs):
            (digest, pte), run = self._loaded, runs[0]
            if step.data.get("digest") == digest and (digest, run.method) not in self._seen:
                self._seen.add((digest, run.method))
                self._last = (
                    pte,
                    run.method,
                    [it.detach().clone() if hasattr(it, "detach") else it for it in run.inputs],
                )
                if self.config.host:
                    self._on_the_host(*self._last, run.inference)

    @action
    def profile(
        self, pte: Any = None, inputs: Sequence[Any] | None = None, method: str = "forward"
    ) -> Record:
        """Times each operator of a program on the host, in a worker process.

        `pte` is a path, bytes or the result of `to_executorch()`. With no arguments, the program that was
        loaded last is run on the first inputs that it was given.
        """
        if pte is None and inputs is None and self._last:
            return self._checked(self._on_the_host(*self._last))
        if pte is None or inputs is None:
            raise ObservatoryError(
                "Call profile(pte, inputs), or run the program with executorch.runtime first."
            )
        given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        return self._checked(self._on_the_host(_as_pte(pte), method, given))

    @action
    def attach_etdump(self, path: str | os.PathLike[str], pte: Any = None) -> Record:
        """Adds an ETDump from anywhere. Without `pte`, the newest program of the session that fits is taken."""
        file = Path(path).expanduser()
        if not file.is_file():
            raise ObservatoryError(f"There is no file {path}.")
        made = None if pte is None else program_with(self.session, digest_of(_as_pte(pte)))
        profile = Profile(f"{file.name}, attached", program=made.id if made else None)
        return self._checked(self._record(profile, file.read_bytes, certain=pte is not None))

    def _on_the_host(
        self, pte: bytes | Path, method: str, inputs: list[Any], inference: int | None = None
    ) -> Step:
        made = program_with(self.session, digest_of(pte))
        profile = Profile(_ON_THE_HOST, inference, made.id if made else None, method)
        profile.label = "HTP emulator" if made and QNN in made.read(Program).backends else "host"
        return self._record(
            profile,
            lambda: etdump_of(pte, method, inputs, self.config.runs, self.config.seconds),
            certain=True,
        )

    def _record(self, profile: Profile, etdump: Callable[[], bytes], *, certain: bool) -> Step:
        with self.step("device", self.numbered("profile"), profile, kind=PROFILE) as step:
            try:
                runs, profile.runs = read_runs(etdump(), _RUNS_READ)
                # The first run pays for warming up.
                fill(profile, runs[1:] if len(runs) > 2 else runs, self.config.ns_per_tick)
                if not (profile.operators or profile.delegates):
                    raise ObservatoryError("it holds no timed run")
            except (ObservatoryError, OSError) as why:
                profile.problem, step.summary = str(why), "unavailable"
                return step
            known = [self.session.record(profile.program)] if profile.program else []
            place(
                profile, known if certain else self.session.find(PROGRAM, status="ok")[::-1], certain=certain
            )
            step.sources = [source for source in (profile.inference, profile.program) if source]
            step.summary = ", ".join(filter(None, (duration(profile.total_ms / 1e3), profile.label)))
        return step

    def _checked(self, step: Step) -> Record:
        if step.data.problem:
            raise ObservatoryError(f"No profile from {step.data.source}: {step.data.problem}.")
        return self.session.record(step.id)

    def findings(self, session: Session) -> Iterator[Finding]:
        newest = {(it.program, it.method, it.problem): (record, it) for record, it in _profiles(session)}
        for record, profile in newest.values():
            yield from findings_of(session, record, profile)

    def views(self, session: Session) -> Iterator[View]:
        count = session.count(PROFILE)
        for _, profile in _profiles(session)[-1:]:
            yield from views.profile_views(profile, f"The newest of {count} profiles." if count > 1 else "")

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == PROFILE:
            yield from views.profile_views(record.read(Profile))
        elif record.kind == PROGRAM or (record.kind == INFERENCE and session.count(PROFILE)):
            about = [
                it
                for it in session.find(PROFILE, status="ok", last=_PROFILES_READ)
                if record.id in it.sources
            ]
            for profile in {it.data["method"]: it for it in about}.values():
                read = profile.read(Profile)
                if record.kind == PROGRAM:
                    yield views.overlay(read)
                else:
                    yield from views.profile_views(read)

    def spans(self, session: Session) -> Iterator[Span]:
        for record, profile in _profiles(session):
            # A host profile happened during its own record, and a device's at the end of its inference.
            during = (
                session.record(profile.inference)
                if profile.inference and profile.source != _ON_THE_HOST
                else record
            )
            yield from views.spans(
                profile, during.started + max(0.0, (during.seconds or 0) - profile.total_ms / 1e3)
            )

    def metrics(self, session: Session) -> Iterator[Metric]:
        for profile in [it for _, it in _profiles(session) if not it.problem][-1:]:
            where = f" ({profile.label})" if profile.label else ""
            yield Metric("Profile", f"ms a run{where}", profile.total_ms, noisy=True)
            if profile.delegates:
                yield Metric(
                    "Profile",
                    f"% in CPU fallbacks{where}",
                    profile.share(profile.outside_ms),
                    noisy=True,
                )


def _profiles(session: Session) -> list[tuple[Record, Profile]]:
    return [
        (record, record.read(Profile)) for record in session.find(PROFILE, status="ok", last=_PROFILES_READ)
    ]


def _as_pte(pte: Any) -> bytes | Path:
    if isinstance(pte, str | os.PathLike):
        if not (path := Path(pte).expanduser().absolute()).is_file():
            raise ObservatoryError(f"There is no file {pte}.")
        return path
    if not isinstance(data := getattr(pte, "buffer", pte), bytes | bytearray):
        raise ObservatoryError(
            f"A program is a path, bytes or the result of to_executorch(), not {type(pte).__name__}."
        )
    return bytes(data)
