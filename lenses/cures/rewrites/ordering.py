"""Rewrite operators that put values in order."""

import torch


def sort_by_topk(x: torch.Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> object:
    if x.dim() == 0 or x.dtype == torch.bool:
        return NotImplemented
    size = x.shape[dim]
    values, indices = torch.topk(x, size, dim, largest=descending)
    # `topk` returns equal values in any order. A second pass restores their own.
    previous = values.index_select(dim, (torch.arange(size) - 1).clamp(min=0))
    is_new = (values != previous) & ~(values.isnan() & previous.isnan())
    order = torch.topk(is_new.long().cumsum(dim) * size + indices, size, dim, largest=False).indices
    return values, indices.gather(dim, order)


def argsort_by_topk(x: torch.Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> object:
    result = sort_by_topk(x, dim, descending)
    return result[1] if isinstance(result, tuple) else NotImplemented


def kthvalue_by_topk(x: torch.Tensor, k: int, dim: int = -1, keepdim: bool = False) -> object:
    """Like PyTorch's, it may give the index of any one of several equal values."""
    if x.dim() == 0:
        return NotImplemented
    smallest = torch.topk(x, k, dim, largest=False)
    return tuple(it.narrow(dim, k - 1, 1) if keepdim else it.select(dim, k - 1) for it in smallest)


def median_by_topk(x: torch.Tensor, dim: int, keepdim: bool = False) -> object:
    ordered = sort_by_topk(x, dim)
    if not isinstance(ordered, tuple):
        return NotImplemented
    # Where there is a NaN, the first one is the median. They are sorted last.
    size, nans = x.shape[dim], x.isnan().long().sum(dim, keepdim=True)
    middle = torch.where(nans > 0, size - nans, (size - 1) // 2)
    return tuple(it.gather(dim, middle) if keepdim else it.gather(dim, middle).squeeze(dim) for it in ordered)


def median_of_all_by_topk(x: torch.Tensor) -> object:
    if x.numel() == 0:
        return NotImplemented
    median = torch.topk(x.flatten(), (x.numel() + 1) // 2, largest=False).values[-1]
    return torch.where(x.isnan().any(), torch.nan, median) if x.is_floating_point() else median


def searchsorted_by_bisection(
    edges: torch.Tensor,
    x: torch.Tensor,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: torch.Tensor | None = None,
) -> object:
    count = edges.shape[-1]
    if not isinstance(count, int):  # The number of steps must be fixed.
        return NotImplemented
    edges = edges if sorter is None else edges.gather(-1, sorter)
    values = x.flatten() if edges.dim() == 1 else x
    values, edges = values.to(torch.result_type(edges, x)), edges.to(torch.result_type(edges, x))
    low = torch.zeros_like(values, dtype=torch.int64)
    high = low + count
    for _ in range(count.bit_length()):
        middle = (low + high) // 2
        edge = edges.gather(-1, middle.clamp(max=count - 1))
        is_below = (edge > values if right or side == "right" else edge >= values) | (low == high)
        low, high = torch.where(is_below, low, middle + 1), torch.where(is_below, middle, high)
    return low.reshape(x.shape).to(torch.int32 if out_int32 else torch.int64)
