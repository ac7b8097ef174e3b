"""Wrap a hooked function so that it can be copied and pickled like the plain one, which wrapt's own wrapper cannot."""

from __future__ import annotations

import copy
import pkgutil
from typing import Any

import wrapt


class _Bound(wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
    def __reduce_ex__(self, protocol: Any) -> Any:
        if hasattr(self.__wrapped__, "__self__"):
            return getattr, (self.__wrapped__.__self__, self.__name__)
        return _by_name(self)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        if hasattr(self.__wrapped__, "__self__"):
            return getattr(copy.deepcopy(self.__wrapped__.__self__, memo), self.__name__)
        return self


class Wrapper(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    __bound_function_wrapper__ = _Bound

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _by_name(self) if hasattr(self, "__qualname__") else self.__wrapped__.__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return self


def _by_name(function: Any) -> Any:
    """Names nothing of observatory, so it also loads where that is not installed."""
    return pkgutil.resolve_name, (f"{function.__wrapped__.__module__}:{function.__qualname__}",)
