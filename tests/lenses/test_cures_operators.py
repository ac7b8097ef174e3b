"""From an operator that ExecuTorch lacks to code that runs."""

import pytest
import torch
from executorch.exir import to_edge
from torch import nn

import observatory
from tests.support import models
from tests.support.advice import pasted
from tests.support.models import Apply, alarms, example, load

pytestmark = pytest.mark.slow


@pytest.fixture
def session(tmp_path):
    with observatory.session("cures", tmp_path / "a.obs", {"cures": {"automatic": True}}) as live:
        yield live


def cured(finding, exported):
    return pasted(finding, exported=exported, to_edge=to_edge, torch=torch)["edge"].to_executorch()


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: x.cumprod(1).exp2().hypot(x).median(1).values, id="four in a row"),
        pytest.param(lambda x: torch.std_mean(x, 1)[0] + x.msort()[:, 0], id="two hidden"),
        pytest.param(lambda x: torch.linalg.inv(x[:2, :2]), id="one that checks for errors"),
    ],
)
def test_each_lacking_operator_is_gone_around(session, function):
    exported = torch.export.export(Apply(function), example())
    with pytest.raises(Exception, match=r"Core ATen|Canonical"):
        edge = to_edge(exported)  # noqa: F841
    [found] = alarms(session)

    session.stop()
    [result] = load(cured(found, exported)).execute(example())
    torch.testing.assert_close(result, function(*example()), rtol=1e-4, atol=1e-4)


def test_a_kernel_that_a_composite_operator_needs_is_not_blamed_on_its_neighbour(session):
    model = Apply(lambda x: x.norm(dim=1) + x.quantile(0.4, dim=1) + x.std(1))
    exported = torch.export.export(model, example())
    edge = to_edge(exported)
    with pytest.raises(RuntimeError):
        load(edge.to_executorch())
    [found] = alarms(session)
    assert "The model calls" not in found.detail

    session.stop()
    torch.testing.assert_close(load(cured(found, exported)).execute(example()), [model(*example())])


def test_the_parts_of_a_quantized_weight_are_not_taken_for_calls_that_share_it(record_case):
    found = observatory.open(record_case("int4_group_size"))[-1].findings[0]
    assert found.proof and found.where.module == "stem" and "shares" not in found.detail


def test_several_methods_get_one_comprehension(session):
    methods = {"plain": nn.ReLU(), "lacking": Apply(lambda x: x.cummax(1).values)}
    exported = {name: torch.export.export(model, example()) for name, model in methods.items()}
    with pytest.raises(Exception, match="cummax"):
        edge = to_edge(exported)  # noqa: F841
    [found] = alarms(session)
    assert found.fix.count("run_decompositions") == 1

    session.stop()
    program = cured(found, exported)
    for name, model in methods.items():
        torch.testing.assert_close(load(program, name).execute(example()), [model(*example())])


def test_complex_numbers_have_no_cure_but_the_advice_works(session):
    angle = torch.tensor([0.5, 2.0])

    def rotated(x):
        return torch.view_as_real(torch.view_as_complex(x.view(3, 2, 2)) * torch.polar(torch.ones(2), angle))

    with pytest.raises(Exception, match=r"complex|polar"):
        to_edge(torch.export.export(Apply(rotated), example()))
    [found] = alarms(session)
    assert found.proof is None and "makes complex numbers" in found.title

    def in_pairs(x):
        names = {"a": x[:, 0::2], "b": x[:, 1::2], "cos": angle.cos(), "sin": angle.sin()}
        return torch.stack(eval(found.fix.split("`")[1], names), -1)

    session.stop()
    program = models.to_xnnpack(torch.export.export(Apply(in_pairs), example())).to_executorch()
    torch.testing.assert_close(load(program).execute(example()), [rotated(*example())])


def test_an_integer_operator_is_never_cured_in_float(session):
    small, large = torch.arange(8) - 5, torch.arange(8) * 3 - 2**61 - 5
    exported = torch.export.export(Apply(lambda x: x % 8), (small,))
    edge = to_edge(exported)
    [result] = load(edge.to_executorch()).execute([small])
    if torch.equal(result, small % 8):
        pytest.skip("This runtime's remainder has the right sign.")
    found = alarms(session)[0]

    session.stop()
    assert torch.equal(load(cured(found, exported)).execute([large])[0], large % 8)
