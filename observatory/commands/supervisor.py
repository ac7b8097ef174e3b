"""Go on in a child, while the process that the user started waits to learn how it ends.

Nothing inside a process can record the signal that kills it. Signals that are sent to the waiting process are passed
on, and it then ends just as the child did.
"""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable
from typing import NoReturn

from observatory.recording.environment import process_mark
from observatory.schema.words import signal_name

Ended = Callable[[list[int | str | None], str], None]
"""Gets the child as a session's header names it, and the signal that killed it or an empty string."""


def continue_in_child(ended: Ended) -> None:
    """Returns only in the child."""
    job_control = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT}
    awaited = signal.valid_signals() - job_control - {signal.SIGKILL}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    on_child = signal.signal(signal.SIGCHLD, lambda *_: None)  # Where it is ignored, no status is kept.
    if not (child := os.fork()):
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    process = [child, process_mark(child)]
    # Whoever is at the other end of these must notice when the script closes them.
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    code = _wait(child, awaited)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        ended(process, signal_name(-code) if code < 0 else "")
    finally:
        _end_with(code)


def _wait(child: int, awaited: set[signal.Signals]) -> int:
    bystander = _Bystander(child)
    try:
        while not (reaped := os.waitpid(child, os.WNOHANG))[0]:
            number = signal.sigwait(awaited)
            if number != signal.SIGCHLD and not bystander.also_got(number):
                os.kill(child, number)
    finally:
        bystander.dismiss()
    for number in signal.sigpending() & awaited:  # Those that came with the child's end were meant for it.
        signal.sigwait([number])
    return os.waitstatus_to_exitcode(reaped[1])


class _Bystander:
    """This is an idle member of the process group. What it gets too, such as Ctrl-C, the child has already had.

    It also kills the child when the waiting process is killed, which is the one signal that cannot be passed on.
    """

    def __init__(self, child: int) -> None:
        (questions, self._ask), (self._answers, answer) = os.pipe(), os.pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                os.close(self._ask)
                while asked := os.read(questions, 1):
                    got = asked[0] in signal.sigpending() and signal.sigwait([asked[0]])
                    os.write(answer, b"y" if got else b"n")
            finally:
                with contextlib.suppress(OSError):
                    os.kill(child, signal.SIGKILL)
                os._exit(0)
        os.close(answer)

    def also_got(self, number: int) -> bool:
        os.write(self._ask, bytes([number]))
        return os.read(self._answers, 1) == b"y"

    def dismiss(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)


def _end_with(code: int) -> NoReturn:
    import resource

    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # It would replace the child's.
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        signal.raise_signal(-code)
    os._exit(code)
