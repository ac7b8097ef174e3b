"""Record inferences on a device, and every other adb command."""

from __future__ import annotations

import functools
import inspect
import os
import posixpath
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from observatory.formats.shell import POSITION_OF_CWD, POSITION_OF_SHELL, words_of
from observatory.lens import (
    Call,
    Finding,
    Hook,
    Lens,
    Metric,
    Record,
    Score,
    Session,
    Step,
    View,
    counted,
    hook,
)
from observatory.lens_internals import latency_metrics, latency_scores, secrets_of
from observatory.pipeline import simple_adb
from observatory.schema.children import MISSED
from observatory.schema.device import COMMAND, DEVICE, TRANSFER, Command, DeviceInference
from observatory.schema.inference import INFERENCE
from observatory.schema.programs import PROGRAM
from observatory.schema.words import cut_short

from . import findings, views
from .calls import AdbCall
from .commands import AdbCommand, Launch, absolute, adb_commands, launch_in, runs_a_model, simple_commands
from .launches import RunInProgress
from .mirror import DeviceMirror
from .output import OutputFilter
from .probes import Prober

_NEED_A_DEVICE = ("push", "pull", "shell", "exec-out")
_ATTEMPTS_TO_IDENTIFY = 3
"""A device that does not answer costs a time-out each time that it is asked."""
_RUNS_IN_METRICS = 500
"""The latest so many runs give a steady median, and reading a longer loop would be slow."""


class AdbLens(Lens):
    """Records each run on a device with its output, logs and timings, whichever script started it."""

    name = "adb"
    provides = (INFERENCE,)
    needs = (PROGRAM,)
    order = -10

    @dataclass
    class Config:
        logs: bool = True
        """With this, each run's logcat and dmesg lines are read."""
        timeout: float = 10.0
        """Each of observatory's own adb calls may take this many seconds."""
        max_input_mb: int = 256
        """This many megabytes of pushed inputs are kept in memory, to be paired with pulled outputs."""

    def __init__(self) -> None:
        self._calls: dict[Any, AdbCall] = {}
        self._mirrors: dict[tuple[str, ...], DeviceMirror] = {}
        self._group: Step | None = None
        self._latest: Step | None = None

    def flush(self) -> None:
        # Not poll(): with asyncio, reaping the child is someone else's business.
        for process in [it for it in list(self._calls) if it.returncode is not None]:
            self._end(process)

    def stop(self) -> None:
        for call in self._calls.values():
            call.relay.wait()
            call.step.summary = "nothing waited for its end"
            call.step.finish()
        self._calls.clear()
        self._mirrors.clear()

    def on_record(self, step: Step) -> None:
        if step.parent is None and step.kind != DEVICE:
            self._group = None

    @hook(simple_adb.method("execute"))
    def execute(self, call: Call) -> Hook:
        if not simple_adb.uses_adb(call.instance):
            return
        step = self._inference(call.instance.device_id)
        with step:
            step.live["adb"] = call.instance
            yield

    @hook(*map(simple_adb.method, ("push", "pull", "pull_etdump", "pull_debug_output")))
    @hook(simple_adb.method("pull_heap_output"), optional=True)
    def transfer(self, call: Call) -> Hook:
        name = call.function.__name__
        is_skipped = name == "push" and getattr(call.instance, "skip_push", False)
        if is_skipped or not simple_adb.uses_adb(call.instance):
            return
        with self.step("device", f"adb.{name}", kind=TRANSFER):
            yield

    @hook(simple_adb.COMMAND_RUNNER)
    def direct(self, call: Call) -> Hook:
        self._latest = None
        try:
            yield
        except Exception as error:
            if self._latest and self._latest.status == "failed":
                self._latest.fail(error)
                self._latest.save()
            raise

    @hook("subprocess:Popen._execute_child")
    def spawn(self, call: Call) -> Hook:
        """Every way of starting a process with `subprocess` comes through here, once."""
        words, shell = words_of(call.args[0]), call.args[POSITION_OF_SHELL]
        argv = ["sh", "-c", *words[:1]] if shell else words
        if not (commands := adb_commands(argv)):
            self._note_missed_run(argv, call.args[POSITION_OF_CWD])
            return
        given = inspect.signature(call.function).bind(*call.args, **call.kwargs)
        for command in simple_commands(argv):  # Only its words show a key or a prompt with no telling name.
            secrets_of(self.session).command(command)
        watched = self._watch(commands, words[0] if shell else shlex.join(words), given.arguments)
        # Following a log has no end, and on a terminal adb draws progress or is interactive.
        on_terminal = os.isatty(1 if given.arguments["c2pwrite"] == -1 else given.arguments["c2pwrite"])
        if os.name == "posix" and (
            watched.running or (commands[0].verb in _NEED_A_DEVICE and not on_terminal)
        ):
            call.stand_in = functools.partial(watched.relay.start_child, call, given)
        try:
            yield
        except BaseException as error:
            watched.running = None
            watched.end(None, error)
            raise
        self._calls[call.instance] = watched

    @hook("os:system")
    def system(self, call: Call) -> Hook:
        self._note_missed_run(["sh", "-c", *words_of(call.argument(0, "command"))])
        yield

    @hook("pexpect.pty_spawn:spawn._spawnpty", optional=True)
    def pexpect(self, call: Call) -> Hook:
        """A notebook's `!` starts its shell here."""
        self._note_missed_run(words_of(call.args[0]))
        yield

    def _note_missed_run(self, argv: list[str], folder: Any = None) -> None:
        """The children lens lists such a record as unchecked."""
        if runs_a_model(argv, folder):
            why = (
                "A run on a device was not recorded: start adb itself with `subprocess`, and not with "
                "`os.system`, `!`, a script or a Makefile."
            )
            self.record("device", "a run was missed", {"why": why}, kind=MISSED)

    @hook("subprocess:Popen.wait", "subprocess:Popen.poll", "subprocess:Popen.communicate")
    def wait(self, call: Call) -> Hook:
        if call.instance not in self._calls:
            return
        try:
            yield
        except KeyboardInterrupt as interrupt:
            self._end(call.instance, interrupt)
            raise
        if call.instance.returncode is not None:
            self._end(call.instance)

    def _watch(self, commands: list[AdbCommand], text: str, popen: dict[str, Any]) -> AdbCall:
        launches = ((command, launch_in(command.script)) for command in commands)
        command, launch = next((pair for pair in launches if pair[1]), (commands[0], None))
        cwd = Path(os.fsdecode(popen["cwd"] or ".")).absolute()
        env = dict(os.environ if popen["env"] is None else popen["env"])
        prober = Prober(command.client, env, str(cwd), self.config.timeout)
        # The same words reach another device once PATH leads to another adb.
        key = (*command.client, *(str(env.get(name)) for name in ("PATH", "ANDROID_SERIAL")))
        mirror = self._mirrors.setdefault(key, DeviceMirror(self.config.max_input_mb * 2**20))
        executing = self.inside(INFERENCE)
        adb = executing.live.get("adb") if executing else None
        if executing and adb and command.script != f"mkdir -p {adb.output_folder}":
            del executing.live["adb"]  # Any further command is a callback's.
            usual = f"{absolute(adb.output_folder)}/*", absolute(adb.etdump_path)
            step, launch = executing, replace(launch or Launch(), usual_results=usual)
        elif launch:
            step = self._inference(command.client[-1] if len(command.client) > 1 else "device")
        else:
            step = self._command(command, text)
        self._latest = step
        watched = AdbCall(step, commands, cwd, mirror, prober)
        watched.owns_step = step is not executing
        if launch:
            step.data.command = secrets_of(self.session).text(text)
            self._identify(mirror, prober)
            if identity := mirror.identity:
                step.data.target, step.data.soc = identity.model or step.data.target, identity.soc
                step.summary = step.data.label = "simulated" if identity.simulated else ""
            watched.running = RunInProgress(step, launch, mirror, prober, self.session, self.config.logs)
            watched.output = OutputFilter(launch.generates_text)
        watched.routine = adb is not None and launch is None
        if not watched.routine:
            step.begin()
        return watched

    def _inference(self, target: str) -> Step:
        return self.step("device", self.numbered("adb.execute"), DeviceInference(target), kind=INFERENCE)

    def _command(self, command: AdbCommand, text: str) -> Step:
        moved = command.operands[:1] if command.verb in ("push", "pull") else []
        subject = (
            posixpath.basename(moved[0].rstrip("/")) if moved else command.script or " ".join(command.args)
        )
        # They are masked now, as a secret that has been cut short is no longer known.
        name, text = map(secrets_of(self.session).text, (f"adb {command.verb} {subject}".strip(), text))
        step = self.step("device", cut_short(name, 60), Command(text, command.verb), kind=COMMAND)
        if step.parent is None:
            # A script's pushes come one by one. Those in a row share a parent, so they do not bury its runs.
            if self._group is None or self._group.region != step.region:
                self._group = self.record("device", "adb commands", kind=TRANSFER)
            step.parent = self._group
        return step

    def _identify(self, mirror: DeviceMirror, prober: Prober) -> None:
        if mirror.identity or mirror.asked >= _ATTEMPTS_TO_IDENTIFY:
            return
        mirror.asked += 1
        if identity := prober.identity():
            mirror.identity = identity
            step = self.step("device", identity.model or "device", identity, kind=DEVICE)
            while step.parent and step.parent.lens == self.name:
                step.parent = step.parent.parent
            step.summary = ", ".join(filter(None, (identity.soc, "simulated" if identity.simulated else "")))
            step.finish()

    def _end(self, process: Any, error: BaseException | None = None) -> None:
        if (call := self._calls.pop(process, None)) is None:
            return
        call.end(None if error else process.returncode, error)
        if process.returncode == 0 and getattr(call.step.data, "verb", "") in _NEED_A_DEVICE:
            self._identify(call.mirror, call.prober)
        if (group := call.step.parent) and group.kind == TRANSFER:
            group.data["commands"] = count = group.data.get("commands", 0) + 1
            simulated = call.mirror.identity and call.mirror.identity.simulated
            group.summary = counted(count, "command") + (", simulated" if simulated else "")
            group.save()

    def findings(self, session: Session) -> Iterator[Finding]:
        return findings.findings(session, self.name)

    def unchecked(self, session: Session) -> Iterator[str]:
        return findings.unchecked(session, self.name)

    def views(self, session: Session) -> Iterator[View]:
        return views.page(session, self.name)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.lens == self.name and record.kind != MISSED:
            yield from views.of_record(record)

    def scores(self, session: Session) -> Iterator[Score]:
        return latency_scores(session.find(INFERENCE, lens=self.name, last=_RUNS_IN_METRICS), "device")

    def metrics(self, session: Session) -> Iterator[Metric]:
        return latency_metrics(session.find(INFERENCE, lens=self.name, last=_RUNS_IN_METRICS), "device")
