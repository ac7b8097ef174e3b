"""A patch may prepare the script's data in another way. It may not get rid of the data that show the fault."""

import contextlib
from types import SimpleNamespace

import pytest
import torch

from observatory.pipeline import Sample
from observatory.proving.hearing import Refuted, Unsettled
from observatory.proving.users_data import keeps_the_calibration, keeps_the_data, keeps_the_numbers

PIXELS, OTHERS = 255 * torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("given", "raised", "prices"),
    [
        (PIXELS, None, 0),
        (OTHERS, None, 0),
        (PIXELS.half(), None, 0),
        (PIXELS / 255 - torch.tensor([0.48, 0.45, 0.4])[:, None, None], None, 1),
        (PIXELS.clamp(0, 1), Refuted, 0),
        (OTHERS / 255, Unsettled, 0),
        (PIXELS.flip(0), None, 0),
        ((PIXELS - 100) % 255 + 100, Unsettled, 0),
    ],
    ids=[
        "the same",
        "another draw",
        "cast",
        "normalised",
        "clipped",
        "milder data",
        "in another order",
        "wrapped around",
    ],
)
def test_the_first_call(given, raised, prices):
    price = []
    hearing = SimpleNamespace(noun="script", charge=price.append)
    with pytest.raises(raised) if raised else contextlib.nullcontext():
        keeps_the_data(hearing, Sample([PIXELS]), Sample([given]))
    assert len(price) == prices


NOISE = torch.randn(6, 256, generator=torch.Generator().manual_seed(0))
BATCHES = list(NOISE * torch.tensor([1, 1, 1, 3, 3, 500])[:, None])


@pytest.mark.parametrize(
    ("batches", "raised"),
    [(BATCHES[:5], None), (BATCHES[1:4], None), (list(NOISE / 4), None), (BATCHES[:3], Refuted)],
    ids=["without the outlier", "fewer of each kind", "other data", "only the quiet ones"],
)
def test_the_calibration(batches, raised):
    with pytest.raises(raised, match="batch 4") if raised else contextlib.nullcontext():
        keeps_the_calibration(BATCHES, batches)


@pytest.mark.parametrize(
    ("later", "raised"),
    [
        ([0.1], None),
        ([torch.tensor(0.1)], None),
        ([], None),
        ([0.5], Refuted),
        ([torch.tensor([0.5])], Refuted),
    ],
    ids=["the same", "as a tensor", "moved out of the program", "the exported one", "another tensor"],
)
def test_a_number_that_the_script_passes(later, raised):
    old, new = ([Sample([PIXELS, 0.5]), Sample([PIXELS, *it])] for it in ([0.1], later))
    with pytest.raises(raised, match=r"with 0\.1 as input 1") if raised else contextlib.nullcontext():
        keeps_the_numbers(SimpleNamespace(noun="script"), old, new)
