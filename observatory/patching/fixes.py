"""What `session.fix()` returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from observatory.patching.patches import Patch
from observatory.pipeline.editing.changes import Change
from observatory.pipeline.pipeline import Pipeline
from observatory.pipeline.samples import Sample
from observatory.schema.cures import Investigation
from observatory.schema.findings import Figure, Finding, Proof
from observatory.schema.judgements import Judgement
from observatory.schema.printable import printable
from observatory.schema.words import counted, fenced


@dataclass(frozen=True)
class Rerun:
    """This is a cell that has to be run again for a patch to take effect."""

    id: str | None
    """Jupyter's, where the front end has sent one."""
    name: str
    source: str
    is_corrected: bool = False


@dataclass(frozen=True)
class Refutation:
    """It says why a cure's patch did not hold, so that the search can go on past it."""

    finding: tuple[str, int | None]
    """It holds the code and the record of the finding that it was to cure."""
    key: str
    change: str
    why: str
    calls: Sequence[Sample] = ()
    """These are the calls that showed the patch to be wrong."""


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


@dataclass(repr=False)
class Fix:
    """It is false where no cure was found. It changes none of the user's files and runs none of their cells."""

    finding: Finding | None
    investigation: Investigation | None = None
    patches: list[Patch] = field(default_factory=list)
    """Ways to make the cure's change, the better first."""
    reruns: list[Rerun] = field(default_factory=list)
    """In a notebook, these are the cells that the proof ran, and that the user has to run in this order."""
    targets: dict[str, Any] = field(default_factory=dict)
    """A patch that is meant to reach targets, and not to cure a fault, has the fields of their `Target` here."""
    judgement: Judgement | None = None
    """In a notebook, this is what the proof of a patch for targets came to."""

    def __bool__(self) -> bool:
        return self.proof is not None

    @property
    def proof(self) -> Proof | None:
        return self.investigation.cure.proof if self.investigation and self.investigation.cure else None

    @property
    def label(self) -> str:
        """Tells whether it is "proved", "tried" or "untried"."""
        return self.proof.label if self.proof else "untried"

    @property
    def supposes(self) -> str:
        """If the cure is a guess about the user's data, what the user must supply."""
        return self.investigation.cure.supposes if self.investigation and self.investigation.cure else ""

    def refuted_by(self, why: str, calls: Sequence[Sample]) -> Refutation:
        result = self.investigation
        assert result and result.cure
        return Refutation(
            (result.finding, result.record), result.cure.key, result.cure.proof.change, why, calls
        )

    @property
    def diff(self) -> str:
        """Returns a unified diff, which is empty where the cure has no form in the user's own source."""
        return self.patches[0].diff if self.patches else ""

    @property
    def cells(self) -> dict[str, str]:
        """Returns each corrected cell of a notebook by the name of the one that it replaces."""
        files = self.patches[0].files if self.patches else ()
        return {file.name: file.text.strip("\n") for file in files if file.is_cell}

    @property
    def verdict(self) -> str:
        result = self.investigation
        if self.finding is None:
            return "There is nothing to fix."
        if result is None:
            return f"No trial can show {self.finding.code}, so its fix stays untried."
        if result.cure:
            return f"{self.label.capitalize()} with {result.cure.proof.change}.\n{result.cure.proof}"
        if not result.reproduced:
            control = result.control or "it could not be run"
            return f"A trial does not show the fault, so its fix stays untried. With no change, {control}."
        return " ".join((f"No cure was found in {counted(len(result.trials), 'trial')}.", *result.triggers))

    @property
    def _account(self) -> Account:
        return Account(self.verdict)

    @property
    def _listing(self) -> str:
        return self.diff

    def __repr__(self) -> str:
        return printable(f"{self.verdict}\n{self._listing}".strip())

    def _ipython_display_(self) -> None:
        from observatory.views.corrections import show_correction

        show_correction(self)


def fix_for(finding: Finding, result: Investigation, change: Change, pipeline: Pipeline) -> Fix:
    """Makes the patches for a cure, and puts the changed statements, with their imports, into the cure's text."""
    from observatory.patching.rewriting import patches_for
    from observatory.patching.sources import Sources, Unpatchable

    assert result.cure
    places = [*(it.site.place for it in change), *(call.place for call in pipeline.calls()[::-1])]
    try:
        patches = patches_for(
            change, Sources(frame.file for place in places if place for frame in place.frames)
        )
    except Unpatchable as why:
        if change:
            result.cure.fix += f" There is no patch: {why}."
        return Fix(finding, result)
    if statements := [statement for file in patches[0].files for statement in file.new_statements()]:
        result.cure.fix += "\n" + fenced("\n".join(statements), "python")
    return Fix(finding, result, patches)
