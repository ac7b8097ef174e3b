"""Define one entry of a `GraphCopy`: an input, a weight or a call."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

INPUT, WEIGHT, CALL = "input", "weight", "call"

_ROLE = re.compile(r"(quantize|dequantize)_(per|affine)")


@dataclass(frozen=True, slots=True)
class Ref:
    """Stands, in an argument, for the value of an earlier `Op`."""

    index: int


@dataclass(slots=True)
class Op:
    id: str
    """This is the id of its node in the recorded graph."""
    kind: str
    target: Any = None
    """This is what is called, a weight's value, or an input's dtype and sizes."""
    args: Any = ()
    kwargs: Any = field(default_factory=dict)
    sources: Sequence[int] = ()
    backend: str = ""
    rounding: tuple[float, int, int, int] | None = None
    """Where a backend has folded the quantize node into the operator, this has its scale, zero point and limits."""

    @property
    def role(self) -> str:
        """Returns `quantize`, `dequantize` or an empty string."""
        return _role_of(self.target) if self.kind == CALL else ""

    @property
    def schema(self) -> Any:
        schema = getattr(self.target, "_schema", None) if self.kind == CALL else None
        return getattr(schema, "schema", schema)

    @property
    def arguments(self) -> dict[str, Any]:
        """Returns the arguments that were given, by the schema's names."""
        return {
            **dict(zip((each.name for each in self.schema.arguments), self.args, strict=False)),
            **self.kwargs,
        }

    @property
    def returns_an_alias(self) -> bool:
        return bool(self.schema and any(result.alias_info for result in self.schema.returns))

    @property
    def is_view(self) -> bool:
        return self.returns_an_alias and not self.schema.is_mutable

    @property
    def written_arguments(self) -> list[Ref]:
        """Returns the arguments that its schema says it changes in place."""
        if not (self.schema and self.schema.is_mutable):
            return []
        names = (it.name for it in self.schema.arguments if it.alias_info and it.alias_info.is_write)
        return [value for value in map(self.arguments.get, names) if isinstance(value, Ref)]

    @property
    def written_statistics(self) -> list[Ref]:
        """Returns the running statistics that a norm in training writes to, though its schema does not say so."""
        if not (self.schema and "norm" in self.schema.name and self.arguments.get("training")):
            return []
        return [it for it in map(self.arguments.get, ("running_mean", "running_var")) if isinstance(it, Ref)]


@functools.lru_cache(maxsize=2048)
def _role_of(target: Any) -> str:
    found = _ROLE.search(getattr(target, "__name__", ""))
    return found[1] if found else ""
