"""Run a callback as soon as a module has been imported. Unlike wrapt's, this can be taken out again."""

from __future__ import annotations

import importlib.abc
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast

import wrapt

Imported = Callable[[ModuleType, list[ModuleType]], None]
"""Gets the module, and the modules that were loaded while it was."""


class ImportWatcher(importlib.abc.MetaPathFinder):
    def __init__(self, imported: Imported) -> None:
        self._imported = imported
        self._awaited: set[str] = set()
        self._asking = threading.local()

    def expect(self, names: Iterable[str]) -> None:
        self._awaited.update(names)
        if self._awaited and self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def close(self) -> None:
        self._awaited.clear()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._awaited or getattr(self._asking, "name", None) == name:
            return None
        self._asking.name = name
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._asking.name = None
        if spec is not None and spec.loader is not None and name not in sys.modules:
            spec.loader = cast("importlib.abc.Loader", _NotifyingLoader(spec.loader, self._imported))
        return spec


class _NotifyingLoader(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, loader: Any, imported: Imported) -> None:
        super().__init__(loader)
        self._self_imported = imported

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self.__wrapped__
        if module.__spec__ is not None:
            module.__spec__.loader = self.__wrapped__
        earlier = set(sys.modules)
        self.__wrapped__.exec_module(module)
        loaded = sys.modules.copy()
        self._self_imported(module, [loaded[name] for name in loaded.keys() - earlier])
