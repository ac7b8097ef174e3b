"""A failure leads with its cause, has a place in the user's model, and says which model."""

import pytest
import torch
from executorch.exir import to_edge
from torch import nn

import observatory
from tests.support import models
from tests.support.models import Apply, alarms


def three_without_a_kernel(x):
    return torch.lgamma(x) + torch.cummax(x, 0)[0] + torch.digamma(x)


def test_all_operators_without_a_kernel_are_listed_at_once(session):
    with pytest.raises(Exception, match="lgamma"):
        models.to_xnnpack(models.export(Apply(three_without_a_kernel)))
    [found] = alarms(session)
    assert "lgamma" in found.title and "cummax" in found.detail and "digamma" in found.detail
    assert "linear" not in found.detail and "aten.add" not in found.detail


@pytest.mark.parametrize("name", ["p_mix_0_bias", "mix.0.bias"])
def test_a_weight_that_an_error_names_is_traced_to_its_layer(session, name):
    def refuse(module):
        raise ValueError(f"{name} cannot be packed")

    with pytest.raises(Exception, match="refuse"):
        to_edge(models.export()).transform([refuse])
    assert alarms(session)[0].where.module == "mix.0"


def test_in_a_loop_a_finding_says_which_models(session):
    for name, rate in (("small", 0.5), ("base", 0.0), ("large", 0.5)):  # noqa: B007 - the recorder reads it
        torch.export.export(nn.Sequential(nn.Dropout(rate)), models.example())
    [found] = alarms(session)
    assert "name='small'" in found.title and "name='large'" in found.title and "base" not in found.title


def test_a_loop_over_prompts_leaves_none_in_the_archive(session):
    for prompt in ("tell me a story", "my name is Ada"):
        torch.export.export(nn.Linear(4, len(prompt)), models.example())
    assert [it.data["loop"] for it in session.find("export")] == ["", ""]


def test_a_fault_without_a_place_is_shrunk_to_its_module(tmp_path):
    def refuse_tanh(module):
        if "tanh" in module.code:
            raise ValueError("something went wrong")

    config = {"cures": {"automatic": True, "trials": 0}}
    with (
        observatory.session("shrunk", tmp_path / "a.obs", config) as session,
        pytest.raises(Exception, match="refuse"),
    ):
        models.to_xnnpack(models.export(nn.Tanh()), transform_passes=[refuse_tanh])
    [found] = alarms(session)
    assert found.where.module == "mix.1" and "1 is enough to show it" in found.detail
    assert "class Repro" in found.detail and "aten.tanh" in found.detail and "aten.linear" not in found.detail
