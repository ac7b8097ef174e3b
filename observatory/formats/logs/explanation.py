"""Put a run's failure in words."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from observatory.analysis.log_levels import Line
from observatory.formats import linking
from observatory.formats.dtypes import dtype_of
from observatory.formats.error_codes import EXECUTORCH_ERRORS
from observatory.formats.logs.qnn_codes import WATCHDOG, meaning_of
from observatory.formats.logs.reading import Cause, Reading
from observatory.schema.words import cut_short, listed, size

_LONGEST_QUOTE = 400
"""A finding quotes a log's line, and the whole line is in the record."""
_LONGEST_IN_A_TITLE = 160
"""A title has to be read at a glance."""
_FRAMES_SHOWN = 4
"""The top few frames name the kernel and its caller. The rest is the same for every crash."""
_PREAMBLE = re.compile(
    r"In function \S+, assert failed( \(.*?\))?: (?=.)|Check failed \(.*?\): (?=.)|what\(\): +"
    r"|.*Exception raised from \S+ at \S+ "
)
_LOGGING = "A release build logs nothing: build the runtime with `EXECUTORCH_ENABLE_LOGGING=ON`, and read logcat too."


class Explanation(NamedTuple):
    words: str
    """This says what happened, in words that follow a colon."""
    detail: str
    fix: str = ""
    stage: str = "device"
    qnn_code: int | None = None
    """This is set where the code is all that is known of the cause."""
    line: str = ""
    """This is the line of the log that holds the cause, where one does, without the logger's prefix."""


def explain(reading: Reading, ending: str = "") -> Explanation:
    """`ending` is the signal or exit code, where it is known from outside the log."""
    why = _from_the_lines(reading, reading.signal or ending)
    if not reading.unowned:
        return why
    doubt = (
        f"This form of log has no process ids, so {_quoted(reading.unowned[0].text)} may or may not be this "
        "run's. `adb logcat -d -v threadtime` keeps them."
    )
    return why._replace(detail=f"{why.detail} {doubt}".strip())


def _from_the_lines(reading: Reading, ending: str) -> Explanation:
    codes, first = reading.qnn_codes, next(iter(reading.errors), None)
    watchdog = next((code for code in codes if code in WATCHDOG), None)
    if reading.causes:
        return _from_a_cause(reading, ending)
    if first is None:
        return _from_the_ending(reading, ending)
    # Only the first error's code stands for the cause. Later ones follow from it, whatever they say.
    if code := watchdog or next((code for code, line in codes.items() if line is first), None):
        meaning = meaning_of(code)
        words, detail = f"QNN error {code}: {meaning.words}", _detail(reading, codes[code], ending, code)
        return Explanation(words, detail, meaning.fix, qnn_code=code, line=codes[code].text)
    detail = _detail(reading, first, ending)
    status = next(
        (EXECUTORCH_ERRORS.get(code) for code, line in reading.statuses.items() if line is first), None
    )
    if status:
        return Explanation(status.words, detail, status.fix if status.has_a_cure else "", line=first.text)
    words = _quoted(_PREAMBLE.sub("", first.text, count=1), _LONGEST_IN_A_TITLE)
    return Explanation(words, detail, line=first.text)


def _from_a_cause(reading: Reading, ending: str) -> Explanation:
    line, known, _ = cause = reading.causes[0]
    figures = _in_words(cause)
    detail = _detail(reading, line, ending)
    if "kernel" in figures:
        kernels = dict.fromkeys(it.figures["kernel"] for it in reading.causes if "kernel" in it.figures)
        figures["link"] = " ".join(dict.fromkeys(map(linking.advice_for_kernel, kernels)))
        if len(kernels) > 1:
            detail += f" It also lacks {listed(list(kernels)[1:])}."
    if "backend" in figures:
        figures["link"] = linking.advice_for_backend(figures["backend"])
    words, fix = known.words.format_map(figures), known.fix.format_map(figures)
    return Explanation(words, detail, fix, known.stage, line=line.text)


def _in_words(cause: Cause) -> dict[str, str]:
    figures = {}
    for name, text in cause.figures.items():
        unit = name.rpartition("_")[2] if "_" in name and text.isdecimal() and len(text) < 20 else ""
        if unit in ("bytes", "kilobytes"):
            text = size(int(text) * (1024 if unit == "kilobytes" else 1))
        elif unit == "dtype":
            text = dtype_of(int(text)).name
        figures[name] = text[:_LONGEST_IN_A_TITLE].replace("`", "'")
    return figures


def _from_the_ending(reading: Reading, ending: str) -> Explanation:
    """Explains a failure where no line is an error."""
    last = reading.last
    detail = " ".join(
        (
            f"Its last line was {_quoted(last.text)}." if last else "ExecuTorch logged nothing.",
            *_crash(reading, ending),
        )
    )
    if ending.startswith("SIGKILL"):
        # lmkd leaves alone what adbd starts, so logcat has nothing.
        fix = (
            "Look for `Out of memory` in the kernel's log: `adb shell dmesg` shows it with root, and "
            "`adb bugreport` without. To need less, quantize the weights further or lower the shapes' bounds."
        )
        return Explanation("it was killed, most often for lack of memory", detail, fix)
    if ending.startswith("SIGILL"):
        fix = "Build the runtime for this processor, without options for newer ones."
        return Explanation("it met an instruction that this processor does not have", detail, fix)
    fix = "" if last and not last.is_bare else _LOGGING
    if reading.frames:
        return Explanation(f"it crashed in {_quoted(reading.frames[0], _LONGEST_IN_A_TITLE)}", detail, fix)
    if last:
        return Explanation(f"it stopped after {_quoted(last.text, _LONGEST_IN_A_TITLE)}", detail, fix)
    return Explanation(f"it ended with {ending or 'a fatal error'}, and logged no reason", "", fix)


def _detail(reading: Reading, cause: Line, ending: str, told: int | None = None) -> str:
    sentences = [f"The log says {_quoted(cause.text)}."]
    first, *later = reading.errors
    if first is not cause:
        sentences.append(f"Its first error was {_quoted(first.text)}.")
    elif not reading.causes and (following := next((it for it in later if it.text != first.text), None)):
        sentences.append(f"The next error was {_quoted(following.text)}.")
    codes = [f"QNN error {code}" for code in reading.qnn_codes if code != told]
    codes += (
        f"ExecuTorch's error {code:#x} ({EXECUTORCH_ERRORS[code].name})"
        for code in reading.statuses
        if code in EXECUTORCH_ERRORS
    )
    if codes:
        sentences.append(f"That led to {', then '.join(codes[:5])}.")
    return " ".join((*sentences, *_crash(reading, ending)))


def _crash(reading: Reading, ending: str) -> Iterator[str]:
    if ending:
        yield f"It ended with {ending}" + (f": {reading.crash_note}." if reading.crash_note else ".")
    if frames := [_quoted(frame, _LONGEST_IN_A_TITLE) for frame in reading.frames[:_FRAMES_SHOWN]]:
        yield f"The top frames: {', '.join(frames)}."


def _quoted(text: str, longest: int = _LONGEST_QUOTE) -> str:
    text = text.replace("`", "'").removesuffix(".")
    return f"`{cut_short(text, longest)}`"
