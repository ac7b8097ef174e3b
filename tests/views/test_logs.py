"""Logs as devices really print them."""

import re

from hypothesis import given
from hypothesis import strategies as st

from observatory.lens_internals import log_view
from observatory.schema.words import printable
from tests.support.properties import seeded

LINES = [
    "E 00:00:00.1 executorch:method.cpp:1] failed",
    "[WARNING] [Qnn ExecuTorch]: slow",
    "I 00:00:00.2 done",
]
noise = st.lists(st.binary() | st.sampled_from([b"\r\n", b"\n", b"\r", b"\x1b[31m", b"\x1b]0;", b"E "])).map(
    lambda parts: b"".join(parts).decode(errors="surrogateescape")
)


@seeded
@given(noise)
def test_any_bytes_give_one_level_a_line_and_steer_no_terminal(log):
    view = log_view("Output", log)
    assert len(view.levels) == view.text.count("\n") + 1 and set(view.levels) <= set("EWID")
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", shown := printable(log))
    assert printable(shown.encode().decode()) == shown


@seeded
@given(st.lists(st.sampled_from(range(3)), min_size=1), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_line_ends_and_colours_do_not_change_levels(picks, end, coloured):
    lines = [f"\x1b[1;31m{LINES[pick]}\x1b[0m" if coloured else LINES[pick] for pick in picks]
    assert log_view("Output", end.join(lines) + end).levels == "".join("EWI"[pick] for pick in picks)
