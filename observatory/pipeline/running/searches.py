"""Run a search or a long check in a confined worker, and keep its record up to date while it runs."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from observatory.recording.steps import Step
from observatory.recording.worker import Outcome, confined
from observatory.views.stderr import say_progress

GRACE_SECONDS = 60
"""Work that keeps its own budget gets this much longer, so that it can finish its last trial and report."""
_PATIENCE_SECONDS = 5
"""Work that is over sooner than this prints nothing."""


class Announcement(str):
    """Says what the work is about to do, like any text that it yields. This is printed at once, since it takes long."""


@dataclass(frozen=True)
class Stop:
    """Says why the work ended before it was done. As text it is a clause, such as "the worker timed out while …"."""

    outcome: Outcome[Any]
    doing: str
    lens: str
    """The config of this lens has `seconds`, which gives the work more time."""

    def __str__(self) -> str:
        reason = (
            f"while {self.doing}, the worker {self.outcome}" if self.doing else f"the worker {self.outcome}"
        )
        if self.outcome.ending == "timed out":
            return f"{reason}. Raise `{self.lens}.seconds`"
        return reason


def run_search(
    step: Step,
    work: Callable[[], Iterable[Any]],
    seconds: float,
    hear: Callable[[Any], None] | None = None,
    *,
    an_interrupt_will: str = "skip",
    keeps_the_log: bool = True,
) -> Stop | None:
    """Returns None if the work finished. An interrupt is raised here, and what was stored until then stays.

    Args:
        work: Yields text that says what it is doing, and its results as they grow.
        hear: Puts a result on the step, which is then stored. By default a result is the step's data.
        an_interrupt_will: Completes "Interrupt to …" in the lines of progress.
        keeps_the_log: Whether the output of a worker that did not finish may be stored.
    """
    doing, spoke_at = "", time.monotonic()

    def on_result(news: Any) -> None:
        nonlocal doing, spoke_at
        if isinstance(news, str):
            doing = str(news)
            step.log(f"{doing}\n")
            if isinstance(news, Announcement) or time.monotonic() - spoke_at > _PATIENCE_SECONDS:
                spoke_at = time.monotonic()
                say_progress(f"{step.name}: {doing}. Interrupt to {an_interrupt_will}.")
            return
        if hear:
            hear(news)
        else:
            step.data = news
        step.save()

    outcome = confined(work, seconds, on_result)
    if outcome.ending == "finished":
        return None
    if keeps_the_log:
        step.log(outcome.log + (outcome.failure.traceback() if outcome.failure else ""))
    return Stop(outcome, doing, step.lens)
