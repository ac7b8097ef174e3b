"""The line that built each layer of a Sequential."""

import linecache

import torch
from torch import nn

from observatory.recording.built_lines import built_lines
from observatory.testbed.resnet import ResNet18
from tests.support.models import Apply


def code_of(model):
    places = {path: line.rpartition(":") for path, line in built_lines(model).items()}
    return {path: linecache.getline(file, int(line)).strip() for path, (file, _, line) in places.items()}


def test_the_layers_of_a_sequential_get_the_lines_that_built_them():
    model = nn.Sequential(
        nn.Conv1d(1, 2, 3),
        nn.Sequential(
            nn.Softsign(),
            nn.Tanhshrink(),
        ),
        Apply(torch.sin),
    )
    assert code_of(model) == {
        "0": "nn.Conv1d(1, 2, 3),",
        "1": "nn.Sequential(",
        "1.0": "nn.Softsign(),",
        "1.1": "nn.Tanhshrink(),",
        "2": "Apply(torch.sin),",
    }


def test_a_subclass_of_sequential_gets_them_from_its_constructor():
    with torch.device("meta"):
        code = code_of(ResNet18())
    assert code["conv1"].startswith("conv1=nn.Conv2d(") and "fc=nn.Linear(" in code["fc"]
    assert code["layer1"] == "super().__init__(layers)"


def test_two_calls_that_fit_alike_give_no_line():
    one = nn.Sequential(nn.Mish(), nn.CELU())
    other = nn.Sequential(nn.Mish(), nn.CELU())
    assert built_lines(one) == built_lines(other) == {}
