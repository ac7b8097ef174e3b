"""Find the modules that are linear layers under another name, which quantizers pass over."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch.nn import Module


def disguised_linears(modules: Iterable[Module]) -> list[str]:
    """Returns the names of the classes whose every instance computes `x @ weight + bias`.

    It runs them, so it belongs in a worker.
    """
    by_class: dict[str, list[Module]] = {}
    for module in modules:
        by_class.setdefault(type(module).__name__, []).append(module)
    return [name for name, instances in by_class.items() if all(map(_is_a_transposed_linear, instances))]


def _is_a_transposed_linear(module: Module) -> bool:
    parameters = dict(module.named_parameters())
    if isinstance(module, torch.nn.Linear) or parameters.keys() != {"weight", "bias"}:
        return False
    # Any module that does something else may raise on this input.
    with torch.no_grad(), contextlib.suppress(Exception):
        weight, dice = parameters["weight"], torch.Generator().manual_seed(0)
        # Large values of both signs show an activation or a clamp.
        x = 100 * torch.randn(1, 2, len(weight), generator=dice)
        return bool(torch.allclose(module(x), x @ weight + parameters["bias"], rtol=1e-3, atol=1e-2))
    return False


def replacing(classes: Sequence[str]) -> Iterator[str]:
    """Yields the statements that put an `nn.Linear` in the place of each such module of `model`."""
    for name in classes:
        yield "for name, layer in list(model.named_modules()):"
        yield f'    if type(layer).__name__ == "{name}":  # It is a linear layer with its weight transposed.'
        yield '        linear = torch.nn.Linear(*layer.weight.shape, device="meta").train(layer.training)'
        yield "        linear.weight, linear.bias = torch.nn.Parameter(layer.weight.T.contiguous()), layer.bias"
        yield "        model.set_submodule(name, linear)"
