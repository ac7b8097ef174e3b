"""Follow one run of a model on a device, from just before its command starts until just after it ends."""

from __future__ import annotations

from observatory.formats.logs.reading import read
from observatory.formats.logs.runs import lines_of_run
from observatory.formats.logs.timings import timings_in
from observatory.lens import Session, Step
from observatory.lens_internals import program_with
from observatory.schema.device import DeviceInference
from observatory.schema.programs import Program

from .commands import Launch
from .excerpts import known_dmesg, known_logcat
from .mirror import DeviceMirror, FinishedRun
from .probes import DeviceState, Prober, dmesg_between, logcat_between
from .pte import PushedProgram, Signature

_LINK_LOST = 255
"""adb has had this exit code for a lost link since 2024. Older clients return 0."""
# As Linux numbers them, whatever the host is.
_SIGNALS = {
    1: "HUP",
    2: "INT",
    4: "ILL",
    5: "TRAP",
    6: "ABRT",
    7: "BUS",
    8: "FPE",
    9: "KILL",
    11: "SEGV",
    15: "TERM",
}


class RunInProgress:
    def __init__(
        self, step: Step, launch: Launch, mirror: DeviceMirror, prober: Prober, session: Session, logs: bool
    ) -> None:
        self._step, self._launch, self._mirror, self._prober = step, launch, mirror, prober
        self._session, self._logs = session, logs
        self._data: DeviceInference = step.data
        self._samples, self._shapes = mirror.samples(launch), mirror.shapes(launch)
        step.live.launch = mirror.launched(launch)
        self._stateful = False
        self._signature = self._describe()
        self._before = prober.state(launch.results, logs=logs)
        self._data.before = self._before.heat

    def _describe(self) -> Signature | None:
        data, launch = self._data, self._launch
        data.runner, data.model = launch.runner, launch.model or ""
        data.expects_outputs = bool(launch.outputs or launch.path("output_file"))
        data.has_inputs = bool(self._samples)
        if data.model and data.model not in self._mirror.programs:
            # It was there before the session. Hashing it is slow, so once must do.
            self._mirror.programs[data.model] = PushedProgram(self._prober.sha256(data.model) or "")
        pte = self._mirror.programs.get(data.model, PushedProgram(""))
        data.digest, data.compiled_for, data.context = pte.digest, pte.socs, pte.context
        methods = pte.methods
        if record := program_with(self._session, pte.digest):
            data.program, self._step.sources = record.id, [record.id]
            made = record.read(Program).methods
            methods = [Signature(name, method.inputs, method.outputs) for name, method in made.items()]
            self._stateful = any(method.buffers for method in made.values())
        index = launch.flags.get("method_index", "0")
        chosen = (
            it
            for at, it in enumerate(methods)
            if launch.flags.get("method_name", index) in (it.name, str(at))
        )
        if signature := next(chosen, None):
            data.method, data.inputs, data.outputs = signature.name, signature.inputs, signature.outputs
        return signature

    def end(self, code: int | None, has_complained: bool) -> None:
        """`code` is None, or negative, where adb itself was stopped. `has_complained` is about its last line."""
        data, step, launch, before = self._data, self._step, self._launch, self._before
        if code is not None and code - 128 in _SIGNALS:
            data.signal = f"SIG{_SIGNALS[code - 128]} (exit code {code})"
        log = self._session.record(step.id).log
        timings = timings_in(log)
        data.latency_ms, data.figures = timings.latency_ms, timings.metrics
        step.save()  # The device may take its time.
        after = self._prober.state(launch.results, logs=self._logs, since=before.clock)
        data.after = after.heat
        data.logcat = known_logcat(logcat_between(before, after), launch.runner)
        data.dmesg = known_dmesg(dmesg_between(before, after), launch.runner)
        lines = lines_of_run(log, f"{data.logcat.text}\n{data.dmesg.text}", launch.runner)
        if not launch.is_located:
            before.files = after.files = None
        reading = read(lines, code)
        if not timings.metrics:  # A runner built with the Android preset logs to logcat alone.
            timings = timings_in("\n".join(line.raw for line in lines))
            data.latency_ms, data.figures = timings.latency_ms, timings.metrics
        repeats = (
            launch.flags.get("iteration", launch.flags.get("num_executions", "1")),
            launch.flags.get("warm_up", "0"),
        )
        comparable = not self._stateful or repeats == ("1", "0")
        run = FinishedRun(
            step.id,
            launch,
            False,
            before.files,
            after.files,
            data.program,
            self._signature,
            self._samples,
            self._shapes,
            comparable,
        )
        if before.files is not None and after.files is not None:
            data.outputs_written = sum(run.wrote(path) for path in after.files if path != launch.etdump)
        elif "Input list not provided" in log:
            data.outputs_written = 0
        if code is not None and code >= 0 and not before.silence and not reading.finished:
            data.link_lost = self._sign_of_a_lost_link(code, log, reading.failed or has_complained, after)
        # `exec-out`, `su` and a pipe hide the runner's exit code.
        failed = bool(data.link_lost) or (code == 0 and reading.certainly_failed)
        if failed:
            step.fail()
        run.ok = code == 0 and not failed and not (data.expects_outputs and data.outputs_written == 0)
        self._mirror.note_run(run)

    def _sign_of_a_lost_link(self, code: int, log: str, gave_a_reason: bool, after: DeviceState) -> str:
        if after.silence and not after.timed_out:
            return f"Straight afterwards adb said: {after.silence.splitlines()[0]}"
        if after.boot and self._before.boot and after.boot != self._before.boot:
            return "The device has restarted since the run began"
        if gave_a_reason:
            return ""
        if code == _LINK_LOST:  # The device may be back already.
            return "The runner reported no error, and adb ended as it does when the link drops"
        _, started, since = log.rpartition("Start inference")
        if code == 0 and started and "inference took" not in since and not self._data.outputs_written:
            return "The runner's log stops in the middle of an inference"
        return ""
