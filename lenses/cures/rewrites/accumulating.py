"""Rewrite operators that accumulate along a dimension. Most of these take memory by the square of its size."""

import torch


def cummax_by_windows(x: torch.Tensor, dim: int) -> object:
    if x.dim() == 0 or x.numel() == 0 or x.dtype == torch.bool:
        return NotImplemented
    at = torch.arange(x.shape[dim])
    windows = x.movedim(dim, -1)[..., (at[:, None] - at).clamp(min=0)]
    # XNNPACK takes a 4-D `max` whose indices go unused, and then cannot compile it.
    values, back = windows.amax(-1), windows.argmax(-1)
    return values.movedim(-1, dim).contiguous(), (at - back).movedim(-1, dim).contiguous()


def cummin_by_windows(x: torch.Tensor, dim: int) -> object:
    if x.dim() == 0 or x.numel() == 0 or x.dtype == torch.bool:
        return NotImplemented
    at = torch.arange(x.shape[dim])
    windows = x.movedim(dim, -1)[..., (at[:, None] - at).clamp(min=0)]
    values, back = windows.amin(-1), windows.argmin(-1)
    return values.movedim(-1, dim).contiguous(), (at - back).movedim(-1, dim).contiguous()


def cumprod_by_masks(x: torch.Tensor, dim: int, dtype: torch.dtype | None = None) -> object:
    if x.dim() == 0 or x.is_complex():
        return NotImplemented
    dtype = dtype or (x.dtype if x.is_floating_point() else torch.int64)
    # Like PyTorch, it keeps the running product wide, so that it can come back from beyond float32's range.
    wide = x.to(dtype).to(torch.float64 if dtype.is_floating_point else torch.int64)
    at = torch.arange(x.shape[dim])
    so_far = torch.where(at[:, None] >= at, wide.movedim(dim, -1)[..., None, :], 1)
    return so_far.prod(-1).to(dtype).movedim(-1, dim).contiguous()


def logcumsumexp_by_masks(x: torch.Tensor, dim: int) -> object:
    if x.dim() == 0 or x.is_complex():
        return NotImplemented
    at = torch.arange(x.shape[dim])
    so_far = torch.where(at[:, None] >= at, x.movedim(dim, -1)[..., None, :], -torch.inf)
    return so_far.logsumexp(-1).movedim(-1, dim).contiguous()


def var_and_mean_apart(
    x: torch.Tensor, dim: list[int] | None = None, correction: float | None = None, keepdim: bool = False
) -> object:
    every = dim or list(range(x.dim()))
    return x.var(every, correction=correction, keepdim=keepdim), x.mean(every, keepdim)


def scatter_reduce_by_masks(
    x: torch.Tensor,
    dim: int,
    index: torch.Tensor,
    source: torch.Tensor,
    reduce: str,
    include_self: bool = True,
) -> object:
    if x.dim() == 0 or index.numel() == 0 or x.dtype == torch.bool or x.is_complex():
        return NotImplemented
    source = source[tuple(map(slice, index.shape))]
    counts = torch.zeros_like(x, dtype=torch.int64).scatter_add(dim, index, torch.ones_like(index).long())
    if reduce in ("sum", "mean"):
        result = (x if include_self else torch.zeros_like(x)).scatter_add(dim, index, source)
        if reduce == "mean":
            divisor = (counts + int(include_self)).to(x.dtype)
            rounding = None if x.is_floating_point() else "floor"
            result = result.div(torch.where(divisor == 0, 1, divisor), rounding_mode=rounding)
        return torch.where(counts > 0, result, x).contiguous()
    if index.movedim(dim, -1).shape[:-1] != x.movedim(dim, -1).shape[:-1]:
        return NotImplemented
    least, most = -torch.inf, torch.inf
    if not x.is_floating_point():
        least, most = torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max
    neutral = torch.full([1], {"prod": 1, "amax": least, "amin": most}[reduce], dtype=x.dtype)
    lands = index.movedim(dim, -1)[..., None, :] == torch.arange(x.shape[dim])[:, None]
    members = torch.where(lands, source.movedim(dim, -1)[..., None, :], neutral)
    members = torch.cat([x.movedim(dim, -1)[..., None], members], -1) if include_self else members
    result = getattr(members, reduce)(-1).movedim(-1, dim).to(x.dtype)
    return torch.where(counts > 0, result, x).contiguous()
