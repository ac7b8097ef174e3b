"""These are what a user calls to record: `session`, `region`, `collect` and `observe_pass`."""

from __future__ import annotations

import contextlib
import datetime
import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar, overload

from observatory import confinement
from observatory.archive import codec
from observatory.archive.database import Database, Unwritable
from observatory.archive.records import Record
from observatory.archive.rows import SessionRow
from observatory.archive.writer import Writer
from observatory.errors import ObservatoryError
from observatory.lens_code import unhooked
from observatory.recording import active, catalog, environment, patches
from observatory.recording.child_site import sitecustomize
from observatory.recording.hooks import Subscription
from observatory.recording.masking import Secrets
from observatory.recording.recorder import CORE, Recorder, user_regions
from observatory.recording.steps import Step
from observatory.schema.plain import is_tensor
from observatory.sessions import Session

F = TypeVar("F", bound=Callable[..., Any])

DEFAULT_FOLDER = ".observatory"


def session(
    name: str = "session", path: str | os.PathLike[str] | None = None, config: catalog.Config | None = None
) -> Session:
    """Begin recording. The session ends with its `with` block, or at `.stop()`.

    Args:
        name: A name that the archive already has gets a number.
        path: The archive, to which the session is added. By default a new file under `.observatory/`.
        config: Settings by lens, such as `{"adb": {"enabled": False}}`.
    """
    return begin(name, path, config, catalog.names())


def begin(
    name: str,
    path: str | os.PathLike[str] | None,
    config: catalog.Config | None,
    lenses: Iterable[str],
    parent: int | None = None,
) -> Session:
    """`parent` is the number, in the same archive, of the session whose process started this one."""
    # A child process that begins a session is recorded there, and nowhere else.
    sitecustomize.stand_down()
    if active.awaited:
        active.awaited.cancel()
    settings = catalog.with_environment(catalog.check_config(config))
    confinement.chosen()  # A mistyped setting is named now, and not in the middle of the user's run.
    target = Path(path).expanduser().absolute() if path is not None else default_path()
    secrets = Secrets(keeps_prompts=bool(settings.get("generation", {}).get("text")))
    header = {
        **environment.describe_process(secrets),
        "began": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        "process": [os.getpid(), environment.process_mark(os.getpid())],
        "lenses": {},
        "off": [name for name, own in settings.items() if not own.get("enabled", True)],
    }
    if parent is not None:
        header["parent"] = parent
    row, trouble = SessionRow(name, "running", header), None
    try:
        writer = Writer(database := _database_at(target), row)
    except Unwritable as why:
        writer, trouble = Writer(database := Database.in_memory(target), row), why
    recording = Session(database, writer.session)
    recorder = recording._recorder = Recorder(recording, writer, header, settings, secrets)
    active.recorders.append(recorder)
    try:
        if trouble:
            recorder.give_up(str(trouble))
        else:
            _attach_lenses(recorder, lenses)
    except BaseException as error:
        recorder.close(error)
        raise
    for watcher in active.watchers:
        watcher(recording)
    return recording


def _database_at(path: Path) -> Database:
    """An archive that is being written here already needs no second connection and no second check."""
    for recorder in active.recorders:
        if recorder.recording and recorder.session.path == path and path.exists():
            return recorder.session._reader.database
    return Database.for_writing(path)


def _attach_lenses(recorder: Recorder, names: Iterable[str]) -> None:
    lenses = []
    for name in names:
        settings = recorder.config.get(name, {})
        try:
            if settings.get("enabled", True):
                lenses.append(catalog.configured(catalog.load(name), settings))
        except Exception as error:
            recorder.lens_failed(name, error)
    recorder.attach(lenses)


def default_folder() -> Path:
    if chosen := os.environ.get("OBSERVATORY_DIR"):
        return Path(chosen).expanduser().absolute()
    if os.access(".", os.W_OK):
        return Path.cwd() / DEFAULT_FOLDER
    return Path(tempfile.gettempdir(), "observatory")


def default_path() -> Path:
    return default_folder() / f"{datetime.datetime.now():%Y-%m-%d_%H%M%S}_{os.getpid()}.obs"


@contextlib.contextmanager
def region(name: str) -> Iterator[None]:
    """Group what is recorded in a `with` block under `name`. Does nothing while no session records."""
    outer, recorder = user_regions.get(), active.recorder_for_a_call()
    if len(outer) >= codec.MAX_DEPTH - 1:
        raise ObservatoryError(f"Regions nest at most {codec.MAX_DEPTH - 1} deep.")
    user_regions.set((*outer, (recorder, str(name))) if recorder else outer)
    try:
        yield
    finally:
        user_regions.set(outer)


def collect(name: str, value: Any) -> Record | None:
    """Record a graph, a program, a tensor's statistics or plain data. Does nothing while no session records."""
    if (torch := sys.modules.get("torch")) is not None and torch.compiler.is_dynamo_compiling():
        return None  # Dynamo would try to trace the recorder.
    if not isinstance(name, str):
        raise TypeError(f"collect(name, value) takes the name first, and got a {type(name).__name__}.")
    recorder = active.recorder_for_a_call()
    if recorder is None or not recorder.recording:
        return None
    step = Step(recorder, CORE, None, name, "data", value)
    with unhooked():
        if graphs := step.snapshot(value):
            step.kind, step.graphs, step.data = "graph", graphs, {"type": type(value).__name__}
            step.consumes(value)
        elif is_tensor(value):
            step.kind = "tensor"
        elif isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ())):
            raise TypeError(
                f"A {type(value).__name__} has no graph yet. Collect what torch.export.export makes of it."
            )
        else:
            step.data = value
        step.finish()
    return recorder.session.record(step.id) if step.id else None


@overload
def observe_pass(function: F, *, name: str | None = None) -> F: ...
@overload
def observe_pass(*, name: str | None = None) -> Callable[[F], F]: ...
def observe_pass(function: Any = None, *, name: str | None = None) -> Any:
    """Record each call of a loose function that rewrites a graph as a pass. Works as a decorator.

    Pass classes, and functions that a pass manager runs, are recorded without it.
    """
    if function is None:
        return functools.partial(observe_pass, name=name)
    if not callable(function):
        raise TypeError(f"observe_pass takes a function, not {function!r}.")

    def subscribers() -> list[Subscription]:
        recorder = active.recorder()
        lenses = recorder.lenses.values() if recorder else ()
        return [
            recorder.subscription(lens, functools.partial(lens.observed_pass, name=name))
            for lens in lenses
            if recorder and hasattr(lens, "observed_pass")
        ]

    return patches.wrap(function, subscribers)
