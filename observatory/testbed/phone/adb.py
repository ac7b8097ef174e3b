"""Stand in for `adb`. It opens no socket: the device is a folder."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import time
from pathlib import Path

from . import android
from .process import LinkLost, Process, Unsupported, options
from .shell import Shell
from .state import RUNNER, Phone


def main() -> int:
    """The arguments are the device's folder, the program to play, and that program's arguments."""
    root, program, *args = sys.argv[1:]
    process = Process(Phone(root), "/", b"", sys.stdout.buffer, sys.stderr.buffer)
    try:
        if program == "adb":
            return adb(process, args)
        # Behind a real adbd, only Android's own tools and the runner need standing in for.
        process.cwd, process.watches_link = os.getcwd(), False
        return (android.runner if program == RUNNER else android.COMMANDS[program])(process, args)
    except Unsupported as what:
        return process.fail(f"{program}: the simulated device does not support {what}")
    except LinkLost:
        return 0  # As the real client does.
    except (KeyboardInterrupt, BrokenPipeError):
        return 130


def adb(process: Process, args: list[str]) -> int:
    phone = process.phone
    serial = phone.properties["ro.serialno"]
    wanted = os.environ.get("ANDROID_SERIAL") or serial
    while args and args[0].startswith("-") and args[0] != "--version":
        if args[0] in ("-d", "-e"):
            args = args[1:]
        elif args[0] == "-s" and args[1:]:
            wanted, args = args[1], args[2:]
        else:
            raise Unsupported(f"the option {args[0]}")
    command, *rest = args or ["help"]
    state = "offline" if phone.offline.exists() else "device"
    answers = {
        "devices": f"List of devices attached\n{serial}\t{state}\n",
        "version": "Android Debug Bridge stand-in for observatory's simulated device",
    }
    if answer := answers.get(command.removeprefix("--")):
        process.say(answer)
        return 0
    if command in ("start-server", "kill-server"):
        return 0
    if command == "reconnect":
        phone.offline.unlink(missing_ok=True)
        return 0
    if wanted != serial:
        return process.fail(f"error: device '{wanted}' not found")
    if command in ("wait-for-device", "logcat") and state == "offline":
        process.fail("- waiting for device -")
        while phone.offline.exists():
            time.sleep(0.1)
    elif state == "offline":
        return process.fail("error: device offline")
    return _online(process, command, rest)


def _online(process: Process, command: str, args: list[str]) -> int:
    shell = Shell(process.phone)
    if command in ("get-state", "get-serialno"):
        process.say("device" if command == "get-state" else process.phone.properties["ro.serialno"])
    elif command == "shell":
        switches = set()
        while args and args[0] in ("-n", "-T", "-t", "-x"):
            switches.add(args.pop(0))
        if not args:
            raise Unsupported("an interactive shell")
        status = shell.run(" ".join(args), process.stdout, process.stderr)
        return 0 if "-x" in switches else status
    elif command == "exec-out":
        shell.run(" ".join(args[:1] + [shlex.quote(arg) for arg in args[1:]]), process.stdout, process.stdout)
    elif command == "logcat":
        return shell.run(shlex.join(["logcat", *args]), process.stdout, process.stderr)
    elif command in ("push", "pull"):
        return _transfer(process, command, options([arg for arg in args if arg != "--sync"], "apzZ")[1])
    elif command != "wait-for-device":
        raise Unsupported(f"`adb {command}`")
    return 0


def _transfer(process: Process, command: str, names: list[str]) -> int:
    pushing = command == "push"
    if not pushing and len(names) == 1:
        names.append(".")
    if len(names) < 2:
        return process.fail(f"adb: {command} requires an argument")
    *sources, destination = names
    for name in sources:
        try:
            source = Path(name) if pushing else process.path(name)
            if not source.exists():
                what = "cannot stat" if pushing else "failed to stat remote object"
                return process.fail(f"adb: error: {what} '{name}': No such file or directory")
            target = process.path(destination, write=True) if pushing else Path(destination)
            if target.is_dir() or destination.endswith("/") or len(sources) > 1:
                target /= "" if name.endswith("/.") or source.name == ".." else source.name
            if pushing:
                target.parent.mkdir(parents=True, exist_ok=True)
            files = _copy(source, target)
        except OSError as error:
            return process.fail(f"adb: error: failed to copy '{name}' to '{destination}': {error.strerror}")
        process.say(f"{name}: {files} file{'' if files == 1 else 's'} {command}ed, 0 skipped.")
    return 0


def _copy(source: Path, target: Path) -> int:
    """Links are followed, so the device never holds one that leads out of its folder."""
    if not source.is_dir():
        shutil.copyfile(source, target)
        target.chmod(source.stat().st_mode & 0o777 | 0o600)
        return 1
    entries = [entry for entry in source.iterdir() if entry != target]
    target.mkdir(parents=True, exist_ok=True)
    return sum(_copy(entry, target / entry.name) for entry in entries)
