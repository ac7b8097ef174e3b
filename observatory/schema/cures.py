"""Define the record of the trials that were made for one finding."""

from __future__ import annotations

from dataclasses import dataclass, field

from observatory.schema.findings import Proof, Where

INVESTIGATION = "investigation"


@dataclass
class Tried:
    change: str
    outcome: str
    sound: bool
    """This says whether the fault was gone."""
    is_probe: bool
    """This says whether it gave up what the user wants, which makes it evidence and no fix."""
    seconds: float
    key: str = ""
    """This identifies the combination of edits that was tried."""


@dataclass
class Cure:
    proof: Proof
    fix: str
    cause: str = ""
    """The cause goes into the finding's new title. It is empty where the finding already names the cause."""
    stage: str = ""
    where: Where = field(default_factory=Where)
    """This is the call that was changed."""
    also: list[str] = field(default_factory=list)
    """These are the codes of the pipeline's other findings that it cures."""
    supposes: str = ""
    """If the change is a guess about the user's data, this says what the user must supply."""
    key: str = ""
    """This identifies the cure's combination of edits, so that a later search can be told to reject it."""
    symptom: str = ""
    """This says what is wrong for the user, with which the new title begins."""


@dataclass
class Investigation:
    finding: str
    """This is the code of the finding that was investigated."""
    record: int | None
    suspect: str = ""
    """This says what is particular about the operator at the finding's place."""
    control: str = ""
    """This says how the unedited pipeline fared."""
    control_is_sound: bool = False
    reproduced: bool = False
    trials: list[Tried] = field(default_factory=list)
    cure: Cure | None = None
    triggers: list[str] = field(default_factory=list)
    """Where nothing cures the fault, these sentences say what it depends on."""
    stopped: str = ""
    """This says why the search ended early, if it did."""
