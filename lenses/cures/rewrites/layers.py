"""Rewrite layers in terms of plainer ones."""

from collections.abc import Sequence

import torch


def untied(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """Each call of a layer that is called several times gets its own copy of the parameters."""
    parameters = dict(module.named_parameters(remove_duplicate=False))
    for node in module.graph.find_nodes(op="get_attr"):
        for number, user in enumerate(list(node.users)[1:] if node.target in parameters else ()):
            name = f"{node.name}_copy_{number}"
            module.register_parameter(name, torch.nn.Parameter(parameters[node.target].detach().clone()))
            with module.graph.inserting_before(user):
                copy = module.graph.get_attr(name)
            copy.meta = dict(node.meta)
            user.replace_input_with(node, copy)
    module.recompile()
    return module


def embedding_bag_by_scattering(
    weight: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: torch.Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> object:
    at = torch.arange(indices.shape[0])
    ends = offsets[1:] if include_last_offset else torch.cat([offsets[1:], at[-1:] + 1])
    member = (at >= offsets[: ends.shape[0], None]) & (at < ends[:, None])
    if padding_idx is not None:
        member = member & (indices != padding_idx % weight.shape[0])
    counts = member.long().sum(1, keepdim=True)
    rows = torch.nn.functional.embedding(indices, weight)
    if mode == 2:
        # PyTorch's maximum is NaN only where the bag's first row is.
        first = rows[member.long().argmax(1)]
        largest = torch.where(member[..., None] & ~rows.isnan(), rows, -torch.inf).amax(1)
        bags = torch.where(counts > 0, torch.where(first.isnan(), first, largest), 0)
    else:
        rows = rows.to(torch.promote_types(weight.dtype, torch.float32))
        rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
        rows = torch.where(member.any(0)[:, None], rows, 0)
        bag_of_row = member.long().argmax(0)[:, None].expand_as(rows)
        bags = rows.new_zeros(ends.shape[0], weight.shape[1]).scatter_add(0, bag_of_row, rows)
        bags = bags / counts.clamp(min=1) if mode == 1 else bags
    # The last three serve only the backward pass.
    return bags.to(weight.dtype), indices, offsets, offsets


def for_each_of_three(*arguments: Sequence[int]) -> list[list[int]]:
    """One number stands for all three dimensions."""
    return [list(it) * (3 // len(it)) for it in arguments]


def max_pool3d_in_two_steps(
    x: torch.Tensor,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> object:
    pool = torch.nn.functional.max_pool2d
    size, step, padding, dilation = for_each_of_three(size, stride or size, padding, dilation)
    planes = pool(x.flatten(0, -4), size[1:], step[1:], padding[1:], dilation[1:], ceil_mode)
    pooled = pool(
        planes.flatten(-2)[:, None], (size[0], 1), (step[0], 1), (padding[0], 0), (dilation[0], 1), ceil_mode
    )
    return pooled.reshape(*x.shape[:-3], pooled.shape[-2], *planes.shape[-2:])


def avg_pool3d_in_two_steps(
    x: torch.Tensor,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> object:
    if divisor_override or not x.is_floating_point():  # Integers would be rounded twice.
        return NotImplemented
    pool = torch.nn.functional.avg_pool2d
    size, step, padding = for_each_of_three(size, stride or size, padding)
    planes = pool(x.flatten(0, -4), size[1:], step[1:], padding[1:], ceil_mode, count_include_pad)
    pooled = pool(
        planes.flatten(-2)[:, None], (size[0], 1), (step[0], 1), (padding[0], 0), ceil_mode, count_include_pad
    )
    return pooled.reshape(*x.shape[:-3], pooled.shape[-2], *planes.shape[-2:])


def adaptive_avg_pool3d_in_two_steps(x: torch.Tensor, size: list[int]) -> torch.Tensor:
    planes = torch.nn.functional.adaptive_avg_pool2d(x.flatten(0, -4), size[1:])
    pooled = torch.nn.functional.adaptive_avg_pool2d(
        planes.flatten(-2)[:, None], (size[0], size[1] * size[2])
    )
    return pooled.reshape(*x.shape[:-3], *size)


def conv3d_as_a_sum_of_conv2d(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> object:
    if x.dim() == 4 or x.dtype not in (torch.float32, torch.float64):  # Each part would be rounded.
        return NotImplemented
    stride, padding, dilation = for_each_of_three(stride, padding, dilation)
    frames = torch.nn.functional.pad(x, (0, 0, 0, 0, padding[0], padding[0])).transpose(1, 2)
    span = frames.shape[1] - dilation[0] * (weight.shape[2] - 1)
    parts = []
    for tap in range(weight.shape[2]):
        taken = frames[:, tap * dilation[0] : tap * dilation[0] + span : stride[0]].flatten(0, 1)
        kernel, shift = weight[:, :, tap].contiguous(), None if tap else bias
        parts.append(
            torch.conv2d(taken.contiguous(), kernel, shift, stride[1:], padding[1:], dilation[1:], groups)
        )
    return sum(parts[1:], parts[0]).unflatten(0, (x.shape[0], -1)).transpose(1, 2).contiguous()


def adaptive_max_pool2d_by_windows(x: torch.Tensor, size: list[int]) -> object:
    (height, width), pool = x.shape[-2:], torch.ops.aten.max_pool2d_with_indices
    if height % size[0] == 0 and width % size[1] == 0:
        return pool(x, (height // size[0], width // size[1]))

    def windows(length: int, count: int) -> torch.Tensor:
        """Returns the positions in each window. A shorter one repeats its last, so that all have one size."""
        window = torch.arange(count)[:, None]
        first, last = window * length // count, ((window + 1) * length - 1) // count
        return torch.minimum(first + torch.arange(length // count + 2), last)

    rows, columns = windows(height, size[0]), windows(width, size[1])
    places = (rows.reshape(-1, 1) * width + columns.flatten()).flatten()
    spread = x.flatten(-2).index_select(-1, places).unflatten(-1, (rows.numel(), columns.numel()))
    values, at = pool(spread, (rows.shape[1], columns.shape[1]))
    return values, places[at]


def bilinear_by_matmul(
    left: torch.Tensor, right: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> object:
    if left.dtype not in (torch.float32, torch.float64):  # The products would be rounded, or overflow.
        return NotImplemented
    pairs = (left[..., None] * right[..., None, :]).flatten(-2)
    return torch.nn.functional.linear(pairs, weight.flatten(1), bias)


def inverse_by_elimination(x: torch.Tensor) -> object:
    """Gauss-Jordan with partial pivoting. It is unrolled, so it takes only small matrices of a fixed size."""
    size = x.shape[-1]
    if not isinstance(size, int) or size > 32 or x.is_complex():
        return NotImplemented
    at, identity = torch.arange(size)[:, None], torch.eye(size, dtype=x.dtype)
    rows = torch.cat([x, identity.expand_as(x)], -1)
    for step in range(size):
        best = torch.where(at >= step, rows[..., step, None].abs(), -1).argmax(-2, keepdim=True)
        pivot = torch.where(at == best, rows, 0).sum(-2, keepdim=True)
        rows = torch.where(at == best, rows[..., step, None, :], rows)
        pivot = pivot / pivot[..., step, None]
        rows = torch.where(at == step, pivot, rows - rows[..., step, None] * pivot)
    return rows[..., size:].contiguous()
