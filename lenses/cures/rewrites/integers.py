"""Rewrite operators on integers. None goes through a float, which holds integers exactly only up to 2**24."""

import torch


def left_shift_by_product(x: torch.Tensor, bits: torch.Tensor | int) -> object:
    dtype = torch.result_type(x, bits)
    bits = bits.to(dtype).long() if isinstance(bits, torch.Tensor) else torch.full([], bits)
    # 2**63 is beyond int64, so the last bit is a step of its own.
    shifted = x.to(dtype).long() * 2 ** bits.clamp(0, 62) * (1 + (bits == 63).long())
    return torch.where((bits < 0) | (bits > 63), 0, shifted).to(dtype)


def right_shift_by_division(x: torch.Tensor, bits: torch.Tensor | int) -> object:
    dtype = torch.result_type(x, bits)
    bits = bits.to(dtype).long() if isinstance(bits, torch.Tensor) else torch.full([], bits)
    wide = x.to(dtype).long()
    shifted = wide.div(2 ** bits.clamp(0, 62), rounding_mode="floor")
    # Once every bit is shifted out, only the sign is left.
    return torch.where((bits < 0) | (bits > 62), -(wide < 0).long(), shifted).to(dtype)


def remainder_by_floor_division(x: torch.Tensor, divisor: torch.Tensor | int) -> object:
    if x.dtype == torch.bool or torch.result_type(x, divisor).is_floating_point:
        return NotImplemented
    return x - x.div(divisor, rounding_mode="floor") * divisor


def relu_by_where(x: torch.Tensor) -> object:
    if x.is_floating_point():
        return NotImplemented
    return torch.where(x > 0, x, torch.zeros_like(x))
