"""optimum-executorch's quantization, and the wrapper that it then exports."""

import copy
import re

import pytest
import torch
from torch import nn

from tests.support.models import alarms
from tests.support.quantizing import ladder, sqnr

optimum = pytest.importorskip("optimum.exporters.executorch.quantization")

TOKENS = torch.arange(0, 256, 16)[None]


def language_model(hidden):
    torch.manual_seed(0)
    layers = nn.Embedding(256, 64), nn.Linear(64, hidden), nn.GELU(), nn.Linear(hidden, 256)
    return nn.Sequential(*layers).eval().requires_grad_(False)


def exported(model, **arguments):
    """The exporter's arguments are those of `quantize_model_`, less their `_config`."""
    optimum.quantize_model_(model, **{f"{name}_config": it for name, it in arguments.items()})
    torch.export.export(nn.Sequential(model).eval(), (TOKENS,))
    return model


def setting_in(finding):
    name, value = re.search(r"`(\w+) = '(.+?)'` in optimum-executorch's", finding.fix).groups()
    assert f"`--{name} {value}`" in finding.fix
    return {name: value}


def test_the_ladder_starts_at_the_float_model_and_has_a_rung_for_each_option(session):
    original = language_model(64)
    model = exported(copy.deepcopy(original), qlinear="8da4w", qembedding="8w")
    assert (alarms(session), session.unchecked) == ([], [])
    rungs = {it.name: it.sqnr for it in ladder(session).rungs}
    assert list(rungs) == ["eager", "embedding", "linears", "exported"]
    assert rungs["embedding"] == pytest.approx(
        sqnr(original(TOKENS), original[1:](model[0](TOKENS))), abs=0.01
    )
    assert rungs["exported"] == pytest.approx(sqnr(original(TOKENS), model(TOKENS)), abs=0.01)


def test_skipped_linears_and_a_float_embedding_are_mended_by_its_own_options(session):
    exported(language_model(80), qlinear="8da4w")
    found = {it.code: it for it in session.findings if it.code.startswith("transforms.")}
    assert sorted(found) == ["transforms.float-embedding", "transforms.layers-skipped"]
    assert found["transforms.layers-skipped"].where.module == "3"

    model = exported(language_model(80), **{k: v for it in found.values() for k, v in setting_in(it).items()})
    assert not any(type(model[at].weight) is nn.Parameter for at in (0, 1, 3))
    assert [it for it in session.findings if it.code.startswith("transforms.")] == list(found.values())
