"""The records that a session keeps of its child processes."""

from dataclasses import dataclass

CHILD = "child process"
MISSED = "missed process"
"""Its data has `why`, a sentence."""


@dataclass
class Child:
    """Stands for a child's session in its parent's."""

    index: int
    """Its place in the parent's `children`."""
    among: int = 1
    """How many children the parent learned of at the same time."""
