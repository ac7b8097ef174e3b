"""Follow Python child processes. Each records a session of its own, and its findings are also its parent's."""

from __future__ import annotations

import functools
import os
import sys
import traceback
from collections.abc import Iterable

from observatory.formats.shell import POSITION_OF_CWD, POSITION_OF_SHELL, split, words_of
from observatory.lens import Call, Finding, Hook, Lens, Metric, Record, Score, Session, View, counted, hook
from observatory.lens_internals import POSITION_OF_ENV, Launches, process_mark, process_of, secrets_of
from observatory.schema.children import CHILD, MISSED, Child
from observatory.schema.words import tally

from . import reading
from .commands import python_commands

_POOL_MODULES = ("concurrent.futures.process", "joblib.externals.loky.process_executor")
_POSITION_OF_CLOSE_FDS = 3
"""This is a position among the arguments of `Popen._execute_child`."""


class ChildrenLens(Lens):
    name = "children"
    order = 120  # A child searches for its own cures and smaller modules, so this flushes after those.
    provides = (CHILD, MISSED)

    def start(self) -> None:
        self._launches = Launches(self.session)
        self._states: dict[str, tuple[int, str]] = {}
        self._unfinished: dict[int, tuple[str, str | None]] = {}
        """By process id, this has a Python child's name, and the mark that tells it from a later process with that id.
        """
        self._has_own_fork_server = False
        self._accounted_for: set[int] = set()
        """These are the ids of the workers that this session saw start, or has said that it missed."""
        if self._launches.is_a_child:
            self._watch_for_the_end()

    @hook("subprocess:Popen._execute_child")
    def popen(self, call: Call) -> Hook:
        if call.stand_in or not self._launches.are_the_users():
            return  # The adb lens starts the calls that it relays.
        names = self._note_obstacles(call.args[0], call.args[POSITION_OF_SHELL], call.args[POSITION_OF_CWD])
        arguments = list(call.args)
        given = arguments[POSITION_OF_ENV]
        # Without close_fds, subprocess may use posix_spawn, and hand it `os.environ`.
        if given is not None or not arguments[_POSITION_OF_CLOSE_FDS]:
            arguments[POSITION_OF_ENV] = self._launches.environment(os.environ if given is None else given)
            call.stand_in = functools.partial(call.function, *arguments)
            yield
        else:
            with self._launches.inherited():
                yield
        if names:
            self._unfinished[call.instance.pid] = names[0], process_mark(call.instance.pid)

    @hook("os:system")
    def system(self, call: Call) -> Hook:
        if self._launches.are_the_users():
            self._note_obstacles(call.argument(0, "command"), shell=True)
            with self._launches.inherited():
                yield

    @hook("os:posix_spawn", "os:posix_spawnp", optional=True)
    def posix_spawn(self, call: Call) -> Hook:
        is_from_subprocess = any(it.f_code.co_name == "_posix_spawn" for it, _ in traceback.walk_stack(None))
        if len(call.args) == 3 and not is_from_subprocess and self._launches.are_the_users():
            path, arguments, given = call.args
            self._note_obstacles(arguments, shell=False)
            environment = self._launches.environment(os.environ if given is None else given)
            call.stand_in = functools.partial(call.function, path, arguments, environment, **call.kwargs)
            yield

    @hook("pexpect.pty_spawn:spawn._spawnpty", optional=True)
    def pexpect(self, call: Call) -> Hook:
        """A notebook's `!` forks here, and the fork hands the ticket on."""
        self._note_obstacles(call.args[0], shell=False)
        yield

    @hook("multiprocessing.util:spawnv_passfds", optional=True)
    @hook("multiprocessing.popen_spawn_win32:Popen.__init__", optional=True)
    def spawn(self, call: Call) -> Hook:
        if self._launches.are_the_users():
            self._has_own_fork_server |= "multiprocessing.forkserver" in str(call.args)
            with self._launches.inherited():
                yield

    @hook("multiprocessing.process:BaseProcess.start")
    def process(self, call: Call) -> Hook:
        yield
        process = call.instance
        self._accounted_for.add(process.pid)
        if type(process._popen).__module__.endswith("forkserver") and not self._has_own_fork_server:
            self._miss(process.name, "its fork server was started before this session")
        elif not process.daemon:
            self._unfinished[process.pid] = process.name, process_mark(process.pid)

    @hook("multiprocessing.pool:Pool._check_running", optional=True)
    @hook("concurrent.futures.process:ProcessPoolExecutor.submit")
    def task(self, call: Call) -> Hook:
        """A pool is given a task. The workers of a pool of threads have no process id."""
        pool = call.instance
        workers = pool._pool if hasattr(pool, "_pool") else (pool._processes or {}).values()
        older = {it.pid for it in list(workers) if getattr(it, "pid", None)} - self._accounted_for
        if older and self._launches.are_the_users():
            self._accounted_for |= older
            self._note_missed(
                f"The tasks of a `{type(pool).__name__}` were not recorded: it was started before this session."
            )
        yield

    def _note_obstacles(self, arguments: object, shell: bool, folder: object = None) -> list[str]:
        """Returns the names of the Python programs that can be followed."""
        followed, words = [], words_of(arguments)
        for simple in split("".join(words[:1])) if shell else [words]:
            if "adb" not in map(os.path.basename, simple):  # The adb lens reads those.
                secrets_of(self.session).command(simple)  # An exception may quote the command.
        for command in python_commands(["sh", "-c", *words] if shell else words, folder):
            name = self._launches.name_of(command.words)
            if command.obstacle:
                self._miss(name, command.obstacle)
            else:
                followed.append(name)
        return followed

    def _miss(self, name: str, why: str) -> None:
        self._note_missed(f"The child process `{name}` was not recorded: {why}.")

    def _note_missed(self, sentence: str) -> None:
        self.record(None, "a child process was missed", {"why": sentence}, kind=MISSED)

    def _watch_for_the_end(self) -> None:
        """A child of multiprocessing runs no exit handlers, and a pool's worker is killed between tasks."""
        self.watch(os, "_exit", self._exiting)
        for module in filter(None, map(sys.modules.get, _POOL_MODULES)):
            self.watch(module, "_sendback_result", self._task_ended)
        if "multiprocessing.pool" in sys.modules:
            self.watch(sys.modules["multiprocessing.reduction"].ForkingPickler, "dumps", self._pickling)

    def _exiting(self, call: Call) -> Hook:
        self._launches.end_process(call.argument(0, "status"))
        yield

    def _task_ended(self, call: Call) -> Hook:
        self._launches.end_task()
        yield

    def _pickling(self, call: Call) -> Hook:
        """`Pool` has no function that ends a task. Its worker's loop puts the result on a queue, which pickles it."""
        worker = sys.modules["multiprocessing.pool"].worker.__code__
        frames = (frame for frame, _ in traceback.walk_stack(None))
        if any(it.f_code.co_name == "put" and it.f_back and it.f_back.f_code is worker for it in frames):
            self._launches.end_task()
        yield

    def flush(self) -> None:
        for sentence in dict.fromkeys(self._launches.take_missed()):
            self._note_missed(sentence)
        states = {child: (child.count(), child.status) for child in self._launches.children()}
        changed = [child for child, state in states.items() if self._states.get(child.name) != state]
        for child in changed:
            count, status = self._states[child.name] = states[child]
            step = self.step(None, child.name, Child(list(states).index(child), len(changed)), kind=CHILD)
            step.summary = f"child process, {status}, {counted(count, 'record')}, {tally(child.findings)}"
            if seconds := child.info["seconds"]:
                step.took(seconds)
            step.finish()

    def stop(self) -> None:
        self.flush()  # A session that was interrupted has not been flushed.
        recorded = set(map(process_of, self.session.children))
        for pid, (name, mark) in self._unfinished.items():
            if pid not in recorded and mark and process_mark(pid) == mark:
                self._miss(name, "it was still running when the session ended")

    def findings(self, session: Session) -> Iterable[Finding]:
        return reading.findings(session)

    def unchecked(self, session: Session) -> Iterable[str]:
        return reading.unchecked(session)

    def record_views(self, session: Session, record: Record) -> Iterable[View]:
        return reading.child_views(session, record) if record.kind == CHILD else ()

    def scores(self, session: Session) -> Iterable[Score]:
        return reading.scores(session)

    def metrics(self, session: Session) -> Iterable[Metric]:
        return reading.metrics(session)
