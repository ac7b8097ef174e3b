"""A replay gives the model the same kinds of container that the user gave it."""

import collections
import operator

import pytest
import torch
from torch import nn

import observatory
from observatory.lens import pipeline_of, trial
from observatory.pipeline.invocations import mapped

Pair = collections.namedtuple("Pair", "a b")


class Reading(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


class OwnDict(dict):
    def __init__(self, a):
        self.__dict__ = self
        self.a = a


class Twice(collections.OrderedDict):
    def __setitem__(self, name, value):
        super().__setitem__(name, value)
        setattr(self, name, value)


class Labelled(list):
    def __init__(self, label, *members):
        super().__init__(members)
        self.label = label


@pytest.mark.parametrize(
    ("original", "read"),
    [
        *((it, operator.attrgetter("a")) for it in (Reading(a=1), OwnDict(1), Twice(a=1), Pair(1, 5))),
        (Labelled("mine", 1), lambda it: it.label == "mine" and it[0]),
        (collections.defaultdict(int, a=1), lambda it: it["a"] + it["missing"]),
    ],
)
def test_a_container_keeps_its_class_and_its_ways(original, read):
    changed = mapped(original, lambda it: it + 1)
    assert (type(changed), read(changed), read(original)) == (type(original), 2, 1)


def test_native_tuples_are_left_whole():
    for value in (torch.Size([1, 2]), torch.ones(2).max(0)):
        assert mapped(value, type) is type(value)


def test_a_trial_fails_as_the_user_did_on_a_dict_subclass(tmp_path):
    class Net(nn.Module):
        def forward(self, given):
            return given.a + 1

    with observatory.session("containers", tmp_path / "a.obs") as session:
        with pytest.raises(Exception, match="Reading") as raised:
            torch.export.export(Net(), (Reading(a=torch.ones(2)),))
        verdict = trial(pipeline_of(session))
    assert verdict.failure.chain[0].type == raised.type.__name__
    assert "Reading" in verdict.failure.chain[0].message
