"""A patch copies these functions into the user's script. So each needs nothing but `torch` and the others.

Most stand in for operators that have no decomposition, and no kernel or only a slow one. Each computes what PyTorch
does, or else returns `NotImplemented`, which leaves that call of the operator as it is.
"""

import inspect
from collections.abc import Callable

from . import accumulating, elementwise, integers, layers, ordering

REWRITES: dict[str, Callable[..., object]] = {
    "aten.cummax.default": accumulating.cummax_by_windows,
    "aten.cummin.default": accumulating.cummin_by_windows,
    "aten.cumprod.default": accumulating.cumprod_by_masks,
    "aten.logcumsumexp.default": accumulating.logcumsumexp_by_masks,
    "aten.scatter_reduce.two": accumulating.scatter_reduce_by_masks,
    "aten.var_mean.correction": accumulating.var_and_mean_apart,
    "aten.__lshift__.Scalar": integers.left_shift_by_product,
    "aten.__lshift__.Tensor": integers.left_shift_by_product,
    "aten.__rshift__.Scalar": integers.right_shift_by_division,
    "aten.__rshift__.Tensor": integers.right_shift_by_division,
    "aten.copysign.Tensor": elementwise.copysign_by_where,
    "aten.erfc.default": elementwise.erfc_by_erf,
    "aten.exp2.default": elementwise.exp2_by_pow,
    "aten.fake_quantize_per_channel_affine.default": elementwise.fake_quantize_channels_by_rounding,
    "aten.fake_quantize_per_tensor_affine.default": elementwise.fake_quantize_by_rounding,
    "aten.fake_quantize_per_tensor_affine.tensor_qparams": elementwise.fake_quantize_by_rounding,
    "aten.fmax.default": elementwise.fmax_by_where,
    "aten.fmin.default": elementwise.fmin_by_where,
    "aten.hypot.default": elementwise.hypot_by_sqrt,
    "aten.signbit.default": elementwise.signbit_by_comparison,
    "aten.adaptive_avg_pool3d.default": layers.adaptive_avg_pool3d_in_two_steps,
    "aten.adaptive_max_pool2d.default": layers.adaptive_max_pool2d_by_windows,
    "aten.avg_pool3d.default": layers.avg_pool3d_in_two_steps,
    "aten.bilinear.default": layers.bilinear_by_matmul,
    "aten.conv3d.default": layers.conv3d_as_a_sum_of_conv2d,
    "aten.embedding_bag.padding_idx": layers.embedding_bag_by_scattering,
    "aten.linalg_inv.default": layers.inverse_by_elimination,
    "aten.max_pool3d.default": layers.max_pool3d_in_two_steps,
    "aten.argsort.default": ordering.argsort_by_topk,
    "aten.argsort.stable": ordering.argsort_by_topk,
    "aten.kthvalue.default": ordering.kthvalue_by_topk,
    "aten.median.default": ordering.median_of_all_by_topk,
    "aten.median.dim": ordering.median_by_topk,
    "aten.searchsorted.Tensor": ordering.searchsorted_by_bisection,
    "aten.sort.default": ordering.sort_by_topk,
    "aten.sort.stable": ordering.sort_by_topk,
}

FOR_INTEGERS: dict[str, Callable[..., object]] = {
    "aten.relu.default": integers.relu_by_where,
    "aten.remainder.Scalar": integers.remainder_by_floor_division,
    "aten.remainder.Tensor": integers.remainder_by_floor_division,
}
"""For operators that have kernels, of which some refuse integers or get them wrong."""


def definitions_of(function: Callable[..., object]) -> tuple[str, ...]:
    """Returns a rewrite's source, after that of the functions which it calls."""
    called = filter(inspect.isfunction, inspect.getclosurevars(function).globals.values())
    return (*(text for it in called for text in definitions_of(it)), inspect.getsource(function).strip())


def imports_of(function: Callable[..., object]) -> tuple[str, ...]:
    if any("Sequence[" in text for text in definitions_of(function)):
        return "from collections.abc import Sequence", "import torch"
    return ("import torch",)
