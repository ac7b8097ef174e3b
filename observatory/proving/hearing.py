"""Hold what the four questions share while one patch is judged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from observatory.proving.changes import ChangedSource
from observatory.proving.observations import Arc
from observatory.proving.pairs import Pair
from observatory.proving.probes import Probe
from observatory.proving.rulings import Counterexample, Ruling
from observatory.proving.runs import RevisionRun


class Refuted(Exception):
    """A question's answer is no. The text says why."""

    def __init__(self, why: str, counterexample: Counterexample | None = None) -> None:
        super().__init__(why)
        self.counterexample = counterexample


class Unsettled(Exception):
    """A question has no answer. The text says why."""


@dataclass
class Hearing:
    before: RevisionRun
    after: RevisionRun
    old_sources: Sequence[ChangedSource]
    new_sources: Sequence[ChangedSource]
    check_passed: bool = False
    """It says whether the user gave a command of their own, and it passed."""
    has_a_target: bool = False
    """It says whether the user asked for an accuracy, and so is ready to pay for it in precision."""
    ruling: Ruling = field(default_factory=Ruling)
    pairs: list[Pair] = field(default_factory=list)
    agreed: dict[int, list[Probe]] = field(default_factory=dict)
    """It holds, for each pair, the probes on which the two models agree."""
    corrections: dict[int, Mapping[str, Any]] = field(default_factory=dict)
    """It holds, for each pair, the weights, buffers and attributes that the old model is given before it is run."""
    old_arcs: set[Arc] = field(default_factory=set)
    """It holds the arcs that the old models' code took when it was probed."""
    new_arcs: set[Arc] = field(default_factory=set)

    @property
    def noun(self) -> str:
        """It is "script" or "notebook"."""
        return self.after.project.noun

    def __post_init__(self) -> None:
        both = zip(self.before.seen.models, self.after.seen.models, strict=False)
        self.pairs = [Pair.of(index, old, new) for index, (old, new) in enumerate(both)]

    @property
    def changed(self) -> list[str]:
        """Returns the names of the files or cells that the patch changes."""
        return [source.name for source in self.new_sources]

    def statements_not_run(self) -> list[str]:
        """Returns the places of the changed statements that have not run.

        A new function that has only helped to build the program, as a decomposition does, is judged by that program.
        """
        built, probed = self.after.seen.arcs, self.new_arcs
        return [
            source.place_of(it)
            for source in self.new_sources
            for it in source.statements_not_run(built | probed)
            if not (source.is_in_a_new_function(it) and source.is_in_a_function_that_ran(it, built))
            or source.is_in_a_function_that_ran(it, probed)
        ]

    def branches_taken_one_way(self) -> list[str]:
        """Returns the places of the changed branches on data, in either revision, that no probe has taken both ways."""
        sides = [(self.new_sources, self.new_arcs, "")]
        if not self.check_passed:
            sides.append((self.old_sources, self.old_arcs, " of the unpatched code"))
        return [
            f"{source.place_of(branch)}{side}"
            for sources, arcs, side in sides
            for source in sources
            for branch in source.branches_taken_one_way(arcs)
        ]

    def charge(self, sentence: str) -> None:
        """Adds to the patch's price."""
        if sentence not in self.ruling.judgement.price:
            self.ruling.judgement.price.append(sentence)

    def remark(self, sentence: str) -> None:
        if sentence not in self.ruling.judgement.remarks:
            self.ruling.judgement.remarks.append(sentence)
