"""Define the records that a session keeps of its child processes."""

from dataclasses import dataclass

CHILD = "child process"
MISSED = "missed process"
"""The data of such a record has `why`, which is a sentence."""


@dataclass
class Child:
    """This record stands for a child's session in its parent's."""

    index: int
    """This is the child's place in the parent's `children`."""
    among: int = 1
    """This says how many children the parent learned of at the same time."""
