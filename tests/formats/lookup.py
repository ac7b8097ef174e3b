"""A model with a table, state and a dynamic size, whose files the tests read."""

import torch
from torch import nn

from observatory.views.source import lens_views


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 4)
        self.head = nn.Linear(4, 3)
        self.register_buffer("seen", torch.zeros(3))

    def forward(self, ids):
        scores = self.head(self.table(ids))
        self.seen.add_(scores.sum(0))
        return torch.log(scores.topk(2).values - 100)


IDS = torch.tensor([1, 2, 3])


def export():
    torch.manual_seed(0)
    return torch.export.export(
        Lookup().eval().requires_grad_(False),
        (IDS,),
        dynamic_shapes=[{0: torch.export.Dim("n", min=2, max=8)}],
    )


def tables(session, lens="files"):
    return {view.title: view for view in lens_views(session, lens)}
