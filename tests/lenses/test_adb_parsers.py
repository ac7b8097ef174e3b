"""A runner's log has the model's own text in it, so the parsers must hold for any."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from observatory.formats.logs.timings import timings_in
from observatory.lenses.adb.commands import launch_in
from observatory.lenses.adb.probes import heat_in
from tests.support.properties import seeded

FRAGMENTS = [
    "PyTorchObserver {",
    "}",
    " inference took ",
    " ms",
    "Error ",
    "0x",
    "Temperature{mValue=",
    "\r\n",
    "'",
]
anything = st.lists(st.one_of(st.text(max_size=8), st.sampled_from(FRAGMENTS), st.integers().map(str))).map(
    "".join
)
chatter = st.text(st.characters(categories=["Ll", "Zs"]), max_size=20)
line_ends = st.sampled_from(["\n", "\r\n"])


@seeded
@given(anything)
def test_no_text_makes_a_parser_raise(text):
    assert (timings_in(text).latency_ms or 0) >= 0
    heat_in(text, text)
    launch_in(text)


@seeded
@given(st.lists(st.tuples(st.integers(1, 50), st.integers(0, 10**6), chatter), min_size=1), line_ends)
def test_latency_is_the_mean_over_every_iteration(samples, end):
    lines = [
        f"{noise}{end}I runner.cpp:1] {count} inference took {ms / 8} ms" for count, ms, noise in samples
    ]
    total = f"Total {len(samples)} inference took 1.0 ms, avg 1.0 ms"
    expected = sum(ms / 8 for _, ms, _ in samples) / sum(count for count, _, _ in samples)
    assert timings_in(end.join([*lines, total])).latency_ms == pytest.approx(expected)
