"""Compute one convolution as a sum over slices of its input channels."""

from __future__ import annotations

import copy

import torch


class SummedSlices(torch.nn.Module):
    def __init__(self, convolution: torch.nn.Conv2d, parts: int) -> None:
        super().__init__()
        if convolution.groups != 1 or convolution.transposed:
            raise ValueError("Only a plain convolution, with groups=1 and not transposed, can be split.")
        if not 1 <= parts <= convolution.in_channels:
            raise ValueError(f"{convolution.in_channels} input channels cannot be split in {parts}.")
        self.slices = torch.nn.ModuleList()
        for weight in convolution.weight.detach().tensor_split(parts, dim=1):
            narrow = copy.deepcopy(convolution)
            narrow.in_channels, narrow.weight = weight.shape[1], torch.nn.Parameter(weight.clone())
            if self.slices:
                narrow.bias = None
            self.slices.append(narrow)
        self.train(convolution.training)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        total, start = None, 0
        for narrow in self.slices:
            part = narrow(x[:, start : start + narrow.in_channels])
            total, start = part if total is None else total + part, start + narrow.in_channels
        return total
