"""Operators that put values in order."""

import torch


def sort_by_topk(x: torch.Tensor, dim: int = -1, descending: bool = False) -> tuple[torch.Tensor, ...]:
    return tuple(torch.topk(x, x.shape[dim], dim, largest=descending))


def argsort_by_topk(x: torch.Tensor, dim: int = -1, descending: bool = False) -> torch.Tensor:
    return torch.topk(x, x.shape[dim], dim, largest=descending).indices


def kthvalue_by_topk(
    x: torch.Tensor, k: int, dim: int = -1, keepdim: bool = False
) -> tuple[torch.Tensor, ...]:
    smallest = torch.topk(x, k, dim, largest=False)
    return tuple(it.narrow(dim, k - 1, 1) if keepdim else it.select(dim, k - 1) for it in smallest)


def median_by_topk(x: torch.Tensor, dim: int, keepdim: bool = False) -> tuple[torch.Tensor, ...]:
    """Unlike PyTorch's, it takes a NaN for the largest value."""
    middle = (x.shape[dim] - 1) // 2
    smallest = torch.topk(x, middle + 1, dim, largest=False)
    return tuple(it.narrow(dim, middle, 1) if keepdim else it.select(dim, middle) for it in smallest)


def median_of_all_by_topk(x: torch.Tensor) -> torch.Tensor:
    """Unlike PyTorch's, it takes a NaN for the largest value."""
    return torch.topk(x.flatten(), (x.numel() + 1) // 2, largest=False).values[-1]


def searchsorted_by_counting(
    edges: torch.Tensor,
    x: torch.Tensor,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: torch.Tensor | None = None,
) -> torch.Tensor:
    edges = edges if edges.dim() == 1 else edges[..., None, :]
    before = edges <= x[..., None] if right or side == "right" else edges < x[..., None]
    return before.long().sum(-1).to(torch.int32 if out_int32 else torch.int64)
