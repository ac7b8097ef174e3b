"""The records of a partitioner's choices and of a delegate's compilation."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    pass


PARTITION = "partition"


DELEGATE = "delegate"


@dataclass
class Partitioning:
    method: str
    reasons: dict[str, str] = field(default_factory=dict)
    """By the name of each node that was left out."""


@dataclass
class Delegate:
    methods: list[str]
    options: dict[str, Any]
    size: int = 0
