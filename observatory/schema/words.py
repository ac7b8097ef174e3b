"""Write figures as people say them."""

from __future__ import annotations

import re
import signal
from collections import Counter
from collections.abc import Iterable, Sequence, Sized

from observatory.schema.findings import SEVERITIES, Finding
from observatory.schema.printable import printable as printable

DECIBELS_MEAN = (
    "Accuracy is in dB (SQNR), and higher is better: "
    "the error is a tenth of the result at 20 dB, and a hundredth at 40 dB."
)
WRONG_ANSWER = "The program gives a wrong answer"


def headline(symptom: str, cause: str) -> str:
    """Returns a finding's title: what is wrong for the user, then why. A name such as XNNPACK keeps its capitals."""
    if not symptom:
        return cause
    first, space, rest = cause.partition(" ")
    is_a_plain_word = first.isalpha() and first.istitle()
    return f"{symptom}: {first.lower() if is_a_plain_word else first}{space}{rest}"


def counted(number: int, noun: str) -> str:
    """`counted(2, "pass")` is "2 passes"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith(("s", "ch")) else "s")


def times(number: int) -> str:
    """Says how often, as "once", "twice" or "3 times"."""
    return {1: "once", 2: "twice"}.get(number) or counted(number, "time")


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 99.5 else f"{seconds / 60:.1f} min"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= 0.9995 * scale:
            return f"{count / scale:.3g} {unit}"
    return f"{count:.0f} B"


def listed(names: Iterable[object], most: int = 5) -> str:
    """Returns names as a list of code in a sentence, as in "`a`, `b` and `c`"."""
    items = [f"`{name}`" for name in names]
    if len(items) > most + 1:
        items[most:] = [f"{len(items) - most} more"]
    return joined(items)


def joined(items: Sequence[str]) -> str:
    """`joined(["a", "b", "c"])` is "a, b and c"."""
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def cut_short(text: str, longest: int) -> str:
    """Returns at most `longest` characters, of which the last is an ellipsis if any were left out."""
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def tally(findings: Iterable[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    return (
        ", ".join(counted(counts[severity], severity) for severity in SEVERITIES if counts[severity])
        or "no findings"
    )


def left_unchecked(reasons: Sized) -> str:
    """Returns the remark that goes beside a verdict, or an empty string."""
    return f"{counted(len(reasons), 'thing')} not checked" if reasons else ""


def fenced(text: str, language: str = "text") -> str:
    """Returns a Markdown code block that no text can break out of."""
    fence = "`" * max(3, 1 + max(map(len, re.findall(r"`+", text)), default=0))
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def markdown(text: str) -> str:
    """Returns one paragraph in which only `code` is markup."""
    pieces = re.split(r"((?<!`)`[^`]+`(?!`))", " ".join(printable(text).split()))
    return "".join(
        piece if index % 2 else re.sub(r"([\\`*_<>\[\]#|!~&@$])", r"\\\1", piece)
        for index, piece in enumerate(pieces)
    )
