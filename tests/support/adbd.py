"""Debian's real adbd and the real adb client, confined.

adbd gives a shell to anyone, and listens on every TCP address and on vsock. So it starts only with
all four of these, and `Unconfined` is raised where one cannot be had:

1. new network and PID namespaces, loopback only, that hold the client, the adb server and adbd;
2. a seccomp filter under which `socket(AF_VSOCK)` fails;
3. bubblewrap: a read-only system, with a scratch folder as /data;
4. an adb server with its own port and home, which looks for no USB, mDNS or emulator device.
"""

import contextlib
import errno
import os
import platform
import shlex
import shutil
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

SERIAL = "127.0.0.1:5555"
UNPACKED = Path(os.environ.get("OBSERVATORY_ADBD") or Path(__file__).resolve().parents[2] / ".venv/adbd")
TOOLS = ("adb", "bwrap", "env", "ip", "nsenter", "setpriv", "unshare")
SEARCH = "/usr/bin:/bin:/usr/sbin:/sbin"


class Unconfined(RuntimeError):
    """adbd was not started. The message says what is missing."""


def vsock_filter():
    """A classic BPF program for x86-64. Other ABIs number their calls otherwise, so they get nothing."""
    load, jump_if_equal, jump_if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    x86_64, x32_calls, socket_call = 0xC000003E, 0x40000000, 41
    allow, refuse = 0x7FFF0000, 0x00050000 | errno.EAFNOSUPPORT
    program = [
        (load, 0, 0, 4),  # the ABI
        (jump_if_equal, 0, 6, x86_64),
        (load, 0, 0, 0),  # the call
        (jump_if_at_least, 4, 0, x32_calls),
        (jump_if_equal, 0, 2, socket_call),
        (load, 0, 0, 16),  # its first argument
        (jump_if_equal, 1, 0, socket.AF_VSOCK),
        (answer, 0, 0, allow),
        (answer, 0, 0, refuse),
    ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def namespaces():
    return [os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "pid")]


def breach(outer_namespaces):
    """What is wrong with this process's confinement, or None."""
    if set(namespaces()) & set(outer_namespaces):
        return "it shares a network or PID namespace with the tests"
    # Some kernels put idle tunnel devices in every namespace, so it is the routes that count.
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if any(not route.startswith("lo") for route in routes):
        return "it has a route beyond loopback"
    if "Seccomp:\t2" not in Path("/proc/self/status").read_text():
        return "it has no seccomp filter"
    try:
        socket.socket(socket.AF_VSOCK).close()
        return "it can open a vsock"
    except OSError as error:
        if error.errno != errno.EAFNOSUPPORT:
            return f"something other than the filter refuses vsock: {error}"
    for folder in ("/", "/usr", "/etc"):
        if not os.statvfs(folder).f_flag & os.ST_RDONLY:
            return f"{folder} is writable"
    return None


class ConfinedAdbd:
    """`scratch` is all that adbd can change. `data`, inside it, is its /data. `tools` leads its PATH."""

    def __init__(self, scratch, data, tools, readable=()):
        self.scratch, self.data, self.tools, self.readable = scratch, data, tools, readable
        self.client = scratch / "client/adb"
        self.cleanup = contextlib.ExitStack()
        check_machine()
        try:
            self._make_namespaces()
            self._check(self._start_in_sandbox("/bin/true"), "the sandbox")
            self._write_client()
            self.adb("start-server")
            self.daemon = self._start_in_sandbox(str(UNPACKED.resolve() / "usr/sbin/adbd"))
            self.cleanup.callback(self.daemon.wait)
            self.cleanup.callback(self.daemon.kill)
            self.connect()
        except BaseException:
            self.close()
            raise

    def close(self):
        self.client.unlink(missing_ok=True)
        self.cleanup.close()

    def adb(self, *args, check=True):
        return subprocess.run([self.client, *args], capture_output=True, text=True, timeout=60, check=check)

    def connect(self):
        for _ in range(200):
            if self.daemon.poll() is not None:
                raise RuntimeError(f"adbd stopped: {(self.scratch / 'adbd.log').read_text()}")
            self.adb("connect", SERIAL, check=False)
            if self.adb("-s", SERIAL, "get-state", check=False).stdout.strip() == "device":
                return
            time.sleep(0.1)
        raise RuntimeError("adbd does not answer")

    def disconnect(self):
        self.adb("disconnect", SERIAL, check=False)

    def _check(self, process, what):
        if process.wait(timeout=60):
            raise Unconfined(f"{what} cannot be had: {(self.scratch / 'adbd.log').read_text().strip()}")

    def _make_namespaces(self):
        """Their first process waits on a pipe. When that closes it ends, and all the others with it."""
        user = ["--user", "--map-root-user"] if os.geteuid() else []
        fresh = [tool("unshare"), *user, "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
        holder = subprocess.Popen(
            [*fresh, "/bin/sh", "-c", "ip link set lo up && echo ready && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={"PATH": SEARCH},
            start_new_session=True,
        )
        self.cleanup.enter_context(holder)
        if (said := holder.stdout.readline().strip()) != "ready":
            raise Unconfined(f"new namespaces cannot be had: {said}")

        def handle(kind):
            # Held open, so that it can never come to mean another process's namespace.
            file = self.cleanup.enter_context(open(f"/proc/{holder.pid}/ns/{kind}", "rb"))  # noqa: SIM115
            return f"/proc/{os.getpid()}/fd/{file.fileno()}"

        self.enter = [tool("nsenter"), f"--net={handle('net')}", f"--pid={handle('pid_for_children')}"]
        if user:
            self.enter += [f"--user={handle('user')}", "--preserve-credentials"]
        self.mounts = f"--mount={handle('mnt')}"

    def _write_client(self):
        home = self.client.parent / "home"
        home.mkdir(parents=True)
        settings = [f"HOME={home}", f"TMPDIR={home}", "ANDROID_ADB_SERVER_PORT=15037"]
        settings += ["ADB_MDNS=0", "ADB_EMU=0", "ADB_USB=0"]
        # nsenter forks, and a caller who kills it means to kill the client.
        argv = [*self.enter, tool("setpriv"), "--pdeathsig", "KILL", tool("env"), "-i", *settings]
        self.client.write_text(f'#!/bin/sh\nexec {shlex.join([*argv, tool("adb")])} "$@"\n')
        self.client.chmod(0o755)

    def _start_in_sandbox(self, program):
        """The last step before `program` is this file's `breach`, which sees what `program` will see."""
        python, unpacked = os.path.realpath(sys.executable), UNPACKED.resolve()
        me = Path(__file__).resolve()
        libraries = unpacked / "usr/lib/x86_64-linux-gnu"
        sandbox = [tool("bwrap"), "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--unshare-ipc"]
        sandbox += ["--dev", "/dev", "--proc", "/proc", "--remount-ro", "/proc"]
        system = ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64", os.path.realpath(sys.base_prefix)]
        for path in map(str, [*system, unpacked, me, *self.readable]):
            sandbox += ["--ro-bind-try", path, path]
        sandbox += ["--bind", self.scratch, self.scratch, "--bind", self.data, "/data", "--remount-ro", "/"]
        environment = {
            "PATH": f"{self.tools}:{SEARCH}",
            "ADBD_PORT": SERIAL.partition(":")[2],
            "LD_LIBRARY_PATH": f"{libraries}/android:{libraries}",
        }
        (self.scratch / "filter").write_bytes(vsock_filter())
        with (self.scratch / "filter").open("rb") as rules, (self.scratch / "adbd.log").open("wb") as log:
            sandbox += ["--seccomp", str(rules.fileno()), "--chdir", "/"]
            return subprocess.Popen(
                [*self.enter, self.mounts, *sandbox, python, "-I", "-S", me, *namespaces(), program],
                pass_fds=[rules.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )


def tool(name):
    """From the system's folders, since PATH may lead to a stand-in."""
    return shutil.which(name, path=SEARCH)


def check_machine():
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise Unconfined("adbd's confinement is written for Linux x86_64")
    if missing := [name for name in TOOLS if not tool(name)]:
        raise Unconfined(f"adbd's confinement needs {', '.join(missing)}")
    if not (UNPACKED / "usr/sbin/adbd").exists():
        raise Unconfined("adbd is not unpacked; run .ci/fetch-adbd")


if __name__ == "__main__":
    *outer, target = sys.argv[1:]
    if problem := breach(outer):
        sys.exit(f"not starting {target}: {problem}")
    os.execv(target, [target])
