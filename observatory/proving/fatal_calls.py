"""Outlive a script that kills its process: run it again, up to the call that was fatal."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from observatory.recording import catalog
from observatory.recording.hooks import Call, Hook, declared_hooks, hook
from observatory.recording.lens_base import Lens
from observatory.schema.cures import INVESTIGATION
from observatory.schema.export import EXPORT
from observatory.schema.reduction import REDUCTION
from observatory.sessions import Archive
from observatory.views.stderr import say

_STAGE_ORDER = -10
"""This is the order of the lenses that make a record of each of the user's calls."""


@dataclass(frozen=True)
class FatalCall:
    kind: str
    ordinal: int
    """It says how many calls of its kind the user had made before it."""


def fatal_call_in(archive: Path) -> FatalCall | None:
    session = Archive(archive)[-1]
    calls = [it for it in session.find(status="interrupted") if it.parent is None]
    if not calls or (fatal := calls[-1]).kind in (REDUCTION, INVESTIGATION):
        return None
    say(f"the run died in {fatal.name}, and is repeated as far as that call.")
    return FatalCall(
        fatal.kind, sum(it.parent is None and it.id < fatal.id for it in session.find(fatal.kind))
    )


class _Stopped(BaseException):
    """Stands in for the call that killed the first run."""


def stop_before(fatal: FatalCall) -> None:
    """Adds a lens that ends the script in place of one call, which the stage lenses have by then recorded."""
    kind, ordinal = fatal.kind, fatal.ordinal
    stages = (
        lens
        for lens in map(catalog.load, catalog.names())
        if lens.order == _STAGE_ORDER or EXPORT in lens.provides
    )
    targets = {str(target) for lens in stages for target, _ in declared_hooks(lens)}

    def stop() -> NoReturn:
        raise _Stopped("observatory stopped the run here, before the call that crashes")

    class Stopper(Lens):
        name = "stopper"
        order = 100

        @hook(*targets, optional=True)
        def before(self, call: Call) -> Hook:
            step = self.current
            is_such_a_call = step and step.parent is None and step.kind == kind
            if is_such_a_call and sum(it.parent is None for it in self.session.find(kind)) > ordinal:
                call.stand_in = stop
            yield

    catalog.register_lens(Stopper)
