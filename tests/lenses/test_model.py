"""A program that lacks what the script loaded or set is warned of, exactly where that changes the result."""

import copy
import random

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn

from tests.support.models import alarms, load


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.temperature, self.epoch, self.calls, self.for_export = 1.0, 0, 0, False

    def forward(self, x):
        self.calls += 1
        scores = self.second(self.first(x).relu()) / self.temperature
        return scores if self.for_export else scores.softmax(-1)


X = torch.linspace(-2, 2, 16).reshape(2, 8)


def method_of(model):
    return load(to_edge(torch.export.export(model.eval(), (X,))).to_executorch())


def is_the_same(method, model):
    return torch.allclose(method.execute([X])[0], model(X), atol=1e-5)


@pytest.mark.parametrize(
    ("saved", "skipped"),
    [
        (
            lambda it: {f"module.{key}": value for key, value in it.items()},
            "`module.first.weight` for `first.weight`",
        ),
        (lambda it: {"epoch": 3, "state_dict": it}, "`state_dict.first.weight` for `first.weight`"),
        (
            lambda it: {key.replace("second", "out"): value for key, value in it.items()},
            "`out.weight` for `second.weight`",
        ),
        (lambda it: {**it, "aux.weight": torch.ones(8, 8)}, None),
    ],
    ids=["a prefix", "one level down", "a renamed layer", "a layer too many"],
)
def test_a_checkpoint_with_other_keys(session, saved, skipped):
    trained, model = Scorer(), Scorer()
    model.load_state_dict(saved(trained.state_dict()), strict=False)
    assert is_the_same(method_of(copy.deepcopy(model)), trained) == (skipped is None)
    found = alarms(session)
    assert [it.code for it in found] == (["model.checkpoint-skipped"] if skipped else [])
    assert all(skipped in it.detail and it.where.file == __file__ for it in found)


@pytest.mark.parametrize("mend", ["load", "train"])
def test_skipped_weights_that_are_set_later_are_no_fault(session, mend):
    weights, model = Scorer().state_dict(), Scorer()
    model.load_state_dict({f"module.{key}": value for key, value in weights.items()}, strict=False)
    if mend == "load":
        model.load_state_dict(weights)
    else:
        model(X)[:, 0].sum().backward()
        torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.1).step()
    method_of(model)
    assert alarms(session) == []


def test_a_checkpoint_that_is_loaded_after_the_lowering(session):
    model = Scorer()
    method = method_of(model)
    model.second.load_state_dict(nn.Linear(8, 8).state_dict())
    assert not is_the_same(method, model)
    [found] = alarms(session)
    assert (found.code, found.where.module) == ("model.checkpoint-too-late", "second")


def test_a_checkpoint_that_is_loaded_before_the_lowering_reaches_the_program(session):
    model = Scorer().eval()
    exported = torch.export.export(model, (X,))
    model.load_state_dict(Scorer().state_dict())
    assert is_the_same(load(to_edge(exported).to_executorch()), model) and alarms(session) == []


def test_weights_may_be_swapped_in_for_the_export_and_put_back(session):
    model = Scorer()
    own = copy.deepcopy(model.state_dict())
    model.load_state_dict(Scorer().state_dict())
    method = method_of(model)
    model.load_state_dict(own)
    method.execute([X])
    assert alarms(session) == []


def test_a_setting_that_changes_between_two_calls(session):
    model = Scorer()
    method = method_of(model)
    assert is_the_same(method, model) and alarms(session) == []
    model.temperature = 0.25
    assert not is_the_same(method, model)
    [found] = alarms(session)
    assert found.title == "The program still has `temperature` at 1: it was set to 0.25 only after the export"


@pytest.mark.parametrize(("name", "value"), [("epoch", 7), ("calls", 7), ("for_export", True)])
def test_a_number_that_is_not_read_a_counter_and_a_flag_are_no_settings(session, name, value):
    model = Scorer()
    method = method_of(model)
    setattr(model, name, value)
    method.execute([X])
    assert alarms(session) == []


def test_a_sweep_may_run_its_earlier_programs(session):
    model, methods = Scorer(), []
    for model.temperature in (1.0, 2.0):
        methods.append(method_of(model))
    assert [is_the_same(it, model) for it in methods] == [False, True] and alarms(session) == []


def test_a_draw_from_pythons_generator_is_frozen(session):
    class Jitter(nn.Module):
        def forward(self, x):
            return x + torch.tensor([random.random() for _ in range(8)])

    method = method_of(nn.Sequential(nn.Linear(8, 8), Jitter()))
    assert torch.equal(method.execute([X])[0], method.execute([X])[0])
    [found] = alarms(session)
    assert "export froze a value that changes from call to call" in found.title and found.where.module == "1"


class Matcher(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
        self.register_buffer("known", torch.randn(3, 8))

    def forward(self, x):
        return self.embed(x) @ self.known.T


def train(model):
    model(X).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    model.zero_grad()


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        (lambda it: setattr(it, "known", torch.ones(3, 8)), "known"),
        (lambda it: it.known[0].fill_(2), "known"),
        (lambda it: it.embed[1].bias.detach().add_(1), "embed.1.bias"),
        (lambda it: setattr(it, "known", it.known.clone()), None),
        (lambda it: it.half(), None),
        (train, None),
    ],
    ids=["replaced", "written to", "a weight", "the same values", "cast", "trained"],
)
def test_a_tensor_that_changes_after_the_lowering(session, change, stale):
    model = Matcher()
    method = method_of(model)
    change(model)
    method.execute([X])
    titles = (
        [f"The program has stale values of `{stale}`, which changed only after the export"] if stale else []
    )
    assert [it.title for it in alarms(session)] == titles


@pytest.mark.parametrize("is_replaced", [True, False])
def test_before_the_lowering_a_write_reaches_the_program_and_a_new_tensor_does_not(session, is_replaced):
    model = Matcher().eval()
    exported = torch.export.export(model, (X,))
    model.known = torch.ones(3, 8) if is_replaced else model.known.fill_(1)
    assert is_the_same(load(to_edge(exported).to_executorch()), model) != is_replaced
    assert len(alarms(session)) == is_replaced


class Smoother(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(2, 8))

    def forward(self, x):
        return self.level.mul_(0.9).add_(x) * 2


@pytest.mark.parametrize(("resets", "reloads"), [(True, False), (True, True), (False, False)])
def test_a_model_that_is_reset_between_two_streams(session, resets, reloads):
    model = Smoother()
    config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["level"])])
    program = to_edge(torch.export.export(model.eval(), (X,))).to_executorch(config)
    method, agree = load(program), []
    for stream in torch.randn(2, 3, 2, 8):
        if resets:
            model.level.zero_()
        method = load(program) if reloads else method
        agree += [torch.allclose(method.execute([x])[0], model(x), atol=1e-5) for x in stream]
    assert all(agree) == (resets == reloads)
    assert [it.code for it in alarms(session)] == ([] if all(agree) else ["model.reset-missed"])
