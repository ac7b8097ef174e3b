"""Proofs, attempts, consequences, code and what went unchecked, in every renderer that needs no browser."""

import io
import re
from dataclasses import replace

import pytest
from rich.console import Console

from observatory.schema.findings import Figure, Proof
from observatory.views import terminal
from observatory.views.markdown import session_markdown
from observatory.views.prose import blocks
from observatory.views.summary import static_summary
from tests.support.advice import CODE, advised


def in_terminal(session, everything=False):
    out = Console(file=io.StringIO(), width=30)
    terminal.print_session(out, session, everything)
    return out.file.getvalue()


@pytest.mark.parametrize("render", [in_terminal, session_markdown, lambda it: static_summary([it])])
def test_every_renderer_says_what_is_proved_and_what_went_unchecked(render):
    shown = render(advised())
    wanted = ("Fix (proved)", "Fix (untried)", "4.4 dB", "19.5 dB", "2 kB more", CODE, "Also tried")
    assert [part for part in wanted if part not in shown] == []
    assert "As a result: The output is wrong" in shown
    assert "Not checked: The passes lens was switched off." in shown


@pytest.mark.parametrize(
    ("render", "row"),
    [
        (in_terminal, "Accuracy: 4.4 dB → 19.5 dB"),
        (session_markdown, "| Accuracy | 4.4 dB | 19.5 dB |"),
        (
            lambda it: " ".join(re.sub("<[^>]+>", " ", static_summary([it])).split()),
            "Accuracy 4.4 dB → 19.5 dB",
        ),
    ],
)
def test_figures_are_a_table_that_takes_the_place_of_the_sentences(render, row):
    session = advised()
    version, [cause, *rest] = session._diagnosed
    proof = Proof("a change", "it was bad", "it is good", figures=(Figure("Accuracy", "4.4 dB", "19.5 dB"),))
    session._diagnosed = version, [replace(cause, proof=proof), *rest]
    assert row in render(session) and "it was bad" not in render(session) and "Price" not in render(session)


def test_a_terminal_folds_attempts_and_consequences_until_asked():
    session = advised()
    for hidden in ("still 4.4 dB", "It is far from eager."):
        assert hidden not in in_terminal(session) and hidden in in_terminal(session, everything=True)


def test_a_longer_fence_holds_a_shorter_one():
    assert blocks("Do:\n````python\na\n```\n````\nDone.") == [
        ("Do:", None),
        ("a\n```", "python"),
        ("Done.", None),
    ]
