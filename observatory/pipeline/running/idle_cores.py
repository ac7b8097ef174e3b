"""Share independent measurements among forks, as far as cores are idle and memory is free."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import psutil

from observatory.recording.worker import Worker, can_fork
from observatory.recording.worker_process import Terms

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORTH_SHARING_SECONDS = 2.0
"""Looking for idle cores and forking take a tenth of this."""
_LOOK_SECONDS = 0.1


def shared_out(measure: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[tuple[Item, Result]]:
    """Yields each item with its result, in order. `measure` must change nothing that the caller needs."""
    if not items:
        return
    began = time.process_time()
    first = measure(items[0])
    seconds_left = (time.process_time() - began) * (len(items) - 1)
    yield items[0], first
    is_worth_it = seconds_left > _WORTH_SHARING_SECONDS and can_fork()
    own, *others = _split(items[1:], 1 + (spare_processes() if is_worth_it else 0))
    with contextlib.ExitStack() as running:
        forks = [
            running.enter_context(Worker(functools.partial(map, measure, it), Terms(math.inf)))
            for it in others
        ]
        yield from ((item, measure(item)) for item in own)
        for fork, part in zip(forks, others, strict=True):
            results: list[Result] = fork.listen(math.inf).results
            yield from zip(part, results, strict=False)
            # What a fork left undone is done here, where its error reaches the caller.
            yield from ((item, measure(item)) for item in part[len(results) :])


def spare_processes() -> int:
    """Returns how many more processes like this one would each have a core, and room for all of its memory."""
    process, loads = psutil.Process(), psutil.cpu_percent(_LOOK_SECONDS, percpu=True)
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(len(loads))
    idle = round(sum(1 - load / 100 for core, load in enumerate(loads) if core in allowed))
    # This process slept during the look, so one of the idle cores is its own.
    return max(0, min(idle - 1, psutil.virtual_memory().available // process.memory_info().rss))


def _split(items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    count = max(1, min(count, len(items)))
    return [items[len(items) * at // count : len(items) * (at + 1) // count] for at in range(count)]
