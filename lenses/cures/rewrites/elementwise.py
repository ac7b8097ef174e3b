"""Elementwise operators that PyTorch decomposes only into `prims`, for which no runtime has kernels."""

import torch


def hypot_by_sqrt(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return (x.float().square() + y.float().square()).sqrt().to(x.dtype)


def exp2_by_exp(x: torch.Tensor) -> torch.Tensor:
    return torch.exp(x * 0.6931471805599453)


def erfc_by_erf(x: torch.Tensor) -> torch.Tensor:
    return 1 - torch.erf(x)


def signbit_by_comparison(x: torch.Tensor) -> torch.Tensor:
    return (x < 0) | (1 / x < 0)  # The second tells -0 from 0.


def copysign_by_where(x: torch.Tensor, sign: torch.Tensor) -> torch.Tensor:
    return torch.where((sign < 0) | (1 / sign < 0), -x.abs(), x.abs())  # The second tells -0 from 0.


def fmax_by_where(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.where(x.isnan() | (y > x), y, x)


def fmin_by_where(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.where(x.isnan() | (y < x), y, x)


def left_shift_by_product(x: torch.Tensor, bits: torch.Tensor | int) -> torch.Tensor:
    return x * torch.full_like(x, 2).pow(bits)


def right_shift_by_division(x: torch.Tensor, bits: torch.Tensor | int) -> torch.Tensor:
    return x.div(torch.full_like(x, 2).pow(bits), rounding_mode="floor")


def fake_quantize_by_rounding(
    x: torch.Tensor, scale: torch.Tensor | float, zero: torch.Tensor | int, least: int, most: int
) -> torch.Tensor:
    return (((x / scale).round() + zero).clamp(least, most) - zero) * scale


def fake_quantize_channels_by_rounding(
    x: torch.Tensor, scale: torch.Tensor, zero: torch.Tensor, axis: int, least: int, most: int
) -> torch.Tensor:
    shape = [-1 if at == axis % x.dim() else 1 for at in range(x.dim())]
    scale, zero = scale.reshape(shape), zero.reshape(shape)
    return (((x / scale).round() + zero).clamp(least, most) - zero) * scale
