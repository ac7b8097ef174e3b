"""Define the class that every lens extends."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from observatory.errors import ObservatoryError
from observatory.recording import aliases, patches
from observatory.recording.hooks import Call, Hook
from observatory.recording.steps import Step

if TYPE_CHECKING:
    from observatory.archive.records import Record
    from observatory.pipeline.editing.edits import Edit
    from observatory.pipeline.judging.criterion import Aim
    from observatory.recording.recorder import Recorder
    from observatory.schema.findings import Finding
    from observatory.schema.metrics import Metric, Score
    from observatory.schema.views import Span, View
    from observatory.sessions import Session

F = TypeVar("F", bound=Callable[..., Any])


def action(method: F) -> F:
    """Offer a lens's method on the live session, as `session.reduce(...)` is. No hook sees what it calls."""
    setattr(method, "_is_action", True)  # noqa: B010 - mypy allows no new attribute on a function
    return method


class Lens:
    """A lens is a plug-in with one concern. Each session has its own instance.

    Hooks and the methods from `start` to `remedies` run while recording, and may touch live objects.
    The other methods that take a `session` may run anywhere, long after: they read its records, and import no torch.
    """

    name: ClassVar[str]
    order: ClassVar[int] = 0
    """Where several lenses hook one call, the lowest is outermost. The stage lenses have -10."""

    provides: ClassVar[tuple[str, ...]] = ()
    """These are the kinds of record that it writes for others to read."""
    needs: ClassVar[tuple[str, ...]] = ()
    """These are the kinds that it reads.

    Where no lens provides one, the session says that this lens's checks are missing.
    """
    aims: ClassVar[Mapping[str, Aim]] = {}
    """This says what its warnings complain of, by their codes, so that a trial can tell when one is cured."""
    Config: ClassVar[Any] = None
    """This is a dataclass with a default for every field. Its fields are the lens's config keys."""

    config: Any = None
    _recorder: Recorder | None = None

    def start(self) -> None:
        """Recording has begun."""

    def on_begin(self, step: Step) -> None:
        """Any lens is beginning a timed record. It is not stored yet, so it can still be given a `parent`."""

    def on_record(self, step: Step) -> None:
        """Any lens has finished a record. `step.live` has the objects that it handed over."""

    def flush(self) -> None:
        """A cell or the session is ending, or findings were asked for: record what was put off."""

    def stop(self) -> None:
        """Recording is ending. Undo whatever `start` did, and let go of live objects."""

    def remedies(self, session: Session, finding: Finding) -> Iterable[Edit]:
        """Edits that may cure a finding, which may be another lens's. They are tried before any other."""
        return ()

    def findings(self, session: Session) -> Iterable[Finding]:
        return ()

    def unchecked(self, session: Session) -> Iterable[str]:
        """Yields what it was meant to check and could not, a sentence for each."""
        return ()

    def views(self, session: Session) -> Iterable[View]:
        """Yields the lens's own page in the explorer."""
        return ()

    def record_views(self, session: Session, record: Record) -> Iterable[View]:
        """Yields what to show when `record`, which may be another lens's, is selected."""
        return ()

    def metrics(self, session: Session) -> Iterable[Metric]:
        """Yields what `compare` sets side by side, and `check --baseline` guards."""
        return ()

    def scores(self, session: Session) -> Iterable[Score]:
        """Yields its figures for the scorecard, which the explorer, `show` and the line under a cell lead with."""
        return ()

    def spans(self, session: Session) -> Iterable[Span]:
        """Yields what to add to `observatory trace` beside the records, in seconds after the session began."""
        return ()

    def respond(self, session: Session, question: dict[str, Any]) -> View:
        """Answer an interactive view's question with a new view."""
        raise ObservatoryError(f"The {self.name} lens answers no questions.")

    @property
    def session(self) -> Session:
        """Returns the session that is being recorded, to read what is already in it."""
        return self._recording().session

    @property
    def current(self) -> Step | None:
        """Returns the innermost step that is open on this thread, whichever lens began it."""
        steps = self._recording().open_steps()
        return steps[-1] if steps else None

    def inside(self, *kinds: str) -> Step | None:
        """Returns the innermost open step of one of these kinds."""
        return next((step for step in reversed(self._recording().open_steps()) if step.kind in kinds), None)

    def step(self, stage: str | None, name: str, data: Any = None, *, kind: str | None = None) -> Step:
        """Makes a record of something that takes time, for a `with` block. Inside another step it joins that one."""
        return Step(self._recording(), self.name, stage, name, kind or self.name, data)

    def record(self, stage: str | None, name: str, data: Any = None, *, kind: str | None = None) -> Step:
        """Store a record of something that is already over."""
        step = self.step(stage, name, data, kind=kind)
        step.finish()
        return step

    def numbered(self, name: str) -> str:
        """Returns `name #1`, then `name #2`, and so on through the session."""
        recorder = self._recording()
        with recorder._lock:
            recorder.counters[name] += 1
            return f"{name} #{recorder.counters[name]}"

    def maker(self, value: Any) -> int | None:
        """Returns the id of the record that produced a live object."""
        return self._recording().lineage.maker(value)

    def attribute(self, value: Any, record: int | None) -> None:
        """Count a live object, such as a copy, as that record's product."""
        if record is not None:
            self._recording().lineage.note(value, record)

    def watch(self, owner: Any, name: str, hook: Callable[[Call], Hook]) -> None:
        """Hook an attribute of a class or module that is only known at run time, until the session ends."""
        recorder = self._recording()
        aliases.rebind_everywhere(recorder.patches.watch(owner, name, recorder.subscription(self, hook)))

    def unwatch(self, owner: Any, name: str, hook: Callable[[Call], Hook]) -> None:
        """End a `watch` early, which lets go of `owner`."""
        self._recording().patches.unwatch(owner, name, hook)

    def wrap(self, function: F, hook: Callable[[Call], Hook]) -> F:
        """Returns a stand-alone hooked `function`, for a callable that is no one's attribute."""
        recorder = self._recording()
        subscriptions = [recorder.subscription(self, hook)]
        wrapper: F = patches.wrap(function, lambda: subscriptions if recorder.recording else None)
        return wrapper

    def _recording(self) -> Recorder:
        if self._recorder is None:
            raise ObservatoryError(f"The {self.name} lens is not recording; it can only read here.")
        return self._recorder

    def _is_built_in(self) -> bool:
        return type(self).__module__.startswith("observatory.lenses.")

    def _listens(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Lens, method)

    def _stored_config(self) -> dict[str, Any]:
        """Keeps only numbers, flags and text, since samples and labels are the user's data."""
        values = (
            {field.name: getattr(self.config, field.name) for field in dataclasses.fields(self.config)}
            if self.config
            else {}
        )
        return {key: value for key, value in values.items() if isinstance(value, (bool, int, float, str))}
