"""Keep private copies of the user's tensors, so that later changes do not reach a replay."""

from __future__ import annotations

import ctypes
import itertools
import mmap
import tempfile
import weakref
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import is_traceable_wrapper_subclass, transform_subclass

from observatory.pipeline.samples import NotReplayable
from observatory.schema.words import size

_PROBED_VALUES = 8
"""A few values tell most tensors apart, so only likely twins are compared in full."""
_PLAIN = (Tensor, torch.nn.Parameter)
_KEPT_IN_MEMORY = 64 * 2**20
"""A small model stays in memory, where copying is quickest, and a large one adds no more than this."""
_SMALLEST_SPILLED = 2**20
"""A smaller tensor is not worth a file and a mapping of its own."""
_GIVE_BACK = getattr(mmap, "MADV_DONTNEED", None)

_mapped: set[int] = set()
"""These are the addresses of the copies that are mapped from files."""


class TensorStore:
    """Holds each distinct tensor once, for as long as something else refers to the copy.

    The first few megabytes stay in memory. The rest is mapped from files, and takes memory only while it is read.
    """

    def __init__(self, budget_bytes: float) -> None:
        self.budget = budget_bytes
        self.used = 0
        self._by_content: weakref.WeakValueDictionary[Hashable, Tensor] = weakref.WeakValueDictionary()
        self._by_identity: dict[int, tuple[weakref.ref[Tensor], Hashable, weakref.ref[Tensor]]] = {}

    def keep(self, tensor: Tensor, quickly: bool = False) -> Tensor:
        """`quickly` trusts the version counter, which misses only edits through `.data`."""
        if tensor.is_meta or is_fake(tensor):
            raise NotReplayable("its tensors have no data")
        if is_traceable_wrapper_subclass(tensor):
            return transform_subclass(tensor.detach(), lambda _, inner: self.keep(inner, quickly))
        if type(tensor) not in _PLAIN or tensor.layout != torch.strided or tensor.is_quantized:
            self._check_budget(count := tensor.numel() * tensor.element_size())
            return self._charged(tensor.detach().clone().cpu(), count)
        mark = (None if tensor.is_inference() else tensor._version, tensor.data_ptr())
        known = self._by_identity.get(id(tensor))
        if (
            quickly
            and known
            and known[0]() is tensor
            and known[1] == mark
            and (kept := known[2]()) is not None
        ):
            return kept
        kept = self._keep_content(tensor.detach())
        marks, key = self._by_identity, id(tensor)
        marks[key] = weakref.ref(tensor, lambda _: marks.pop(key, None)), mark, weakref.ref(kept)
        return kept

    def values(self, values: Sequence[Any]) -> list[Any]:
        return [self.keep(value) if isinstance(value, Tensor) else value for value in values]

    def _keep_content(self, tensor: Tensor) -> Tensor:
        flat = tensor.reshape(-1)
        probe = repr(flat[:: max(1, len(flat) // _PROBED_VALUES)].tolist())
        key = (tensor.shape, tensor.stride(), tensor.dtype, probe)
        for variant in itertools.count():
            if (kept := self._by_content.get((key, variant))) is None:
                break
            if same(kept, tensor.cpu()):
                return kept
        self._check_budget(tensor.nbytes)
        is_large = tensor.nbytes >= _SMALLEST_SPILLED and self.used + tensor.nbytes > _KEPT_IN_MEMORY
        kept = _spilled(tensor.cpu()) if is_large and tensor.is_contiguous() else tensor.to("cpu", copy=True)
        self._by_content[key, variant] = kept
        return self._charged(kept, tensor.nbytes)

    def _charged(self, tensor: Tensor, count: int) -> Tensor:
        """Counts a tensor against the budget while it lives."""
        self.used += count
        weakref.finalize(tensor, self._refund, count).atexit = False
        return tensor

    def _check_budget(self, count: int) -> None:
        if self.used + count > self.budget:
            raise NotReplayable(f"its copy would not fit in {size(self.budget)}; raise `accuracy.memory_mb`")

    def _refund(self, count: int) -> None:
        self.used -= count


def _spilled(tensor: Tensor) -> Tensor:
    """Returns a copy that is mapped from a file. The file is removed at once, so not even a kill leaves it behind."""
    try:
        with tempfile.TemporaryDirectory(prefix="observatory-", ignore_cleanup_errors=True) as folder:
            file = Path(folder, "tensor")
            file.write_bytes(tensor.reshape(-1).view(torch.uint8).numpy().data)
            storage = torch.UntypedStorage.from_file(str(file), shared=False, nbytes=tensor.nbytes)
    except OSError as error:
        raise NotReplayable(f"its copy cannot be written to the temporary folder: {error.strerror}") from None
    copy = torch.empty(0, dtype=tensor.dtype).set_(storage, 0, tensor.shape, tensor.stride())
    _mapped.add(copy.data_ptr())
    weakref.finalize(copy, _mapped.discard, copy.data_ptr()).atexit = False
    return copy


def release(value: Any) -> None:
    """Gives back the memory that reading a mapped copy took."""
    if _mapped and _GIVE_BACK and type(value) in _PLAIN and value.data_ptr() in _mapped:
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(value.data_ptr()), ctypes.c_size_t(value.nbytes), _GIVE_BACK
        )


def same(kept: Tensor, other: Tensor) -> bool:
    if kept.shape != other.shape or kept.dtype != other.dtype:
        return False
    equal = torch.equal(kept, other) or (
        kept.isnan().any() and torch.allclose(kept, other, rtol=0, atol=0, equal_nan=True)
    )
    release(kept)
    return bool(equal)


def copies(values: Sequence[Any]) -> list[Any]:
    """Copies the tensors among the inputs of a call that may write to them."""
    return [value.clone() if isinstance(value, Tensor) else value for value in values]
