"""The record of what a script does with a program's inputs and outputs."""

from __future__ import annotations

from dataclasses import dataclass, field

INPUT_ORDER = "input order"
OUTPUT_USE = "use of outputs"


@dataclass
class InputOrder:
    method: str
    names: list[str]
    """In the program's order."""
    order: list[int]
    """For each of them, where it stood in the call."""
    by_keyword: bool
    """Whether export took that order from its keywords, against `forward`'s."""

    @property
    def given(self) -> list[str]:
        return [name for _, name in sorted(zip(self.order, self.names, strict=True))]


@dataclass
class OutputUse:
    """What the script does with the outputs of one method."""

    method: str
    written: list[str]
    """The inputs that the method changes. Their new values come first among its outputs."""
    count: int
    taken: list[int] | None = None
    """The outputs that the script uses. None where that could not be read from its source."""
    inference: int = 0
    """The call that makes one of the mistakes below, if one does."""
    shifted: list[int] = field(default_factory=list)
    """The outputs that it takes as if the changed inputs did not come first."""
    misnamed: dict[str, int] = field(default_factory=dict)
    """Each variable that is named after one output, with the index of the other output that it is given."""
    keys: list[str] = field(default_factory=list)
    stale: str = ""
    """An input whose new value the next call was not given."""
    reloads: int = 0
    """How often a program with state was loaded, if that was once for each call."""
    state: list[str] = field(default_factory=list)
    gap: str = ""
    """How far what the script gets is from what it would get from the model."""
