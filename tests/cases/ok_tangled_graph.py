"""What wrecks a naive drawing: a mask for every layer, a block called twice, branches and a long flat tail."""

import torch
from torch import nn

torch.manual_seed(0)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(4, 4)

    def forward(self, x, mask):
        return x + torch.tanh(self.mix(x) * mask)


class Net(nn.Module):
    def __init__(self, skipped):
        super().__init__()
        self.layers = nn.ModuleList(Layer() for _ in range(6))
        self.shared = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
        self.between = nn.Sequential(nn.Linear(4, 4), nn.Sigmoid())
        self.skipped = skipped

    def forward(self, x, mask):
        for layer in self.layers:
            x = layer(x, mask)
        x = self.shared(self.between(self.shared(x)))
        x = torch.cond(x.sum() > 0, lambda it: it.exp().neg(), lambda it: it.abs().sqrt(), (x,))
        for step in range(60):
            x = x.sin()
            x = x if step == self.skipped else x.cos()
        return x


inputs = (torch.randn(1, 4), torch.ones(1, 4))
torch.export.export(Net(skipped=None).eval(), inputs)
torch.export.export(Net(skipped=30).eval(), inputs)
