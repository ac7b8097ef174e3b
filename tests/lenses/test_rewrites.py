"""Each rewrite, run by ExecuTorch, against the operator that it stands in for."""

import operator

import pytest
import torch
from executorch.exir import to_edge
from torch import nn
from torch.utils._pytree import tree_leaves

from observatory.lenses.cures.rewrites import FOR_INTEGERS, REWRITES, definitions_of, imports_of
from tests.support.models import Apply, load, to_xnnpack

torch.manual_seed(0)
NOISE = torch.randn(4, 5)
TIES = torch.tensor([[2, 2, 1, 3, 3], [0, -4, -4, 5, 0]])
ODD = torch.tensor([0.0, -0.0, torch.nan, -2.5, 3.0, torch.inf])
LARGE = torch.tensor([2**63 - 1, -(2**63) + 1, 2**24 + 1, -(10**9) - 5, 3])
GAPS = torch.tensor([[1, torch.nan, 3, torch.nan, -torch.inf, 3], [2, 2, torch.inf, 2, -1e30, 2]])
TARGETS = torch.tensor([[0, 0, 2, 2, 3], [2, 0, 0, 1, 3], [0, 3, 3, 1, 3]])
MATRICES = torch.stack([torch.eye(3).flip(0), torch.randn(3, 3)])
SCALES, ZEROS = torch.tensor([0.1, 0.3, 0.02, 1.0]), torch.tensor([0, 3, -2, 1], dtype=torch.int32)
BILINEAR = nn.Bilinear(2, 3, 4).requires_grad_(False)


def scattered(x):
    return [
        x.scatter_reduce(0, TARGETS, x.flip(1), reduce, include_self=own)
        for reduce in ("sum", "mean", "prod", "amax", "amin")
        for own in (True, False)
    ]


def searched(x):
    edges = torch.tensor([-4, 0, 2, 2])
    rows = torch.stack([edges, edges + 1])
    return torch.searchsorted(edges, x), torch.searchsorted(rows, x, side="right", out_int32=True)


def fake_quantized(x):
    return (
        torch.fake_quantize_per_tensor_affine(x, 0.1, 2, -8, 7),
        torch.fake_quantize_per_tensor_affine(x, SCALES[1:2], ZEROS[1:2], -8, 7),
        torch.fake_quantize_per_channel_affine(x, SCALES, ZEROS, 0, -8, 7),
    )


CASES = {
    "sort": (lambda x: (*x.sort(0), x.argsort(descending=True)), NOISE),
    "rank": (lambda x: (x.median(), *x.median(0), *x.median(-1, True), *x.kthvalue(2)), NOISE),
    "sort, ties and NaN": (lambda x: (*x.sort(), x.argsort(descending=True, stable=True)), GAPS),
    "rank, ties and NaN": (lambda x: (x.median(), x[1].median(), *x.median(0), *x.median(-1, True)), GAPS),
    "search for NaN": (lambda x: torch.searchsorted(x.sort().values, x.flip(0)), GAPS),
    "running extremes of NaN": (lambda x: (*x.cummax(1), *x.cummin(1), x.cumprod(1)), GAPS),
    "scatter infinities": (
        lambda x: x.scatter_reduce(0, TARGETS[0], x[:5].clamp(max=0) - torch.inf, "amax"),
        GAPS[1],
    ),
    "large integers": (lambda x: (x % 8, x % -7, x % x.flip(0), x.relu(), x >> 63, x >> 62, x << 63), LARGE),
    "the top bit": (lambda x: (x >> 31, x << 31, x >> x, x.copysign(-x)), torch.tensor([-1, 5, 31]).int()),
    "far ends": (lambda x: (x.hypot(x.flip(0)), x.exp2(), (x + 5).erfc() * 1e29), GAPS),
    "a negative padding index": (
        lambda x: nn.functional.embedding_bag(x, GAPS.T, mode="mean", padding_idx=-1),
        torch.tensor([[0, 5], [5, 5], [2, 1]]),
    ),
    "search": (searched, TIES),
    "running extremes": (lambda x: (*x.cummax(1), *x.cummin(-1), *x.cummax(0)), TIES),
    "extremes without indices": (lambda x: (x.cummax(-1).values, x.cummin(1).values), torch.randn(2, 3, 5)),
    "adaptive max without indices": (nn.AdaptiveMaxPool2d((3, 4)), torch.randn(2, 7, 6)),
    "running products": (lambda x: (x.cumprod(0), (x > 0).cumprod(1), (x * 50).logcumsumexp(0)), NOISE),
    "moments": (lambda x: (*torch.var_mean(x, correction=0), *torch.var_mean(x, 1, correction=1)), NOISE),
    "scatter": (scattered, NOISE),
    "scatter integers": (scattered, (NOISE * 4).long()),
    "elementwise": (lambda x: (x.hypot(x[0]), x.exp2(), x.erfc()), NOISE),
    "odd values": (lambda x: (x.signbit(), x.flip(0).copysign(x), x.fmax(x.flip(0)), x.fmin(x.flip(0))), ODD),
    "shifts": (lambda x: (x << 3, x >> 1, x << x.abs(), x >> x.abs()), TIES),
    "fake quantization": (fake_quantized, NOISE),
    "inverse": (torch.linalg.inv, MATRICES),
    "bilinear": (lambda x: BILINEAR(x[:, :2], x[:, 2:]), NOISE),
    **{
        f"bags, {mode}": (nn.EmbeddingBag(9, 3, mode=mode, padding_idx=1), torch.tensor([[1, 1], [2, 7]]))
        for mode in ("sum", "mean", "max")
    },
    "max pool": (nn.MaxPool3d((2, 3, 2), padding=1, ceil_mode=True), torch.randn(2, 3, 5, 7, 6)),
    "average pool": (nn.AvgPool3d(3, (1, 2, 2), 1, count_include_pad=False), torch.randn(3, 5, 7, 6)),
    "convolution": (
        nn.Conv3d(4, 2, (3, 1, 2), (2, 1, 1), (1, 0, 1), (2, 1, 1), 2),
        torch.randn(2, 4, 9, 3, 4),
    ),
    "adaptive average": (nn.AdaptiveAvgPool3d((2, 3, 4)), torch.randn(1, 3, 5, 7, 6)),
    "adaptive max, even": (nn.AdaptiveMaxPool2d((2, 3), return_indices=True), torch.randn(1, 2, 4, 6)),
    "adaptive max, uneven": (nn.AdaptiveMaxPool2d((3, 4), return_indices=True), torch.randn(2, 2, 7, 6)),
}


def as_pasted(rewrite):
    exec("\n".join((*imports_of(rewrite), *definitions_of(rewrite))), names := {})
    return names[rewrite.__name__]


@pytest.mark.parametrize("lower", [to_edge, to_xnnpack])
@pytest.mark.parametrize("function, x", CASES.values(), ids=CASES)
def test_an_operator_without_a_kernel_runs_once_it_is_rewritten(function, x, lower):
    table = {
        operator.attrgetter(op)(torch.ops): as_pasted(it) for op, it in (REWRITES | FOR_INTEGERS).items()
    }
    rewritten = torch.export.export(Apply(function), (x,)).run_decompositions(table)
    outputs = load(lower(rewritten).to_executorch()).execute([x])
    torch.testing.assert_close(outputs, tree_leaves(function(x)), equal_nan=True)
