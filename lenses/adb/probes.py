"""Ask observatory's own questions to a device. They only read, and each has a time-out."""

from __future__ import annotations

import re
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from observatory.schema.device import Heat, Identity, LogExcerpt

_MARK = "@observatory@"
_PROPERTIES = {
    "serial": "ro.serialno",
    "maker": "ro.product.manufacturer",
    "model": "ro.product.model",
    "soc": "ro.soc.model",
    "android": "ro.build.version.release",
    "simulated": "ro.observatory.simulated",
}
_HEAT = {"thermal": "dumpsys thermalservice", "battery": "dumpsys battery"}
_SENSORS = {0: "CPU", 1: "GPU", 2: "battery", 3: "skin", 9: "NPU"}
_TEMPERATURE = re.compile(r"mValue=(-?[\d.]+), mType=(-?\d+)")
_LOGCAT_STAMP = re.compile(r"\s*(\d+\.\d+) ")
_KERNEL_STAMP = re.compile(r"(?:<\d+>)?\[\s*(\d+\.\d+)\]")
_KERNEL_LINES = 2000
"""The kernel's log cannot be asked for by time, so enough of its end is read to cover a run."""


@dataclass(frozen=True)
class ProbeOutput:
    text: str
    ok: bool

    @property
    def value(self) -> str | None:
        return self.text if self.ok and self.text else None

    @property
    def why_unavailable(self) -> str:
        return self.text.partition("\n")[0][:200] or "the device gave no answer"


@dataclass(frozen=True)
class ProbeReply:
    answers: dict[str, ProbeOutput]
    silence: str
    """This says why the device did not answer, or empty if it did."""
    timed_out: bool


@dataclass
class DeviceState:
    """Describes a device just before or just after a run."""

    silence: str
    """This says why the device did not answer, or empty if it did."""
    clock: float | None
    boot: str | None
    heat: Heat
    files: dict[str, str] | None
    """This has the size and time of each result file."""
    kernel: ProbeOutput
    logcat: ProbeOutput
    timed_out: bool = False


class Prober:
    """Reaches a device by the same adb, options and environment as the user's command."""

    def __init__(
        self, client: tuple[str, ...], env: Mapping[str, str] | None, cwd: str, seconds: float
    ) -> None:
        self._client, self._env, self._cwd, self._seconds = client, env, cwd, seconds

    def ask(self, **questions: str) -> ProbeReply:
        """Runs several commands in one call of adb."""
        # Always `adb shell`: `adb logcat` waits for ever for a device that is offline.
        script = "; ".join(f"{command} 2>&1; echo {_MARK}$?" for command in questions.values())
        timed_out = False
        try:
            result = subprocess.run(
                [*self._client, "shell", script],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=self._env,
                cwd=self._cwd,
                timeout=self._seconds,
                check=False,
            )
            output = result.stdout
            silence = result.stderr.decode(errors="replace").strip() or "the link dropped"
        except subprocess.TimeoutExpired as late:
            output, silence, timed_out = late.stdout or b"", f"no answer within {self._seconds:g} s", True
        except OSError as error:
            output, silence = b"", str(error)
        parts = re.split(rf"{_MARK}(\d+)", output.decode(errors="backslashreplace").replace("\r\n", "\n"))
        given = [
            ProbeOutput(text.strip(), code == "0")
            for text, code in zip(parts[::2], parts[1::2], strict=False)
        ]
        answers = dict.fromkeys(questions, ProbeOutput(silence, False)) | dict(
            zip(questions, given, strict=False)
        )
        return ProbeReply(answers, "" if given else silence, timed_out)

    def identity(self) -> Identity | None:
        reply = self.ask(**{name: f"getprop {key}" for name, key in _PROPERTIES.items()}, **_HEAT)
        answers = reply.answers
        said = {name: answers[name].value or "" for name in _PROPERTIES}
        simulated = said.pop("simulated") == "1"
        heat = heat_in(answers["thermal"].text, answers["battery"].text)
        return None if reply.silence else Identity(heat=heat, simulated=simulated, **said)

    def sha256(self, path: str) -> str | None:
        answer = self.ask(digest=f"sha256sum {shlex.quote(path)}").answers["digest"]
        found = re.match("[0-9a-f]{64}", answer.text)
        return found[0] if found else None

    def files(self, patterns: list[str]) -> dict[str, str] | None:
        return _files_in(self.ask(files=_listing(patterns)).answers["files"])

    def state(self, patterns: list[str], *, logs: bool, since: float | None = None) -> DeviceState:
        """Reads the device's state. With `since`, it is the end of a run that began then on the device's clock."""
        questions = {
            "boot": "cat /proc/sys/kernel/random/boot_id",
            "files": _listing(patterns),
            **_HEAT,
        }
        if logs:
            questions["kernel"] = f"dmesg 2>&1 | tail -n {1 if since is None else _KERNEL_LINES}"
        clock = {"clock": "date +%s.%N"}
        if logs and since is not None:
            # The decimal point matters: logcat takes digits alone as a number of lines.
            clock["logcat"] = f"logcat -d -v threadtime -v epoch -v usec -T {since:.6f}"
        # The clock is read as near to the run as can be.
        reply = self.ask(**(questions | clock if since is None else clock | questions))
        answers = reply.answers
        unasked = ProbeOutput(
            "the device's clock could not be read" if logs else "switched off by adb.logs", False
        )
        return DeviceState(
            reply.silence,
            _seconds_in(answers["clock"].text),
            answers["boot"].value,
            heat_in(answers["thermal"].text, answers["battery"].text),
            _files_in(answers["files"]),
            answers.get("kernel", unasked),
            answers.get("logcat", unasked),
            reply.timed_out,
        )


def _listing(patterns: list[str]) -> str:
    quoted = (shlex.quote(each[:-1]) + "*" if each.endswith("*") else shlex.quote(each) for each in patterns)
    # The root is always there, which tells an empty listing from a `stat` that does not work.
    return f"stat -c '%s %y|%n' / {' '.join(quoted)}"


def _files_in(answer: ProbeOutput) -> dict[str, str] | None:
    files = {name: stamp for stamp, name in re.findall(r"^(\d+ [^|\n]+)\|(/.*)$", answer.text, re.MULTILINE)}
    return files if files.pop("/", None) else None


def _seconds_in(text: str) -> float | None:
    found = re.match(r"\d{5,}(\.\d+)?", text)  # An old `date` prints %N as it stands.
    return float(found[0]) if found else None


def heat_in(thermal: str, battery: str) -> Heat:
    status = re.search(r"Thermal Status: (\d)", thermal)
    heat = Heat(int(status[1]) if status else None)
    # The cached block, which comes first, may be hours old.
    current = re.search(r"Current temperatures from HAL:\n((?:\s*Temperature\{.*\n?)*)", thermal)
    readings = [
        (_SENSORS.get(int(kind)), float(value))
        for value, kind in _TEMPERATURE.findall(current[1] if current else "")
    ]
    readings += [
        ("battery", int(tenths) / 10)
        for tenths in re.findall(r"^\s*temperature: (-?\d+)", battery, re.MULTILINE)
    ]
    for sensor, degrees in readings:
        if sensor and -30 < degrees < 150:  # Absent sensors read nonsense.
            heat.degrees[sensor] = max(degrees, heat.degrees.get(sensor, degrees))
    return heat


def logcat_between(before: DeviceState, after: DeviceState) -> LogExcerpt:
    if not after.logcat.ok or before.clock is None:
        return LogExcerpt(unavailable=after.silence or after.logcat.why_unavailable)
    # A clock that gives whole seconds may be most of one behind.
    end = float("inf") if after.clock is None else after.clock + after.clock.is_integer()
    stamped = ((_LOGCAT_STAMP.match(line), line) for line in after.logcat.text.splitlines())
    lines = [line.strip() for stamp, line in stamped if stamp and before.clock <= float(stamp[1]) <= end]
    return LogExcerpt("\n".join(lines))


def dmesg_between(before: DeviceState, after: DeviceState) -> LogExcerpt:
    """The kernel counts from boot, so the window opens after the last line that was there before."""
    last = _KERNEL_STAMP.match(before.kernel.text)
    stamped = [(_KERNEL_STAMP.match(line), line) for line in after.kernel.text.splitlines()]
    if last is None or not any(stamp for stamp, _ in stamped):
        return LogExcerpt(unavailable=after.silence or after.kernel.why_unavailable)
    start = float(last[1]) if before.boot == after.boot else -1
    return LogExcerpt("\n".join(line for stamp, line in stamped if stamp and float(stamp[1]) > start))
