"""Operators that accumulate along a dimension. Most of these take memory by the square of its size."""

import torch


def cummax_by_windows(x: torch.Tensor, dim: int) -> tuple[torch.Tensor, ...]:
    at = torch.arange(x.shape[dim])
    windows = x.movedim(dim, -1)[..., (at[:, None] - at).clamp(min=0)]
    # XNNPACK takes a 4-D `max` whose indices go unused, and then cannot compile it.
    values, back = windows.amax(-1), windows.argmax(-1)
    return values.movedim(-1, dim).contiguous(), (at - back).movedim(-1, dim).contiguous()


def cummin_by_windows(x: torch.Tensor, dim: int) -> tuple[torch.Tensor, ...]:
    at = torch.arange(x.shape[dim])
    values, back = x.movedim(dim, -1)[..., (at[:, None] - at).clamp(min=0)].min(-1)
    return values.movedim(-1, dim).contiguous(), (at - back).movedim(-1, dim).contiguous()


def cumprod_by_masks(x: torch.Tensor, dim: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    at = torch.arange(x.shape[dim])
    so_far = torch.where(at[:, None] >= at, x.movedim(dim, -1)[..., None, :], 1)
    return so_far.prod(-1, dtype=dtype).movedim(-1, dim).contiguous()


def logcumsumexp_by_masks(x: torch.Tensor, dim: int) -> torch.Tensor:
    at = torch.arange(x.shape[dim])
    so_far = torch.where(at[:, None] >= at, x.movedim(dim, -1)[..., None, :], -torch.inf)
    return so_far.logsumexp(-1).movedim(-1, dim).contiguous()


def var_and_mean_apart(
    x: torch.Tensor, dim: list[int] | None = None, correction: float | None = None, keepdim: bool = False
) -> tuple[torch.Tensor, ...]:
    every = dim or list(range(x.dim()))
    return x.var(every, correction=correction, keepdim=keepdim), x.mean(every, keepdim)


def scatter_reduce_by_masks(
    x: torch.Tensor,
    dim: int,
    index: torch.Tensor,
    source: torch.Tensor,
    reduce: str,
    include_self: bool = True,
) -> torch.Tensor:
    source = source[tuple(map(slice, index.shape))]
    counts = torch.zeros_like(x).scatter_add(dim, index, torch.ones_like(source))
    if reduce in ("sum", "mean"):
        result = (x if include_self else torch.zeros_like(x)).scatter_add(dim, index, source)
        if reduce == "mean":
            rounding = None if x.is_floating_point() else "floor"
            result = result.div((counts + int(include_self)).clamp(min=1), rounding_mode=rounding)
    else:
        limits = torch.finfo(x.dtype) if x.is_floating_point() else torch.iinfo(x.dtype)
        neutral = {"prod": 1, "amax": limits.min, "amin": limits.max}[reduce]
        lands = index.movedim(dim, -1)[..., None, :] == torch.arange(x.shape[dim])[:, None]
        members = torch.where(lands, source.movedim(dim, -1)[..., None, :], neutral)
        members = torch.cat([members, x.movedim(dim, -1)[..., None]], -1) if include_self else members
        result = getattr(members, reduce)(-1).movedim(-1, dim).to(x.dtype)
    return torch.where(counts > 0, result, x).contiguous()
