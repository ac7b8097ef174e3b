"""Measure what one inference costs on this machine, operator by operator, however busy the machine is."""

from __future__ import annotations

import functools
import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, SupportsBytes

from observatory.formats.etdump import Event, read_runs, total_lengths
from observatory.formats.profiles import fill
from observatory.pipeline.running.runners import Built, HostRunner
from observatory.pipeline.samples import Sample
from observatory.recording.worker import Outcome, confined
from observatory.schema.profile import Profile

ONE_CORE = "one core of this machine"
NO_TRACER = "this ExecuTorch was built without its event tracer, which 1.6 and newer have"

_RUNS = 3
"""The first run pays for warming up, and a busy machine seldom disturbs the same operator in both others."""
_TIME_SLICE_NS = 1e6
"""An operator that takes longer than this cannot help sharing its core with whatever else is running."""
_WARM_UP_ROUNDS = 2
"""The first calls load the method and fill the caches, so they are not counted."""
_FEWEST_ROUNDS, _MOST_ROUNDS = 9, 200
_ENOUGH_SECONDS = 0.5
"""A quick program is repeated until it has had this long, as its single calls vary the most."""
_LEAST_NOISE = 0.02
"""Two loads of one program differ by about this share, by where their buffers come to lie."""


class Duration(NamedTuple):
    seconds: float
    """This is the median of the repeats."""
    noise: float
    """This is half of the range in which the middle half of the repeats lie."""

    @classmethod
    def of(cls, repeats: Sequence[float]) -> Duration:
        low, median, high = statistics.quantiles(repeats, n=4)
        return cls(median, max((high - low) / 2, _LEAST_NOISE * median))

    def differs_from(self, other: Duration) -> bool:
        return abs(self.seconds - other.seconds) > self.noise + other.noise


def time_side_by_side(
    programs: Sequence[Built], calls: Sequence[Sample], seconds: float
) -> Outcome[list[Duration]]:
    """Returns the CPU time that each program takes for all of the calls, on one core, in a worker.

    The programs take turns, so that a machine which gets busier slows them all alike.
    """
    return confined(functools.partial(_time_in_turns, programs, calls), seconds)


def _time_in_turns(programs: Sequence[Built], calls: Sequence[Sample]) -> Iterator[list[Duration]]:
    _use_one_core()
    repeats = [replace(call, fresh=False) for call in calls] * (_WARM_UP_ROUNDS + _MOST_ROUNDS)
    runs = [HostRunner().run(program, repeats) for program in programs]
    times: list[list[float]] = [[] for _ in programs]
    for number in range(1 - _WARM_UP_ROUNDS, _MOST_ROUNDS + 1):
        for run, own in zip(runs, times, strict=True):
            began = time.process_time()
            for _ in calls:
                next(run)
            if number > 0:
                own.append(time.process_time() - began)
        if number >= _FEWEST_ROUNDS and max(map(sum, times)) >= _ENOUGH_SECONDS:
            break
    yield list(map(Duration.of, times))


def _use_one_core() -> None:
    """Threads that wait for work spin, which would count as CPU time."""
    from executorch.extension.pybindings import portable_lib

    portable_lib._unsafe_reset_threadpool(1)


def measure_time(
    pte: SupportsBytes | bytes,
    inputs: Sequence[Any],
    method: str = "forward",
    data: Mapping[str, SupportsBytes | bytes] | None = None,
    seconds: float = 30.0,
) -> Profile:
    """Measures the CPU time of one call, on one core, in a worker. `data` has the `.ptd` files by name.

    The profile's `total_ms` is the whole inference, and `outside_ms` what runs outside the delegates. Where it has
    a `problem` it has no operators, and a `total_ms` only if the program did run.
    """
    profile = Profile(ONE_CORE, method=method, label="host", runs=_RUNS)
    call = Sample(list(inputs), method=method)
    outcome = confined(functools.partial(_traced_calls, pte, data or {}, call), seconds)
    if not outcome.results:
        profile.problem, profile.timed_out = f"its run in the worker {outcome}", outcome.ending == "timed out"
        return profile
    cpu_ns, runs = outcome.results[0]
    if not runs:
        profile.total_ms, profile.problem = cpu_ns / 1e6, NO_TRACER
        return profile
    fill(profile, [undisturbed(runs, cpu_ns)], ns_per_tick=1.0)
    return profile


def _traced_calls(
    pte: SupportsBytes | bytes, data: Mapping[str, SupportsBytes | bytes], call: Sample
) -> Iterator[tuple[int, list[list[Event]]]]:
    """Yields the CPU time of the quickest call, and the events of all."""
    _use_one_core()
    built = Built(bytes(pte), {name: bytes(content) for name, content in data.items()})
    with tempfile.TemporaryDirectory() as folder:
        etdump = Path(folder, "etdump")
        clock = [time.process_time_ns() for _ in HostRunner(etdump).run(built, [call] * _RUNS)]
        runs = read_runs(etdump.read_bytes(), _RUNS)[0] if etdump.exists() else []
    yield min(later - earlier for earlier, later in pairwise(clock)), runs


def undisturbed(runs: Sequence[Sequence[Event]], cpu_ns: int) -> list[Event]:
    """Returns one run's events as an idle machine would have timed them. The runtime measures by the wall clock.

    Each event has its shortest length. Where the instructions still add up to more than the CPU time of a call,
    the rest was spent waiting for the core, and is taken from those that were too long to escape that.
    """
    shortest: dict[Event, int] = {}
    between = []
    for run in runs:
        for event, length in total_lengths(run).items():
            shortest[event] = min(length, shortest.get(event, length))
        whole = sum(it.length for it in run if it.name == "Method::execute")
        between.append(max(0, whole - sum(it.length for it in run if _is_an_instruction(it))))
    instructions = {it.instruction: length for it, length in shortest.items() if _is_an_instruction(it)}
    long = {number: length for number, length in instructions.items() if length > _TIME_SLICE_NS}
    waiting = sum(instructions.values()) + min(between) - cpu_ns
    scale = max(0.0, 1 - waiting / sum(long.values())) if long and waiting > 0 else 1.0
    events = [
        event._replace(length=round(length * scale) if event.instruction in long else length)
        for event, length in shortest.items()
        if event.name != "Method::execute"
    ]
    total = sum(event.length for event in events if _is_an_instruction(event)) + min(between)
    return [*events, Event("Method::execute", 0, False, total)]


def _is_an_instruction(event: Event) -> bool:
    return not event.from_delegate and event.name in ("OPERATOR_CALL", "DELEGATE_CALL")
