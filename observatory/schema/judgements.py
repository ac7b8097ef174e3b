"""Define what came of judging a patch. It holds words and figures, and none of the user's data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from observatory.schema.findings import Figure, Proof, those_that_changed
from observatory.schema.views import Table

Label = Literal["proved", "refuted", "unsettled"]

PROOF = "proof"
SCRIPT_OUTPUT = "script output"

FAULT_GONE = "Is the fault gone?"
SAME_MODEL = "Is it the same model?"
NOTHING_GIVEN_UP = "Is all kept that was asked for?"
REST_UNHARMED = "Is the rest of your code unharmed?"


@dataclass
class Answer:
    """This is the answer to one of a proof's four questions."""

    question: str
    holds: bool | None
    """It is None where the question could not be settled."""
    why: str

    @property
    def word(self) -> str:
        return {True: "Yes", False: "No", None: "Unsettled"}[self.holds]


@dataclass
class Judgement:
    answers: list[Answer] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    price: list[str] = field(default_factory=list)
    """There is a sentence for each thing that got worse."""
    remarks: list[str] = field(default_factory=list)
    """These say what bears on the verdict without deciding it, such as the line at which confinement stopped the
    script."""
    unchecked: list[str] = field(default_factory=list)
    inputs: int = 0
    """On how many inputs the two models were compared."""
    runner: str = ""
    """This says where the patched program ran. It is empty if it did not."""
    layers: Table | None = None
    """These are the layers that the patch changed."""

    @property
    def label(self) -> Label:
        verdicts = {answer.holds for answer in self.answers}
        if False in verdicts:
            return "refuted"
        return "proved" if verdicts == {True} else "unsettled"

    @property
    def reason(self) -> str:
        """Says why it has its label, in a sentence or two."""
        if self.label == "proved":
            place = f", and its program ran on {self.runner}" if self.runner else ""
            return f"The patched model agrees with the original on {self.inputs} inputs{place}."
        decisive = False if self.label == "refuted" else None
        return next(answer.why for answer in self.answers if answer.holds is decisive)

    def __str__(self) -> str:
        return f"{self.label.capitalize()}. {self.reason}"

    def applied_to(self, tried: Proof) -> Proof | None:
        """Returns what the evidence of a trial becomes with this verdict. Of a refuted patch none is left."""
        if self.label == "refuted":
            return None
        if self.label == "unsettled":
            return replace(tried, scope=self.reason)
        scope, price = " ".join((self.reason, *self.remarks)), " ".join(self.price)
        return replace(
            tried, label="proved", scope=scope, price=price, figures=those_that_changed(self.figures)
        )


@dataclass
class JudgedPatch:
    """This is the data of a `proof` record."""

    finding: str
    record: int | None
    """With the code in `finding`, it says which finding the patch was for."""
    change: str
    judgement: Judgement


@dataclass(frozen=True)
class Account:
    """This is a verdict in its parts: a headline, a table of before and after, and remarks with their headings."""

    headline: str
    figures: Sequence[Figure] = ()
    remarks: Sequence[tuple[str, str]] = ()

    def __str__(self) -> str:
        names = max((len(it.name) for it in self.figures), default=0)
        befores = max((len(it.before) for it in self.figures), default=0)
        rows = (f"    {it.name:<{names}}  {it.before:>{befores}} → {it.after}" for it in self.figures)
        return "\n".join((self.headline, *rows, *(f"  {heading}: {text}" for heading, text in self.remarks)))
