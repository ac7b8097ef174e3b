"""Work whose result is sliced away. The right counts come from the layers' sizes."""

import pytest
import torch
from torch import nn

from tests.support.models import alarms, to_xnnpack

POSITIONS, WIDTH, VOCABULARY = 256, 64, 4000
HEAD = POSITIONS * WIDTH * VOCABULARY


class LanguageModel(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.body, self.head, self.ending = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, VOCABULARY), ending

    def forward(self, x):
        return self.ending(self.head, self.body(x).relu())


def lower(ending):
    exported = torch.export.export(LanguageModel(ending).eval(), (torch.randn(1, POSITIONS, WIDTH),))
    to_xnnpack(exported).to_executorch()


@pytest.mark.parametrize(
    "ending, kept", [(lambda head, h: head(h)[:, -1], 1), (lambda head, h: (head(h) / 30).tanh()[:, :8], 8)]
)
def test_a_head_that_runs_on_positions_that_are_dropped(session, ending, kept):
    lower(ending)
    [found] = alarms(session)
    assert (found.code, found.where.module) == ("layers.discarded-work", "head")
    assert f"{HEAD * (POSITIONS - kept) // POSITIONS:,} multiply-adds" in found.detail


def both(head, hidden):
    logits = head(hidden)
    return logits[:, -1], logits.mean(1)


@pytest.mark.parametrize(
    "ending", [lambda head, h: head(h[:, -1]), lambda head, h: head(h).chunk(2, -1), both]
)
def test_a_result_that_is_needed_is_no_waste(session, ending):
    lower(ending)
    assert "layers.discarded-work" not in [it.code for it in session.findings]
