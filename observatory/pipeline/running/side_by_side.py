"""Make one call of two forms of a module, and see at which of its parts they begin to differ."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from observatory.pipeline.judging.measure import gap_between, leaves
from observatory.schema.gaps import QUARTER_DB, rank

if TYPE_CHECKING:
    from torch import Tensor

    from observatory.pipeline.keeping.models import RunningModel


@contextlib.contextmanager
def module_outputs(model: RunningModel) -> Iterator[dict[str, Tensor]]:
    """Gives a dict that fills with each module's first result, in the order in which they return."""
    found: dict[str, Tensor] = {}

    def note(path: str, result: Any) -> None:
        for value in leaves(result)[:1]:
            found.setdefault(path, value.clone())

    with contextlib.ExitStack() as hooks:
        for path, module in model.module.named_modules():
            hooks.enter_context(module.register_forward_hook(lambda _, __, out, at=path: note(at, out)))
        yield found


def first_to_differ(wanted: dict[str, Tensor], got: dict[str, Tensor]) -> tuple[str, float] | None:
    """Returns the first module that has a quarter of the error with which the model ends, and its SQNR."""
    alike = [
        path for path, it in wanted.items() if path in got and got[path].shape == it.shape and it.numel()
    ]
    figures = {path: gap_between(wanted[path], got[path]).sqnr for path in alike}
    bound = max(rank(figures.get("", 0.0)), 0.0) + QUARTER_DB
    return next(((path, sqnr) for path, sqnr in figures.items() if path and rank(sqnr) < bound), None)
