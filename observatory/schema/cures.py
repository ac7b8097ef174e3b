"""The record of the trials that were made for one finding."""

from __future__ import annotations

from dataclasses import dataclass, field

from observatory.schema.findings import Proof, Where

INVESTIGATION = "investigation"


@dataclass
class Tried:
    change: str
    outcome: str
    sound: bool
    """Whether the fault was gone."""
    is_probe: bool
    """Whether it gave up what the user wants, which makes it evidence and no fix."""
    seconds: float
    key: str = ""
    """That of its edits together."""


@dataclass
class Cure:
    proof: Proof
    fix: str
    cause: str = ""
    """It goes into the finding's new title. It is empty where the finding already names the cause."""
    stage: str = ""
    where: Where = field(default_factory=Where)
    """The call that was changed."""
    also: list[str] = field(default_factory=list)
    """The codes of the pipeline's other findings that it cures."""
    supposes: str = ""
    """If the change is a guess about the user's data, what the user must supply."""
    key: str = ""
    """That of its edits together, by which a later search can be told to reject it."""
    symptom: str = ""
    """What is wrong for the user, with which the new title begins."""


@dataclass
class Investigation:
    finding: str
    """Its code."""
    record: int | None
    suspect: str = ""
    """What is particular about the operator at the finding's place."""
    control: str = ""
    """How the unedited pipeline fared."""
    control_is_sound: bool = False
    reproduced: bool = False
    trials: list[Tried] = field(default_factory=list)
    cure: Cure | None = None
    triggers: list[str] = field(default_factory=list)
    """Where nothing cures it, sentences on what the fault depends on."""
    stopped: str = ""
    """Why the search ended early, if it did."""
