"""Simulate the file and text commands that deployment scripts use."""

from __future__ import annotations

import hashlib
import re
import shutil
import time
from collections.abc import Callable

from .process import Command, Process, Unsupported, options
from .state import WRITABLE, on_device


def _each(process: Process, command: str, names: list[str], act: Callable[[str], object]) -> int:
    """A file that fails does not stop the rest."""
    code = 0
    for name in names:
        try:
            act(name)
        except OSError as error:
            code = process.fail(f"{command}: {name}: {error.strerror or 'cannot be used'}")
    return code


def _lines(process: Process, names: list[str]) -> list[bytes]:
    data = b"".join(process.path(name).read_bytes() for name in names) if names else process.stdin
    return data.splitlines(keepends=True)


def echo(process: Process, args: list[str]) -> int:
    bare = args[:1] == ["-n"]
    process.stdout.write(" ".join(args[bare:]).encode(errors="surrogateescape") + (b"" if bare else b"\n"))
    return 0


def cat(process: Process, args: list[str]) -> int:
    if not args:
        process.stdout.write(process.stdin)
    return _each(process, "cat", args, lambda name: process.stdout.write(process.path(name).read_bytes()))


def head(process: Process, args: list[str]) -> int:
    found, names = options(args, "", "n")
    process.stdout.writelines(_lines(process, names)[: int(found.get("n", ["10"])[-1])])
    return 0


def tail(process: Process, args: list[str]) -> int:
    found, names = options(args, "", "n")
    lines = _lines(process, names)
    process.stdout.writelines(lines[max(0, len(lines) - int(found.get("n", ["10"])[-1])) :])
    return 0


def grep(process: Process, args: list[str]) -> int:
    found, operands = options(args, "EFiv")
    if not operands:
        return process.fail("grep: no pattern", 2)
    text = re.escape(operands[0]) if "F" in found else operands[0]
    pattern = re.compile(text.encode(), re.IGNORECASE if "i" in found else 0)
    kept = [line for line in _lines(process, operands[1:]) if bool(pattern.search(line)) != ("v" in found)]
    process.stdout.writelines(kept)
    return 0 if kept else 1


def ls(process: Process, args: list[str]) -> int:
    found, names = options(args, "1al")

    def show(name: str) -> None:
        path = process.path(name)
        path.stat()
        for entry in sorted(path.iterdir()) if path.is_dir() else [path]:
            size = f"{entry.stat().st_size:>10} " if "l" in found else ""
            process.say(size + (entry.name if path.is_dir() else name))

    return _each(process, "ls", names or ["."], show)


def stat(process: Process, args: list[str]) -> int:
    found, names = options(args, "", "c")

    def show(name: str) -> None:
        facts = process.path(name).stat()
        seconds, nanoseconds = divmod(facts.st_mtime_ns + round(process.phone.skew * 10**9), 10**9)
        written = time.strftime(f"%Y-%m-%d %H:%M:%S.{nanoseconds:09} +0000", time.gmtime(seconds))
        fields = {"n": name, "s": str(facts.st_size), "Y": str(seconds), "y": written}
        process.say(re.sub("%(.)", lambda m: fields.get(m[1], "?"), found.get("c", ["%n %s %y"])[-1]))

    return _each(process, "stat", names, show)


def sha256sum(process: Process, args: list[str]) -> int:
    def show(name: str) -> None:
        process.say(f"{hashlib.sha256(process.path(name).read_bytes()).hexdigest()}  {name}")

    return _each(process, "sha256sum", args, show)


def mkdir(process: Process, args: list[str]) -> int:
    found, names = options(args, "p")
    lenient = "p" in found
    return _each(
        process,
        "mkdir",
        names,
        lambda name: process.path(name, write=True).mkdir(parents=lenient, exist_ok=lenient),
    )


def rm(process: Process, args: list[str]) -> int:
    found, names = options(args, "rRf")

    def remove(name: str) -> None:
        path = process.path(name, write=True)
        if path.is_dir() and found.keys() & {"r", "R"}:
            shutil.rmtree(path)
            if on_device(name, process.cwd) in WRITABLE:  # Android lets these be emptied, not removed.
                path.mkdir()
        else:
            path.unlink(missing_ok="f" in found)

    return _each(process, "rm", names, remove)


def touch(process: Process, args: list[str]) -> int:
    return _each(process, "touch", args, lambda name: process.path(name, write=True).touch())


def _copier(command: str) -> Command:
    def copy(process: Process, args: list[str]) -> int:
        _, names = options(args, "rRfa")
        if len(names) < 2:
            return process.fail(f"{command}: needs 2 arguments")

        def one(name: str) -> None:
            source, target = process.path(name, write=command == "mv"), process.path(names[-1], write=True)
            if target.is_dir():
                target /= source.name
            if command == "mv":
                source.rename(target)
            elif source.is_dir():
                shutil.copytree(source, target, dirs_exist_ok=True)
            else:
                shutil.copy(source, target)

        return _each(process, command, names[:-1], one)

    return copy


def chmod(process: Process, args: list[str]) -> int:
    """Only the right to execute matters here."""
    if len(args) < 2:
        return process.fail("chmod: needs 2 arguments")
    mode, *names = (arg for arg in args if arg != "-R")
    runs = int(mode, 8) & 0o100 if mode.isdigit() else "x" in mode and "-" not in mode

    def change(name: str) -> None:
        path = process.path(name, write=True)
        path.chmod(0o700 if runs or path.is_dir() else 0o600)

    return _each(process, "chmod", names, change)


def test(process: Process, args: list[str]) -> int:
    args = [arg for arg in args if arg != "]"]
    if len(args) != 2 or args[0] not in ("-e", "-f", "-d"):
        raise Unsupported("tests other than -e, -f and -d")
    path = process.path(args[1])
    return int(not {"-e": path.exists, "-f": path.is_file, "-d": path.is_dir}[args[0]]())


def date(process: Process, args: list[str]) -> int:
    now = process.phone.now()
    fraction = f"{int(now % 1 * 10**9):09}"
    form = next((arg[1:] for arg in args if arg.startswith("+")), "%a %b %d %H:%M:%S UTC %Y")
    form = re.sub(r"%(\d?)N", lambda m: fraction[: int(m[1] or 9)], form.replace("%s", str(int(now))))
    process.say(time.strftime(form, time.gmtime(now)))
    return 0


def sleep(process: Process, args: list[str]) -> int:
    process.stdout.flush()
    time.sleep(sum(map(float, args)))
    return 0


def pwd(process: Process, args: list[str]) -> int:
    process.say(process.cwd)
    return 0


COMMANDS: dict[str, Command] = {
    **{f.__name__: f for f in (cat, chmod, date, echo, grep, head, ls, mkdir, pwd, rm)},
    **{f.__name__: f for f in (sha256sum, sleep, stat, tail, test, touch)},
    "[": test,
    "cp": _copier("cp"),
    "mv": _copier("mv"),
    "true": lambda process, args: 0,
    "false": lambda process, args: 1,
}
