"""Define what the registry lens stores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

LOOKUP = "manager lookup"
DESTROYED = "manager destroyed"
SPECS = "compile specs"


@dataclass
class Lookup:
    asker: str
    """It reads `method: role`."""
    asked: dict[str, Any]
    key: str = ""
    manager: str = ""
    created: bool = False
    built_with: dict[str, Any] | None = None
    """It is None for a manager from before the session."""

    @property
    def methods(self) -> str:
        return self.asker.rpartition(": ")[0]

    @property
    def mismatch(self) -> dict[str, tuple[Any, Any]]:
        """Returns what was asked for and what the manager has, for each field in which they differ."""
        return {} if self.built_with is None else differences(self.asked, self.built_with)


@dataclass
class Spec:
    method: str
    partition: int
    options: dict[str, Any]


@dataclass
class Specs:
    """This is all that one `preprocess_multimethod` was given."""

    specs: list[Spec]


def differences(first: dict[str, Any], second: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {
        name: (first.get(name), second.get(name))
        for name in first | second
        if first.get(name) != second.get(name)
    }
