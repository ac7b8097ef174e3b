"""Define what `session.fix()` returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from observatory.patching.patches import Patch
from observatory.pipeline.editing.changes import Change
from observatory.pipeline.pipeline import Pipeline
from observatory.pipeline.samples import Sample
from observatory.schema.cures import Investigation
from observatory.schema.findings import Finding, Proof
from observatory.schema.judgements import Account, Judgement
from observatory.schema.printable import printable
from observatory.schema.words import counted, fenced, listed


@dataclass(frozen=True)
class Rerun:
    """This is a cell that has to be run again for a patch to take effect."""

    id: str | None
    """This is Jupyter's id, where the front end has sent one."""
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


@dataclass(repr=False)
class Fix:
    """It is false where no cure was found. It changes none of the user's files and runs none of their cells."""

    finding: Finding | None
    investigation: Investigation | None = None
    patches: list[Patch] = field(default_factory=list)
    """These are the ways to make the cure's change, the better first."""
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
        """If the cure is a guess about the user's data, this says what the user must supply."""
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
        self._show(with_verdict=True)

    def _show(self, with_verdict: bool) -> None:
        """The verdict is left out where the finding above has just given it."""
        from observatory.views.corrections import show_correction

        account, text = (self._account, repr(self)) if with_verdict else (None, self.diff)
        show_correction(account, self._listing, text, self._cells_to_run(), list(self._left_to_the_user()))

    def _cells_to_run(self) -> list[dict[str, str | None]]:
        """Where no proof has told which cells must run again, they are at least the corrected ones."""
        if not self.cells:
            return []
        before = {it.name: it.before.decode(it.encoding).strip("\n") for it in self.patches[0].files}
        reruns = self.reruns or [Rerun(None, name, source) for name, source in self.cells.items()]
        return [
            {"id": it.id, "name": it.name, "before": before.get(it.name, it.source), "after": it.source}
            for it in reruns
        ]

    def _left_to_the_user(self) -> Iterator[str]:
        if not self.cells:
            return
        if files := [it.name for it in self.patches[0].files if not it.is_cell]:
            yield f"The buttons change only cells. First make the change in {listed(files)}, and import that again."
        if not self.reruns:
            yield "After the corrected cells, run those that use their results again."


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
    if statements := [statement for file in patches[0].files for statement in file.statements]:
        result.cure.fix += "\n" + fenced("\n".join(statements), "python")
    return Fix(finding, result, patches)
