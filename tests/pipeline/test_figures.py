"""The before and after of a change, and the headline that its cause gives a finding."""

import pytest

from observatory.pipeline.judging.figures import Measured, figures_and_price
from observatory.pipeline.judging.verdicts import Ending, Verdict
from observatory.schema.findings import those_that_changed
from observatory.schema.gaps import Gap
from observatory.schema.words import headline


def program(sqnr=120.0, size=1000, seconds=0.01):
    return Measured(Verdict(gaps=[Gap("output", sqnr)], ran_program=True, size=size), True, seconds)


def said(old, new):
    figures, price = figures_and_price(old, new)
    return list(map(str, those_that_changed(figures))), price


def test_the_price_has_only_what_got_worse():
    assert said(program(14.7), program(125.8, size=2000)) == (
        ["Accuracy: 14.7 dB → 125.8 dB", "Size: 1 kB → 2 kB"],
        ["Size goes from 1 kB to 2 kB."],
    )


def test_the_noise_of_one_inference_is_neither_a_figure_nor_a_price():
    assert said(program(), program(seconds=0.02)) == ([], [])
    assert said(program(), program(seconds=0.1))[1] == ["One inference goes from 10 ms to 100 ms."]


def test_a_program_that_failed_has_no_price_to_pay():
    figures, price = said(Measured(Verdict(Ending.RAISED, reached="export"), False, None), program())
    assert (figures[0], price) == ("Outcome: `export` fails → runs", [])


@pytest.mark.parametrize(
    ("cause", "end"), [("A size", "a size"), ("XNNPACK errs", "XNNPACK errs"), ("`Net` errs", "`Net` errs")]
)
def test_a_headline_keeps_the_capitals_of_a_name(cause, end):
    assert (headline("It fails", cause), headline("", cause)) == (f"It fails: {end}", cause)
