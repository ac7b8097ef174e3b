"""Define the records of a partitioner's choices and of a delegate's compilation."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

PARTITION = "partition"
DELEGATE = "delegate"

# Reasons of our own, beside those in a partitioner's words. They are stored, so their text is fixed.
ON_REQUEST = "it is skipped on request"
NO_REASON = "the partitioner gave no reason"


@dataclass
class Partitioning:
    method: str
    reasons: dict[str, str] = field(default_factory=dict)
    """This gives the reason for each node that was left out, by the node's name."""


@dataclass
class Delegate:
    methods: list[str]
    options: dict[str, Any]
    size: int = 0
