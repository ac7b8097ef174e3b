"""What the backends' tests share: a small model, and a way to lower one and read what was recorded."""

import torch
from executorch.exir import to_edge_transform_and_lower
from torch import nn

from observatory.pipeline.backend import backend_named
from observatory.pipeline.keeping.kept import pipeline_of
from observatory.pipeline.running.trials import trial

IMAGE = (torch.linspace(-1, 1, 192).reshape(1, 3, 8, 8),)


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def model(*last):
    """Module `2` is the first of `last`."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), *last).eval()


def lower(module, partitioner, example=IMAGE):
    exported = torch.export.export(module, example)
    return to_edge_transform_and_lower(exported, partitioner=[partitioner]).to_executorch()


def alarms(session):
    return [it for it in session.findings if it.severity != "note"]


def options(session):
    return session.find("delegate")[-1].data["options"]


def reasons(session):
    """By module, why it was left on the CPU."""
    frame = session.view("delegation").to_frame("Left on the CPU in forward")
    return dict(zip(frame["module"], frame["why"], strict=True))


def edit_of(session, backend, words, op=None):
    """The backend's one edit that has these words. The suspect is the delegated node of that operator."""
    graph = session.find("delegate")[-1].graphs["forward"] if op else ()
    suspects = [node for node in graph if node.op == op]
    (edit,) = (it for it in backend_named(backend).edits(pipeline_of(session), suspects) if words in str(it))
    assert edit.source()
    return edit


def tried(session, *edits):
    verdict = trial(pipeline_of(session), edits)
    assert verdict.sound, (verdict.ending, verdict.failure, verdict.gaps, verdict.log[-2000:])
    return verdict
