"""A third party's lens may be missing where an archive is read, so what it had to say is stored too."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from observatory.analysis.asking import ask
from observatory.archive.codec import structure
from observatory.archive.records import Record
from observatory.recording.lens_base import Lens
from observatory.schema.findings import Finding
from observatory.schema.metrics import Metric
from observatory.schema.plain import plain
from observatory.schema.views import VIEW_TYPES, View, resolved

if TYPE_CHECKING:
    from observatory.sessions import Session

_RECORDS_WITH_VIEWS = 200


def freeze(session: Session) -> dict[str, Any]:
    return {
        name: _frozen(lens, session) for name, lens in session._lenses().items() if not lens._is_built_in()
    }


def _frozen(lens: Lens, session: Session) -> dict[str, Any]:
    def tagged(views: list[View]) -> list[dict[str, Any]]:
        return [{"type": view.type, **plain(view)} for view in resolved(views, shared=True)]

    findings = ask(functools.partial(lens.findings, session), Finding)
    return {
        "findings": plain(findings),
        "unchecked": ask(functools.partial(lens.unchecked, session), str),
        "metrics": plain(ask(functools.partial(lens.metrics, session), Metric)),
        "views": tagged(ask(functools.partial(lens.views, session), View)),
        "records": {
            str(record.id): tagged(ask(functools.partial(lens.record_views, session, record), View))
            for record in session.find(lens=lens.name, last=_RECORDS_WITH_VIEWS)
        },
    }


def stand_in(name: str, left: dict[str, Any] | None) -> Lens:
    lens: Lens = type("StoredLens", (_StoredLens,), {"name": name, "_left": left})()
    return lens


class _StoredLens(Lens):
    _left: dict[str, Any] | None

    def findings(self, session: Session) -> Iterable[Finding]:
        if self._left is None:
            title = f"The {self.name} lens is not installed here, so its findings are missing"
            return [
                Finding(
                    "session.lens-missing", "note", "export", title, fix="Install it, and open this again."
                )
            ]
        return [structure(Finding, finding) for finding in self._left["findings"]]

    def unchecked(self, session: Session) -> Iterable[str]:
        return list((self._left or {}).get("unchecked", ()))

    def metrics(self, session: Session) -> Iterable[Metric]:
        return [structure(Metric, metric) for metric in (self._left or {}).get("metrics", ())]

    def views(self, session: Session) -> Iterable[View]:
        return _thawed((self._left or {}).get("views", ()))

    def record_views(self, session: Session, record: Record) -> Iterable[View]:
        return _thawed((self._left or {}).get("records", {}).get(str(record.id), ()))


def _thawed(views: Iterable[dict[str, Any]]) -> list[View]:
    return [structure(VIEW_TYPES[view["type"]], view) for view in views if view["type"] in VIEW_TYPES]
