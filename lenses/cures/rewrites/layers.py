"""Layers, in terms of plainer ones."""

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


def embedding_bag_by_matmul(
    weight: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: torch.Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[torch.Tensor, ...]:
    rows, at = torch.nn.functional.embedding(indices, weight), torch.arange(indices.shape[0])
    ends = offsets if include_last_offset else torch.cat([offsets, at[-1:] + 1])
    member = (
        (at >= ends[:-1, None])
        & (at < ends[1:, None])
        & (indices != (-1 if padding_idx is None else padding_idx))
    )
    shares = member.to(weight.dtype) * (1 if per_sample_weights is None else per_sample_weights)
    counts = shares.sum(1, keepdim=True)
    if mode == 2:
        bags = torch.where(counts > 0, torch.where(member[..., None], rows, -torch.inf).amax(1), 0)
    else:
        bags = shares @ rows / (counts.clamp(min=1) if mode == 1 else 1)
    return bags, indices, offsets, offsets  # The last three serve only the backward pass.


def max_pool3d_in_two_steps(
    x: torch.Tensor,
    size: list[int],
    stride: list[int] | None = None,
    padding: tuple[int, ...] = (0, 0, 0),
    dilation: tuple[int, ...] = (1, 1, 1),
    ceil_mode: bool = False,
) -> torch.Tensor:
    pool, step = torch.nn.functional.max_pool2d, stride or size
    planes = pool(x.flatten(0, -4), size[1:], step[1:], padding[1:], dilation[1:], ceil_mode)
    pooled = pool(
        planes.flatten(-2)[:, None], (size[0], 1), (step[0], 1), (padding[0], 0), (dilation[0], 1), ceil_mode
    )
    return pooled.reshape(*x.shape[:-3], -1, *planes.shape[-2:])


def avg_pool3d_in_two_steps(
    x: torch.Tensor,
    size: list[int],
    stride: list[int] | None = None,
    padding: tuple[int, ...] = (0, 0, 0),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> torch.Tensor:
    pool, step = torch.nn.functional.avg_pool2d, stride or size
    planes = pool(x.flatten(0, -4), size[1:], step[1:], padding[1:], ceil_mode, count_include_pad)
    pooled = pool(
        planes.flatten(-2)[:, None], (size[0], 1), (step[0], 1), (padding[0], 0), ceil_mode, count_include_pad
    )
    return pooled.reshape(*x.shape[:-3], -1, *planes.shape[-2:])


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
    stride: tuple[int, ...] = (1, 1, 1),
    padding: tuple[int, ...] = (0, 0, 0),
    dilation: tuple[int, ...] = (1, 1, 1),
    groups: int = 1,
) -> torch.Tensor:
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


def adaptive_max_pool2d_by_windows(x: torch.Tensor, size: list[int]) -> tuple[torch.Tensor, ...]:
    (height, width), (rows, columns) = x.shape[-2:], size
    if height % rows == 0 and width % columns == 0:
        return tuple(torch.ops.aten.max_pool2d_with_indices(x, (height // rows, width // columns)))

    def pooled(planes: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        length = planes.shape[-1]
        at, window = torch.arange(length), torch.arange(count)[:, None]
        inside = ((at + 1) * count > window * length) & (at * count < (window + 1) * length)
        windows = torch.where(inside, planes[..., None, :], -torch.inf)
        # XNNPACK takes a 4-D `max` whose indices go unused, and then cannot compile it.
        return windows.amax(-1), windows.argmax(-1)

    across, column = pooled(x, columns)
    values, row = (it.mT.contiguous() for it in pooled(across.mT, rows))
    return values, row * width + column.gather(-2, row)


def bilinear_by_matmul(
    left: torch.Tensor, right: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    pairs = (left[..., None] * right[..., None, :]).flatten(-2)
    return torch.nn.functional.linear(pairs, weight.flatten(1), bias)


def inverse_by_elimination(x: torch.Tensor) -> torch.Tensor:
    """Gauss-Jordan with partial pivoting, unrolled. It is meant for small matrices."""
    size = x.shape[-1]
    at, identity = torch.arange(size)[:, None], torch.eye(size, dtype=x.dtype)
    rows = torch.cat([x, identity.expand_as(x)], -1)
    for step in range(size):
        best = torch.where(at >= step, rows[..., step, None].abs(), -1).argmax(-2, keepdim=True)
        pivot = ((at == best) * rows).sum(-2, keepdim=True)
        rows = torch.where(at == best, rows[..., step, None, :], rows)
        pivot = pivot / pivot[..., step, None]
        rows = torch.where(at == step, pivot, rows - rows[..., step, None] * pivot)
    return rows[..., size:].contiguous()
