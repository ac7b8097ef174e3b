"""Each rewrite against PyTorch's own operator, on PyTorch's own samples and on values at the ends of each dtype."""

import operator

import pytest
import torch
from torch.utils import _pytree as pytree

from observatory.lenses.cures.rewrites import FOR_INTEGERS, REWRITES

pytest.importorskip("expecttest")

EVERY = {**REWRITES, **FOR_INTEGERS}
FLOATS = (torch.float32, torch.float16, torch.float64)
DTYPES = (*FLOATS, torch.int64, torch.int32, torch.uint8, torch.bool)
OPINFO_NAMES = {
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "linalg_inv": "linalg.inv",
}
SUMS = {"conv3d", "bilinear", "avg_pool3d", "adaptive_avg_pool3d", "var_mean", "linalg_inv", "embedding_bag"}
"""Their terms are added in another order than PyTorch's, so they differ by the rounding of the largest term."""


def calls_of(op, dtype):
    """The samples of the operator's OpInfo, with the arguments that export gives it."""
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.utils._python_dispatch import TorchDispatchMode

    family, found = op.split(".")[1], []

    class Keeping(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if str(function).replace("_with_indices", "") == op:
                found.append((args, kwargs or {}))
            return function(*args, **kwargs or {})

    name = OPINFO_NAMES.get(family, family)
    for info in (it for it in op_db if it.name.removeprefix("nn.functional.") == name):
        samples = list(info.sample_inputs("cpu", dtype)) if dtype in info.supported_dtypes("cpu") else []
        for sample in samples[:: 1 + len(samples) // 60]:
            function = getattr(torch.ops.aten, family) if family.startswith("__") else info.op
            # In inference mode a composite operator is not taken apart before the mode sees it.
            with torch.inference_mode(), Keeping():
                function(sample.input, *sample.args, **sample.kwargs)
    return found


def own_calls_of(op, dtype):
    """For what has no OpInfo, and for arguments that its samples leave out."""
    x = (torch.randn(4, 50) * 20).to(dtype)
    scales, zeros = torch.tensor([0.1, 0.3, 0.02, 1.0]), torch.tensor([0, 3, -2, 1], dtype=torch.int32)
    halves = (torch.arange(-100, 100).reshape(4, 50) + 0.5).mul(scales[:, None]).to(dtype)
    ids, offsets = torch.tensor([0, 3, 1, 3, 3, 2]), torch.tensor([0, 2, 2, 3, 5])
    crowd = torch.zeros(256, dtype=torch.int64)
    match op.removeprefix("aten."):
        case "fake_quantize_per_channel_affine.default":
            return [(it, scales, zeros, 0, -128, 127) for it in (x, halves)]
        case "fake_quantize_per_tensor_affine.default":
            return [(it, 0.1, 2, -128, 127) for it in (x, halves)]
        case "fake_quantize_per_tensor_affine.tensor_qparams":
            return [(it, scales[1:2], zeros[1:2], -128, 127) for it in (x, halves)]
        case "__lshift__.Scalar" | "__rshift__.Scalar":
            return [(x, bits) for bits in (0, 1, 7, 8, 31, 32, 62, 63, 64, -1)]
        case "__lshift__.Tensor" | "__rshift__.Tensor":
            return [(x, torch.arange(start, start + 50).to(dtype)) for start in (-2, 20)]
        case "embedding_bag.padding_idx":
            return [(x, ids, offsets, False, mode, False, None, False, -1) for mode in range(3)]
        case "scatter_reduce.two":
            return [(x[0, :2], 0, crowd, x.new_ones(256), how) for how in ("sum", "mean", "amax")]
        case "exp2.default" | "erfc.default":
            return [(torch.arange(-30, 30).to(dtype),), (torch.linspace(3, 10, 99).to(dtype),)]
        case "remainder.Scalar":
            return [(x, 8), (x, -7), (x, 2.5)]
    return []


def odd_values(dtype):
    if dtype == torch.bool:
        return [[False, True]]
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return [[1, 2], [limits.min + 1, limits.max, limits.max - 1, min(2**24 + 1, limits.max), 1]]
    large = torch.finfo(dtype).max ** 0.6
    return [[1, 2], [large, -large, 1 / large, 0.0, -0.0], [torch.inf, -torch.inf], [torch.nan, torch.inf]]


def with_odd_values(op, args, dtype):
    """The arguments as they are, and then with ties, large, infinite and NaN values among their data."""
    yield args
    schema = operator.attrgetter(op)(torch.ops)._schema.arguments
    for values in odd_values(dtype):
        pool = torch.tensor(values, dtype=dtype)

        def spoilt(value, name, pool=pool):
            if name not in ("self", "other", "src", "input", "input1", "sorted_sequence", "weight"):
                return value
            if getattr(value, "dtype", None) != dtype:
                return value
            odd = pool[torch.randint(len(pool), value.shape)]
            return torch.where(torch.rand(value.shape) < 0.3, odd, value)

        yield tuple(spoilt(value, it.name) for value, it in zip(args, schema, strict=False))


def reference(op, args, kwargs):
    """PyTorch's own result. Where that depends on the processor, it is the one that PyTorch defines."""
    if op in ("aten.sort.default", "aten.argsort.default"):
        named = dict(zip(("dim", "descending"), args[1:], strict=False))
        return getattr(torch, op.split(".")[1])(args[0], stable=True, **named)
    if op.endswith("sort.stable"):
        kwargs = {**kwargs, "stable": True}
    if "per_channel" in op and args[0].is_floating_point():  # Its kernel casts to int64 before it clamps.
        args = args[0].nan_to_num(-1e4).clamp(-1e4, 1e4), *args[1:]
    return operator.attrgetter(op)(torch.ops)(*args, **kwargs)


def assert_the_same(family, args, actual, expected):
    actual, expected = pytree.tree_leaves(actual), pytree.tree_leaves(expected)
    if family in ("embedding_bag", "kthvalue"):  # PyTorch does not say what the other results hold.
        actual, expected = actual[:1], expected[:1]
    for one, other in zip(actual, expected, strict=True):
        if not other.is_floating_point() or family.startswith("fake_quantize"):
            torch.testing.assert_close(one, other, rtol=0, atol=0, equal_nan=True)
            continue
        rtol, atol = 8 * torch.finfo(other.dtype).eps, torch.finfo(other.dtype).tiny
        if family in SUMS:
            # A sum of infinities is infinite or NaN, by the order of its terms.
            one, other = (it.where(it.isfinite(), torch.nan) for it in (one, other))
        if family in (*SUMS, "logcumsumexp", "scatter_reduce") and other.numel():
            largest = max(it.nan_to_num(0, 0, 0).abs().max().item() for it in (other, args[0]) if it.numel())
            atol = 8 * rtol * largest
        torch.testing.assert_close(one, other, rtol=rtol, atol=atol, equal_nan=True)


@pytest.mark.parametrize("op", EVERY)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_rewrite_computes_what_pytorch_does_or_declines(op):
    torch.manual_seed(0)
    family, compared = op.split(".")[1], 0
    for dtype in DTYPES:
        for plain, kwargs in (*calls_of(op, dtype), *((it, {}) for it in own_calls_of(op, dtype))):
            for args in with_odd_values(op, plain, dtype):
                try:
                    expected = reference(op, args, kwargs)
                except (
                    RuntimeError,
                    NotImplementedError,
                ):  # Such as a division by zero, or a singular matrix.
                    continue
                if (actual := EVERY[op](*args, **kwargs)) is not NotImplemented:
                    assert_the_same(family, args, actual, expected)
                    compared += 1
    assert compared >= 10
