"""Find the pipelines that a live session has kept."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from observatory.analysis.asking import ask
from observatory.archive.records import Record
from observatory.errors import ObservatoryError
from observatory.pipeline.editing.edits import Edit
from observatory.pipeline.judging.criterion import Aim
from observatory.pipeline.pipeline import Pipeline
from observatory.schema.findings import Finding

if TYPE_CHECKING:
    from observatory.pipeline.keeping.shipped import ShippedMethod
    from observatory.pipeline.keeping.tracker import Tracker
    from observatory.sessions import Session

PIPELINE_KEPT = "kept pipeline"
"""A lens that runs trials has this among its `needs`."""

DEFAULT_MEMORY_MB = 16_000.0
"""Large copies are mapped from files, so this bounds the disk that they take more than the memory."""

_trackers: dict[Session, Tracker] = {}


def has_tracker(session: Session) -> bool:
    return session in _trackers


def tracker_of(session: Session) -> Tracker:
    """Returns the session's tracker. It is made at the first call that needs one, since that imports torch."""
    if session not in _trackers:
        from observatory.pipeline.keeping.tracker import Tracker

        if (recorder := session._recorder) is None or "pipeline" not in recorder.lenses:
            raise ObservatoryError(
                "Pipelines are kept only while a session records, with its pipeline lens on."
            )
        megabytes = recorder.config.get("accuracy", {}).get("memory_mb", DEFAULT_MEMORY_MB)
        _trackers[session] = Tracker(session, recorder.lineage.maker, megabytes * 1e6)
    return _trackers[session]


def shipped_methods(session: Session) -> dict[tuple[int, str], ShippedMethod]:
    """Returns the methods of the kept programs, oldest first, by the program's record and the method's name."""
    return _trackers[session].shipped if has_tracker(session) else {}


def configured_samples(session: Session) -> Any:
    """Returns what `accuracy.samples` is set to, if anything."""
    return session._recorder.config.get("accuracy", {}).get("samples") if session._recorder else None


def may_start_trials(session: Session) -> bool:
    """Says whether trials may start unasked. `cures.automatic` decides that for every lens."""
    cures = session._lenses().get("cures")
    return has_tracker(session) and cures is not None and bool(cures.config.automatic)


def forget_tracker(session: Session) -> None:
    _trackers.pop(session, None)


def pipeline_of(session: Session, subject: Finding | Record | None = None) -> Pipeline | None:
    """Returns the pipeline of a finding or a record, or else the newest. It is None if it was not kept."""
    if not has_tracker(session):
        return None
    if isinstance(subject, Finding):
        return pipeline_of(session, session.record(subject.record)) if subject.record else None
    return _trackers[session].pipeline_of(subject)


def remedies_for(session: Session, finding: Finding) -> list[Edit]:
    offers = (functools.partial(lens.remedies, session, finding) for lens in session._lenses().values())
    return [edit for offer in offers for edit in ask(offer, Edit)]


def aim_of(session: Session, finding: Finding) -> Aim | None:
    """Returns what a cure of the finding must achieve, or None where no trial could tell."""
    declared = (lens.aims.get(finding.code) for lens in session._lenses().values())
    return next(filter(None, declared), None) or (Aim.RIGHT if remedies_for(session, finding) else None)
