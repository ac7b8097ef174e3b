"""Simulate Android's own tools, and the device end of the runner."""

from __future__ import annotations

import json
import os
import time

from .process import Command, LinkLost, Process, Unsupported, options
from .state import RUNNER

_KILLED = 137
"""A shell reports this status for a process that SIGKILL ended."""


def getprop(process: Process, args: list[str]) -> int:
    properties = process.phone.properties
    if args:
        process.say(properties.get(args[0], "".join(args[1:2])))
    else:
        process.say("\n".join(f"[{name}]: [{value}]" for name, value in sorted(properties.items())))
    return 0


def logcat(process: Process, args: list[str]) -> int:
    found, tags = options(args, "cds", "btTv")
    if "c" in found:
        process.phone.logcat.write_text("")
        return 0
    if not found.keys() & {"d", "t"}:
        raise Unsupported("following the log; add -d")
    entries = [json.loads(line) for line in process.phone.logcat.read_text().splitlines()]
    if "s" in found:
        entries = [entry for entry in entries if entry[3] in {tag.partition(":")[0] for tag in tags}]
    for since in found.get("t", []) + found.get("T", []):
        # As on Android, digits alone are a number of lines and not a time.
        entries = entries[-int(since) :] if since.isdigit() else [e for e in entries if e[0] >= float(since)]
    formats = ",".join(found.get("v", []))
    digits = 6 if "usec" in formats else 3
    process.say("--------- beginning of main")
    for when, pid, level, tag, text in entries:
        whole = f"{int(when):>19}" if "epoch" in formats else time.strftime("%m-%d %T", time.gmtime(when))
        fraction = int(when % 1 * 10**digits)
        process.say(f"{whole}.{fraction:0{digits}} {pid:5} {pid:5} {level} {tag:8}: {text}")
    return 0


def dmesg(process: Process, args: list[str]) -> int:
    return process.fail("dmesg: klogctl: Permission denied")


def dumpsys(process: Process, args: list[str]) -> int:
    hot = process.phone.hot.exists()
    if args == ["battery"]:
        process.say(f"Current Battery Service state:\n  level: 80\n  temperature: {440 if hot else 290}")
    elif args == ["thermalservice"]:
        status = 3 if hot else 0
        sensors = [("CPU0", 0, 38.5, 88.0), ("nsp0", 9, 36.0, 93.5), ("skin", 3, 30.5, 47.0)]
        process.say(f"IsStatusOverride: false\nThermal Status: {status}\nCached temperatures:")
        process.say("\tTemperature{mValue=25.0, mType=0, mName=CPU0, mStatus=0}")
        process.say("HAL Ready: true\nCurrent temperatures from HAL:")
        for name, kind, cool, warm in sensors:
            value = warm if hot else cool
            process.say(f"\tTemperature{{mValue={value}, mType={kind}, mName={name}, mStatus={status}}}")
        process.say("Current cooling devices from HAL:")
    else:
        return process.fail(f"Can't find service: {' '.join(args)}", 0)
    return 0


def runner(process: Process, args: list[str]) -> int:
    """Hand the run to the warm process, and pass on its log until it leaves an exit status."""
    phone = process.phone
    run = phone.runs / os.urandom(8).hex()
    run.mkdir()
    (run / "request").write_text(json.dumps({"cwd": process.cwd, "args": args}))
    (run / "log").touch()
    message = f"{run.name}\n".encode()
    with (run / "log").open("rb") as log:
        while True:
            # Look before reading, so that the last lines are not missed.
            ended, offline = (run / "status").exists(), phone.offline.exists()
            process.stderr.write(log.read())
            process.stderr.flush()
            if ended:
                return int((run / "status").read_text())
            if offline and process.watches_link:
                raise LinkLost
            if not run.exists():
                return _KILLED
            try:
                # Opening fails once nobody reads, so this also tells that the warm process is alive.
                pipe = os.open(phone.requests, os.O_WRONLY | os.O_NONBLOCK)
            except OSError:
                why = phone.root.joinpath("runner.log").read_text(errors="replace") if run.exists() else ""
                return process.fail(f"{why}{RUNNER}: the simulated device's runner has stopped", _KILLED)
            os.write(pipe, message)
            os.close(pipe)
            message = b""
            time.sleep(0.02)


COMMANDS: dict[str, Command] = {tool.__name__: tool for tool in (dmesg, dumpsys, getprop, logcat)}
