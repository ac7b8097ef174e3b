"""Report what a profile has to say beyond its tables."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Finding, Record, Session, Where, listed
from observatory.schema.profile import Profile
from observatory.schema.programs import QNN

_NOTABLE_PERCENT = 30
"""Delegating a smaller share of the time would gain too little to be worth rewriting operators."""
_ALARMING_PERCENT = 50
"""From here on the program takes about twice as long as it need."""


def findings_of(session: Session, record: Record, profile: Profile) -> Iterator[Finding]:
    if profile.problem:
        yield Finding(
            "profile.unavailable",
            "note",
            "device",
            f"There is no profile from {profile.source}: {profile.problem}",
            fix="An ETDump needs a run that finishes, in a runtime built with `EXECUTORCH_ENABLE_EVENT_TRACER`.",
            record=record.id,
        )
        return
    if any(call.backend == QNN and not profile.inside(call) for call in profile.delegates):
        yield Finding(
            "profile.opaque-delegate",
            "note",
            "edge",
            "The profile shows QNN's delegate only as a whole",
            fix="Pass `profile_level=2` to `generate_qnn_executorch_compiler_spec` and lower again.",
            record=record.id,
        )
    slowest = sorted(profile.kernels, key=lambda it: -it.ms)
    share = profile.share(profile.outside_ms)
    if profile.delegates and share >= _NOTABLE_PERCENT:
        graph = session.record(profile.program).graphs[profile.method] if profile.program else None
        node = graph.find(slowest[0].node) if graph else None
        yield Finding(
            "profile.cpu-fallbacks",
            # Only a real device's times are worth a warning.
            "warning" if share >= _ALARMING_PERCENT and profile.inference and not profile.label else "note",
            "edge",
            f"{share:.0f}% of the run time is spent in operators that were not delegated",
            f"The slowest: {listed(dict.fromkeys(it.name for it in slowest[:3]))}."
            + (f" These times are not a phone's: {profile.label}." if profile.label else ""),
            "Rewrite them in operators that the backend takes, or link the optimized kernels.",
            record.id,
            node.where if node else Where(op=slowest[0].name),
        )
