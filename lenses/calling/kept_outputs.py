"""Find outputs that the script keeps, though they are the method's own memory and the next call overwrites them."""

from __future__ import annotations

from typing import Any

from torch.multiprocessing.reductions import StorageWeakRef

from observatory.schema.handovers import Run

from .order import is_equal

_FEWEST_KEPT = 3
"""A loop's variable still holds one result while the next is made, so two say nothing."""


class KeptOutputs:
    """Follows the first outputs of one method's calls, for as long as the script holds them."""

    def __init__(self) -> None:
        self._kept: list[tuple[int, StorageWeakRef]] = []
        """Each has its address, and a storage that lives for as long as the script holds a view of it."""
        self._earlier: Any = None

    def are_overwritten(self, run: Run) -> bool:
        """Says whether, with this call, several results are one piece of memory whose values have changed."""
        output: Any = next(iter(run.outputs), None)
        if not hasattr(output, "data_ptr"):
            return False
        sharing = [it for it in self._kept if it[0] == output.data_ptr() and not it[1].expired()]
        if len(sharing) < _FEWEST_KEPT - 1:
            self._earlier = output.clone()
        self._kept = [
            *sharing[: _FEWEST_KEPT - 1],
            (output.data_ptr(), StorageWeakRef(output.untyped_storage())),
        ]
        return len(self._kept) == _FEWEST_KEPT and not is_equal(self._earlier, output)
