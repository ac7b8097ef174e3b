"""Spare a worker the lookups that torch repeats in every `run_decompositions`, a third of a small lowering.

No result changes. But this patches torch's modules, so it is never done in the user's own process.
"""

from __future__ import annotations

import functools
import inspect
import sys
import typing
from types import ModuleType
from typing import Any


def skip_repeated_lookups() -> None:
    if utils := sys.modules.get("torch._export.utils"):
        _list_the_operators_once_for_each_search(utils)
    if ops := sys.modules.get("torch._ops"):
        # Each of thousands of `py_impl` calls evaluates `Callable[...]`, and only typing's is cached.
        vars(ops)["Callable"] = typing.Callable


def _list_the_operators_once_for_each_search(utils: ModuleType) -> None:
    """A search for composite operators has the dispatcher list all of them again for each of some 40 namespaces."""
    list_all = getattr(utils, "_materialize_cpp_cia_ops", None)
    search_one = getattr(utils, "_collect_all_valid_cia_ops_for_namespace", None)
    if not (inspect.isfunction(list_all) and search_one):
        return
    list_once = functools.cache(list_all)
    searched: set[str] = set()

    def search(namespace: Any) -> Any:
        if namespace.name in searched:  # A new search has begun, and there may be new operators.
            searched.clear()
            list_once.cache_clear()
        searched.add(namespace.name)
        return search_one(namespace)

    vars(utils).update({list_all.__name__: list_once, search_one.__name__: search})
