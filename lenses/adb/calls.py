"""Follow one adb process of the user's, from start to finish."""

from __future__ import annotations

from pathlib import Path

from observatory.formats.logs.privacy import SHELLS_ERROR
from observatory.lens import Step, size
from observatory.schema.device import Command

from .commands import AdbCommand
from .launches import RunInProgress
from .mirror import DeviceMirror
from .output import OutputFilter
from .probes import Prober
from .pulls import Pull
from .relay import Relay

_OUTPUT_KEPT = 2**14
"""A command's complaints come at the end of its output, and the rest may be of any size."""


def _complaints_in(output: str) -> str:
    """Keeps what adb, the shell or a tool said was wrong. The rest may be the user's data."""
    return "".join(f"{line}\n" for line in output.splitlines() if SHELLS_ERROR.match(line))


class AdbCall:
    def __init__(
        self, step: Step, commands: list[AdbCommand], cwd: Path, mirror: DeviceMirror, prober: Prober
    ) -> None:
        self.step, self.mirror, self.prober = step, mirror, prober
        self.running: RunInProgress | None = None
        self.output = OutputFilter(generates_text=False)
        """This is used only for a run."""
        self.owns_step = True
        """This is False where the step is that of `SimpleADB.execute`, which ends it."""
        self.routine = False
        """This marks the `mkdir` before each of `SimpleADB`'s runs, which is recorded only if it fails."""
        self.relay = Relay(self._heard)
        self._output = ""
        self._pulls = [Pull(command, cwd) for command in commands if command.verb == "pull"]
        self._pushed: int | None = None
        for command in commands:
            if command.verb == "push":
                self._pushed = (self._pushed or 0) + mirror.note_push(command, cwd)
            elif command.script:
                mirror.note_script(command.script)

    def _heard(self, text: str) -> None:
        if self.running is None:
            self._output = (self._output + text)[-_OUTPUT_KEPT:]
        elif kept := self.output.logged(text):
            self.step.log(kept)

    def end(self, code: int | None, error: BaseException | None = None) -> None:
        step = self.step
        self.relay.wait()
        step.stop_clock()
        step.data.exit_code = code if code is not None and code >= 0 else None
        try:
            if self.running:
                step.log(self.output.rest())
                step.live.text = self.output.text.strip()
                step.data.lines_not_stored = self.output.lines_not_stored
                self.running.end(code, self.output.ends_in_a_complaint)
            elif code != 0 and (complaints := _complaints_in(self._output)):
                step.log(complaints)
            if code == 0:
                self._read_transfers()
        finally:
            if code is not None and code < 0:  # The caller killed it, as on a time-out.
                step.status = "interrupted"
            elif code:
                step.fail()
            if self.owns_step and not (self.routine and code == 0):
                step.finish(error)

    def _read_transfers(self) -> None:
        step = self.step
        data = step.data if isinstance(step.data, Command) else Command("", "")
        data.bytes = self._pushed
        # Other lenses hear of a pull once it is over as a whole, so that their records do not end up inside it.
        whole = (
            step.parent
            if step.parent and step.parent.lens == step.lens and step.parent.status == "running"
            else step
        )
        for pull in self._pulls:
            for name, items in pull.read(self.mirror, self.prober, data).items():
                if items:
                    whole.live.setdefault(name, []).extend(items)
        if data is step.data and data.bytes is not None:
            step.summary = size(data.bytes)
