"""A ruling is a judgement with the input that decided it, which is the user's data and so is never stored."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from observatory.pipeline.samples import Sample
from observatory.schema.judgements import Judgement
from observatory.schema.plain import dtype_name

_VALUES_SHOWN = 8


@dataclass
class Counterexample:
    description: str
    """It says how the input was made from the user's own."""
    calls: list[Sample]
    """The last of these calls shows the difference."""
    before: str = ""
    """It is what the unpatched model gives where the two differ most."""
    after: str = ""

    @property
    def inputs(self) -> list[str]:
        return list(map(_in_brief, self.calls[-1].inputs))

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("description", "inputs", "before", "after")}


@dataclass
class Ruling:
    judgement: Judgement = field(default_factory=Judgement)
    counterexample: Counterexample | None = None

    @property
    def particulars(self) -> dict[str, Any] | None:
        """Returns the counterexample in words, if there is one."""
        return self.counterexample.to_json() if self.counterexample else None

    @property
    def refuting_calls(self) -> list[Sample]:
        return self.counterexample.calls if self.counterexample else []

    def _repr_html_(self) -> str:
        from observatory.views.judgements import judgement_html

        return judgement_html(self.judgement, self.particulars)

    def __repr__(self) -> str:
        from observatory.views.judgements import judgement_text

        return judgement_text(self.judgement, self.particulars)


def number(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _in_brief(value: Any) -> str:
    if not hasattr(value, "shape"):
        return repr(value)
    shown = ", ".join(map(number, value.flatten()[:_VALUES_SHOWN].tolist()))
    more = ", …" if value.numel() > _VALUES_SHOWN else ""
    return f"{dtype_name(value.dtype)} {list(value.shape)}: {shown}{more}"
