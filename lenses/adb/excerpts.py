"""Decide what is stored of the device's logs during a run. They have every app's lines, and most are private."""

from __future__ import annotations

import re

from observatory.formats.logs import known
from observatory.formats.logs.runs import KERNELS_NAME, known_lines, processes_in
from observatory.schema.device import LogExcerpt

_OF_AN_ACCELERATOR = re.compile(
    r"(?:<\d+>)?(?:\[[^\]]*\] ?)+\S*(?:fastrpc|adsprpc|cdsp|kgsl|mali|remoteproc|subsys-restart|qcom_q6v5|apusys)",
    re.IGNORECASE,
)


def known_logcat(whole: LogExcerpt, runner: str) -> LogExcerpt:
    """Keeps the known lines of the runner, and of any other process that may be it."""
    lines = known_lines(whole.text)
    processes = (it for it in processes_in(lines) if it.is_named(runner) or it.runs_executorch)
    own = {id(line) for process in processes for line in process.lines}
    return _with_only(whole, [line.raw for line in lines if id(line) in own])


def known_dmesg(whole: LogExcerpt, runner: str) -> LogExcerpt:
    """Keeps the lines of the accelerators' drivers, and the one that says that the runner was killed."""
    name = f"({runner[:KERNELS_NAME]})"
    lines = whole.text.splitlines()
    return _with_only(
        whole, [it for it in lines if _OF_AN_ACCELERATOR.match(it) or (name in it and known.span_in(it))]
    )


def _with_only(whole: LogExcerpt, kept: list[str]) -> LogExcerpt:
    return LogExcerpt("\n".join(kept), whole.unavailable, len(whole.text.splitlines()) - len(kept))
