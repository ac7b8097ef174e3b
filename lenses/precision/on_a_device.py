"""Time programs on the user's device, with the benchmark lens, for a target that is about that device."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from observatory.lens import ObservatoryError
from observatory.lens_internals import FailedOutside, begin_session, outside
from observatory.pipeline.running import Built, Duration

_TURNS = 2
"""The programs take turns, since a phone slows down as it gets warm."""
_STARTS, _INFERENCES = 3, 10
"""Each turn has so many. A runner that prints only its mean still gives six figures, which is enough for a spread."""


class NotTimed(Exception):
    """The text says why a program has no time."""


@dataclass(frozen=True)
class DeviceTimer:
    """Its fields are the arguments of `session.benchmark`."""

    device: Any
    runner: Any
    files: Sequence[Any]

    def side_by_side(self, programs: Sequence[Built], methods: Sequence[str]) -> tuple[list[Duration], str]:
        """Returns how long one call of each method takes together, for each program, and the name of the device."""
        contents = [(bytes(it.pte), {name: bytes(data) for name, data in it.data.items()}) for it in programs]
        try:
            return outside(functools.partial(self._in_turns, contents, methods))
        except FailedOutside as error:
            raise NotTimed(error.failure.cause.message.rstrip(".")) from None
        except ObservatoryError as error:
            # Without confinement there is no other process for it to come from.
            raise NotTimed(str(error).rstrip(".")) from None

    def _in_turns(
        self, programs: Sequence[tuple[bytes, dict[str, bytes]]], methods: Sequence[str]
    ) -> tuple[list[Duration], str]:
        times: list[dict[str, list[float]]] = [{method: [] for method in methods} for _ in programs]
        with (
            tempfile.TemporaryDirectory() as folder,
            begin_session("timing", Path(folder, "timing.obs"), None, ("adb", "benchmark")) as session,
        ):
            for (pte, data), own in [*zip(programs, times, strict=True)] * _TURNS:
                files = {Path(folder, "model.pte"): pte}
                files |= {Path(folder, f"{Path(name).stem}.ptd"): it for name, it in data.items()}
                for file, content in files.items():
                    file.write_bytes(content)
                for method in methods:
                    result = self._benchmark(session, list(files), method)
                    own[method] += (ms / 1e3 for ms in result.times_ms)
        totals = (map(sum, zip(*own.values(), strict=False)) for own in times)
        device = f"the {result.label} device" if result.label else result.device
        return [Duration.of(list(it)) for it in totals], device

    def _benchmark(self, session: Any, files: Sequence[Path], method: str) -> Any:
        result = session.benchmark(
            self.device,
            files[0],
            runner=self.runner,
            method=method,
            files=[*self.files, *files[1:]],
            runs=_STARTS,
            iterations=_INFERENCES,
        )
        if not all(run.ok and run.times_ms for run in result.runs):
            alarms = (it.title for it in session.findings if it.severity != "note")
            raise ObservatoryError(next(alarms, "The runner printed no time"))
        return result
