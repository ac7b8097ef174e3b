"""Writes reports that hold every kind of view, at sizes and with text that no tiny model would give.

It is a script so that its lens is registered in no process but its own.
"""

import math
import sys
from pathlib import Path

import observatory
from observatory import lens
from observatory.schema.views import LikelyToken, Token, Tokens

HOSTILE = "</script><img src=x onerror=alert(1)><b>bold</b>"
ROWS = 10_000
LINES = 100_000
ERROR_LINES = (60_000, 90_000)
FIRST, SECOND = lens.Link(1), lens.Link(2)


def long_log():
    levels = ["E" if number in ERROR_LINES else "I" for number in range(1, LINES + 1)]
    lines = (
        f"\x1b[32mstep {number}\x1b[0m {'failed' if level == 'E' else 'done'}"
        for number, level in enumerate(levels, 1)
    )
    return lens.Log("Output", "\n".join(lines), "".join(levels))


def hostile_views():
    yield lens.Facts(HOSTILE, {HOSTILE: HOSTILE}, note=HOSTILE)
    yield lens.Table(HOSTILE, [HOSTILE], [[HOSTILE], ["=HYPERLINK(1)"], [-2]])
    yield lens.Log(HOSTILE, HOSTILE)
    yield lens.Code(HOSTILE, HOSTILE)
    yield lens.Chart(HOSTILE, [lens.Series(HOSTILE, [HOSTILE], [1])] * 2, "bar", HOSTILE, HOSTILE)
    yield lens.Timeline(HOSTILE, [lens.Span(HOSTILE, 0, 1, HOSTILE)])
    yield lens.Order(HOSTILE, [lens.OrderItem(HOSTILE, "changed", why=HOSTILE)], problem=HOSTILE)
    yield lens.Flow(HOSTILE, [HOSTILE], [lens.Box(HOSTILE, 0, HOSTILE, HOSTILE)], [])
    token = Token(HOSTILE, "error", HOSTILE, [[LikelyToken(HOSTILE, math.nan)]])
    yield Tokens(HOSTILE, [token, Token(HOSTILE)], HOSTILE, [HOSTILE], [("error", HOSTILE)], 0)


class Showcase(lens.Lens):
    name = "showcase"

    def findings(self, session):
        where = lens.Where(module=HOSTILE, file="/models/net.py", line=16)
        yield lens.Finding("showcase.slow", "warning", "edge", HOSTILE, HOSTILE, "Call `fuse()`.", 3, where)
        yield lens.Finding("showcase.aside", "note", "edge", "Only an aside")

    def views(self, session):
        rows = [[f"op_{number}", (number * 7919) % ROWS] for number in range(ROWS)]
        yield lens.Table("Operators", ["op", "time"], rows, [FIRST] * (ROWS - 1) + [SECOND], bars=["time"])
        series = lens.Series(
            "latency", [1, 2, 3, 4], [5.0, math.nan, 6.5, math.inf], [None, None, SECOND, None]
        )
        yield lens.Chart("Latency", [series], x_label="run", y_label="ms")
        yield lens.Timeline("Calls", [lens.Span("outer", 0, 10), lens.Span("inner", 4, 0.1, link=SECOND)])
        yield lens.Code("Command", "adb shell ./runner --model 'a b.pte'")
        tokens = [
            Token(" the", "good", "first", [[LikelyToken(" the", 0.9)], [LikelyToken(" the", 0.8)]], SECOND),
            Token(" moon", "error", "second", [[LikelyToken(" sea", 0.75)], [LikelyToken(" moon", 0.5)]]),
        ]
        yield Tokens("Tokens", tokens, "went to", ["float model", "program"], [("error", "departs")], 1)

    def record_views(self, session, record):
        return {1: lambda: [long_log()], 3: hostile_views}.get(record.id, list)()


def record(name, archive, runs):
    with observatory.session(name, archive) as session:
        observatory.collect("long log", {"lines": LINES})
        observatory.collect("settings", {"threads": 4})
        with observatory.region(HOSTILE):
            observatory.collect(f"named {HOSTILE}", {})
        with observatory.region("loop"):
            for number in range(runs):
                observatory.collect(f"run {number}", {"number": number})
    return session


if __name__ == "__main__":
    observatory.register_lens(Showcase)
    folder = Path(sys.argv[1])
    first = record(HOSTILE, folder / "showcase.obs", runs=150)
    first.report(folder / "showcase.html")
    observatory.compare(first, record("second", folder / "showcase.obs", runs=0)).report(
        folder / "compared.html"
    )
