"""Define the record of what a script does with a program's inputs and outputs."""

from __future__ import annotations

from dataclasses import dataclass, field

INPUT_ORDER = "input order"
OUTPUT_USE = "use of outputs"
KEPT_OUTPUTS = "kept outputs"


@dataclass
class InputOrder:
    method: str
    names: list[str]
    """These are the names of the inputs, in the program's order."""
    order: list[int]
    """For each of the program's inputs, this says where it stood in the call."""
    by_keyword: bool
    """This says whether export took that order from its keywords, against `forward`'s."""

    @property
    def given(self) -> list[str]:
        return [name for _, name in sorted(zip(self.order, self.names, strict=True))]


@dataclass
class OutputUse:
    """This records what the script does with the outputs of one method."""

    method: str
    written: list[str]
    """These are the inputs that the method changes. Their new values come first among its outputs."""
    count: int
    taken: list[int] | None = None
    """These are the outputs that the script uses. It is None where that could not be read from its source."""
    inference: int = 0
    """This is the record of the call in which the script makes a mistake, if it makes one."""
    shifted: list[int] = field(default_factory=list)
    """These are the outputs that it takes as if the changed inputs did not come first."""
    misnamed: dict[str, int] = field(default_factory=dict)
    """This maps each variable that is named after one output to the index of the other output that it is given."""
    keys: list[str] = field(default_factory=list)
    stale: str = ""
    """This is an input whose new value the next call was not given."""
    reloads: int = 0
    """This says how often a program with state was loaded, if that was once for each call."""
    state: list[str] = field(default_factory=list)
    gap: str = ""
    """This says how far what the script gets is from what it would get from the model."""
