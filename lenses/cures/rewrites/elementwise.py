"""Rewrite elementwise operators that PyTorch decomposes only into `prims`, for which no runtime has kernels."""

import torch


def hypot_by_sqrt(x: torch.Tensor, y: torch.Tensor) -> object:
    dtype = torch.result_type(x, y)
    if dtype == torch.float64:  # There is no wider type in which its squares cannot overflow.
        return NotImplemented
    x, y = x.to(dtype).double(), y.to(dtype).double()
    return torch.where(x.isinf() | y.isinf(), torch.inf, (x * x + y * y).sqrt()).to(dtype)


def exp2_by_pow(x: torch.Tensor) -> object:
    return torch.pow(2.0, x)


def erfc_by_erf(x: torch.Tensor) -> object:
    dtype = torch.result_type(x, 1.0)
    if dtype == torch.float64:
        return NotImplemented
    # Beyond 4, even float64 loses `1 - erf` to rounding, and Laplace's continued fraction takes over.
    fraction = wide = x.double()
    for term in range(8, 0, -1):
        fraction = wide + term / 2 / fraction
    tail = torch.exp(-wide * wide) / (fraction * torch.pi**0.5)
    return torch.where(wide > 4, tail, 1 - torch.erf(wide)).to(dtype)


def signbit_by_comparison(x: torch.Tensor) -> torch.Tensor:
    """A NaN counts as positive. Its sign differs between processors, and no operator can read it."""
    return (x < 0) | (1 / x < 0)  # The second tells -0 from 0.


def copysign_by_where(x: torch.Tensor, sign: torch.Tensor) -> object:
    dtype = torch.result_type(x, sign)
    dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
    size = x.to(dtype).abs()
    return torch.where(signbit_by_comparison(sign.to(dtype)), -size, size)


def fmax_by_where(x: torch.Tensor, y: torch.Tensor) -> object:
    return torch.where(x.isnan() | (y > x), y, x)


def fmin_by_where(x: torch.Tensor, y: torch.Tensor) -> object:
    return torch.where(x.isnan() | (y < x), y, x)


def fake_quantize_by_rounding(
    x: torch.Tensor, scale: torch.Tensor | float, zero: torch.Tensor | int, least: int, most: int
) -> object:
    if x.dtype == torch.float64 or (isinstance(zero, torch.Tensor) and zero.is_floating_point()):
        return NotImplemented  # PyTorch rounds these in other ways.
    scale = scale.float() if isinstance(scale, torch.Tensor) else torch.full([], scale)
    # A division would round some values to the other side than PyTorch's product does.
    steps = (x.float() * scale.reciprocal()).round() + zero
    steps = torch.where(steps.isnan(), least, steps).clamp(least, most)
    return ((steps - zero) * scale).to(x.dtype).reshape(x.shape)


def fake_quantize_channels_by_rounding(
    x: torch.Tensor, scale: torch.Tensor, zero: torch.Tensor, axis: int, least: int, most: int
) -> object:
    shape = [-1 if at == axis % x.dim() else 1 for at in range(x.dim())]
    return fake_quantize_by_rounding(x, scale.reshape(shape), zero.reshape(shape), least, most)
