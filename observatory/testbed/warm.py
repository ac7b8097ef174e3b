"""This is the simulated device's warm process. It pays for torch's import once and forks for each run.

It reads the names of runs from its standard input, and ends when that closes.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import re
import resource
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import NoReturn

from observatory.testbed import qnn
from observatory.testbed.phone.state import RUNNER, Phone
from observatory.testbed.runner import ABORTED, RunEnded, SimulatedRun, log_line

# A run exits with this where the host is never to be told that it ended, as in a hang.
_NEVER_ENDS = 255
_QNN_LINE = re.compile(r"\[(\w)\w+\] (\[Qnn ExecuTorch\]): (.*)")
# The Python bindings drop the level and time of the runtime's lines. Release builds log errors only.
_BINDINGS_LINE = re.compile(r"\[(\w+\.(?:cpp|h):\d+)\] (.*)")


def serve(phone: Phone) -> None:
    qnn()
    with contextlib.suppress(ImportError, OSError):  # The real runner links these kernels too.
        importlib.import_module("executorch.kernels.quantized")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for name in sys.stdin:
        if os.fork() == 0:
            try:
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _supervise(phone, phone.runs / name.strip())
            finally:
                os._exit(0)
    os.killpg(os.getpid(), signal.SIGKILL)  # The owner is gone: take the runs in progress along.


def _supervise(phone: Phone, run: Path) -> None:
    """Play Android's part: start the runner, route its log, and report how it ended."""
    fault = phone.fault.read_text()
    phone.fault.write_text("")
    started = time.perf_counter()
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.dup2(writing, 1)
        os.dup2(writing, 2)
        _run(phone, run, fault)
    os.close(writing)
    with open(reading, "rb") as lines, (run / "log").open("ab", buffering=0) as log:
        for line in lines:
            text = line.decode(errors="replace")
            if found := _QNN_LINE.match(text):
                phone.log(found[1], found[2], found[3])
            elif found := _BINDINGS_LINE.match(text):
                line = (log_line("E", time.perf_counter() - started, found[1], found[2]) + "\n").encode()
            log.write(line)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == _NEVER_ENDS:
            if fault == "lost-link":
                phone.offline.touch()
            return
        if status < 0 or status == ABORTED:
            died = signal.Signals(-status if status < 0 else signal.SIGABRT)
            phone.log("F", "libc", f"Fatal signal {died.value} ({died.name}) in pid {child} ({RUNNER[:15]})")
            log.write(f"{signal.strsignal(died)}\n".encode())
            status = 128 + died
    (run / "ending").write_text(str(status))
    (run / "ending").rename(run / "status")


def _run(phone: Phone, run: Path, fault: str) -> NoReturn:
    status = 1
    try:
        request = json.loads((run / "request").read_text())
        SimulatedRun(phone, request["cwd"], request["args"], fault).main()
        status = 0
    except RunEnded as ended:
        # From here, while the program is still alive: a run that aborts or hangs does not tidy up.
        sys.stderr.flush()
        os._exit(_NEVER_ENDS if ended.status is None else ended.status)
    except OSError as error:
        print(f"{RUNNER}: {error}".replace(str(phone.files), ""), file=sys.stderr)
    except Exception:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


if __name__ == "__main__":
    serve(Phone(sys.argv[1]))
