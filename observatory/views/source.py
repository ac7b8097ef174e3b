"""Answer the explorer's requests, for the widget and the report alike. See `frontend/src/protocol/`."""

from __future__ import annotations

import functools
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from observatory.analysis.asking import ask
from observatory.analysis.comparison import comparison_views, labels, worst_first
from observatory.analysis.scores import scores_of
from observatory.analysis.unchecked import every_gap
from observatory.errors import ObservatoryError, unknown
from observatory.lens_code import unhooked
from observatory.schema.findings import Finding
from observatory.schema.plain import plain
from observatory.schema.unchecked import Unchecked
from observatory.schema.views import Facts, Overlay, View, resolved
from observatory.views import general, outline
from observatory.views.markdown import about_the_run, finding_markdown
from observatory.views.prose import blocks, nested

if TYPE_CHECKING:
    from observatory.sessions import Session

_STATIC = Path(__file__).parent.parent / "static"
_PIPELINE = (
    *("transforms", "capture", "quantization"),
    *("lowering", "passes", "delegation", "registry", "hazards", "program", "layers"),
    *("runtime", "adb", "generation", "accuracy", "profile", "cures", "reduce"),
)


class ViewSource:
    def __init__(self, sessions: list[Session], comparing: bool = False, shared: bool = False) -> None:
        self.shared = shared
        self.sessions = sessions
        self.comparing = comparing

    def answer(self, what: str, params: dict[str, Any]) -> Any:
        if what == "outline":
            return self.outline()
        if what == "comparison":
            return _as_json(comparison_views(self.sessions) if self.comparing else ())
        session = self.sessions[params["session"]]
        match what:
            case "session":
                return _as_json(general.session_views(session))
            case "record":
                return _as_json(record_views(session, int(params["record"]), self.shared))
            case "lens":
                return _as_json(lens_views(session, params["lens"], self.shared))
            case "graph":
                return session._reader.decode(session._reader.blob(params["key"]))
            case "respond":
                question = params["question"]
                with unhooked():  # What a lens does to answer is no work of the user's.
                    return session._lenses()[question["lens"]].respond(session, question).to_json()
        raise ObservatoryError(f"The explorer asked for {what!r}, which this version does not have.")

    def outline(self) -> dict[str, Any]:
        names = labels(self.sessions)
        sessions = [
            {"key": key, "name": names[key], **_outline(each)} for key, each in enumerate(self.sessions)
        ]
        worst = [self.sessions.index(session) for session in worst_first(self.sessions)]
        return {"sessions": sessions, "comparing": self.comparing, "worst_first": worst}


def _outline(session: Session) -> dict[str, Any]:
    gaps, scores = every_gap(session), scores_of(session)
    unchecked = list(dict.fromkeys(gaps))
    unchecked_records = {it.record for it in gaps if isinstance(it, Unchecked) and it.record is not None}
    return {
        "status": session.status,
        "archive": session.path.name,
        "findings": list(_findings_json(session, about_the_run(session, scores, unchecked))),
        "unchecked": unchecked,
        "unchecked_records": sorted(unchecked_records),
        "scores": [{**plain(it), "name": it.name, "lens": lens} for lens, it in scores],
        "tree": outline.tree_json(session),
        "lenses": [name for name in lens_names(session) if _has_views(session, name)],
    }


def _findings_json(session: Session, run: list[str]) -> Iterator[dict[str, Any]]:
    for cause, effects in nested(session._findings()):
        yield _finding_json(session, cause, effects, run)
        yield from (_finding_json(session, effect, [], run) for effect in effects)


def _finding_json(
    session: Session, finding: Finding, effects: list[Finding], run: list[str]
) -> dict[str, Any]:
    return {
        **finding.to_json(),
        "markdown": finding_markdown(session, finding, effects, run),
        "detail": [block._asdict() for block in blocks(finding.detail)],
        "fix": [block._asdict() for block in blocks(finding.fix)],
        "link": plain(outline.evidence_of(session, finding)),
        "place": plain(outline.link_of(session, finding)),
    }


def lens_names(session: Session) -> list[str]:
    """Returns the lenses in the pipeline's order, and then the others by name."""
    return sorted(session._lenses(), key=lambda name: ((*_PIPELINE, name).index(name), name))


def _has_views(session: Session, name: str) -> bool:
    def first_view() -> list[bool]:
        return [next(iter(session._lenses()[name].views(session) or ()), None) is not None]

    # Making a view of a long session takes time, and a lens that has had one keeps it.
    if name not in session._lenses_with_views and all(ask(first_view, bool)):
        session._lenses_with_views.add(name)
    return name in session._lenses_with_views


def lens_views(session: Session, name: str, shared: bool = False) -> list[View]:
    if name not in (lenses := session._lenses()):
        raise unknown("lens", name, lenses)
    return _views_of(session, name, functools.partial(lenses[name].views, session), shared)


def record_views(session: Session, number: int, shared: bool = False) -> list[View]:
    record = session.record(number)
    answers = {
        name: _views_of(session, name, functools.partial(lens.record_views, session, record), shared)
        for name, lens in session._lenses().items()
    }
    own = answers.pop(record.lens, [])
    if all(isinstance(view, Overlay) for view in own):
        own += general.raw_views(record)
    others = [view for views in answers.values() for view in views]
    cause, exception = list(general.cause_view(record)), list(general.exception_view(record))
    # Where the log has the cause, the traceback shows only the wrapper that passed the failure on.
    views = [*cause, *own, *others, *exception] if cause else [*exception, *own, *others]
    return [*views, general.record_facts(record)]


def _views_of(
    session: Session, name: str, question: Callable[[], Iterable[View]], shared: bool
) -> list[View]:
    lens = session._lenses()[name]

    def checked() -> Iterable[View]:
        for view in resolved(question() or (), shared):
            if isinstance(view, View) and not lens._is_built_in():
                view.to_json()  # One that cannot be sent must not take the whole report with it.
            yield view

    title = f"The {lens.name} lens failed to make its views"
    return ask(checked, View, lambda error: Facts(title, {"Error": error}))


def _as_json(views: Iterable[View]) -> list[dict[str, Any]]:
    return [view.to_json() for view in views]


def packed(answer: Any) -> bytes:
    return zlib.compress(json.dumps(answer, separators=(",", ":"), allow_nan=False).encode())


@functools.cache
def bundled(name: str) -> str:
    """Returns a file of the built front end."""
    try:
        return (_STATIC / name).read_text(encoding="utf-8")
    except FileNotFoundError:
        raise ObservatoryError(
            "The front end is not built. Reinstall the package, or run `npm ci && npm run build` in frontend/."
        ) from None
