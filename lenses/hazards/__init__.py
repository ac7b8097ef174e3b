"""Find what lowers without complaint and is known to fail on a device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from observatory.lens import (
    Facts,
    Finding,
    Lens,
    Link,
    ObservatoryError,
    Record,
    Session,
    Step,
    Table,
    View,
    Where,
    action,
    programs_in,
)
from observatory.pipeline import options_of
from observatory.schema.lowering import LOWERING

from .dilated import DILATED_FP16_CONVOLUTION, split_input_channels
from .rules import Candidate, Rule

__all__ = ["Candidate", "HazardsLens", "Rule", "split_input_channels"]

HAZARD = "hazard"
"""Its `sources` has the lowering in which it was found."""


@dataclass
class Hazard:
    rule: str
    title: str
    why: str
    conditions: str
    evidence: str
    source: str
    workaround: str
    error_codes: list[int]
    method: str
    where: Where


class HazardsLens(Lens):
    """Checks every lowered operator against rules drawn from field reports."""

    name = "hazards"
    needs = (LOWERING,)

    @dataclass
    class Config:
        rules: Sequence[Rule] = ()
        """These rules of your own apply beside the built-in ones."""

    def __init__(self) -> None:
        self._added: dict[str, Rule] = {}

    @action
    def add_hazard(self, rule: Rule) -> None:
        """Checks later lowerings against one more rule. One with the same name is replaced."""
        if not isinstance(rule, Rule):
            raise ObservatoryError(f"add_hazard takes an observatory.lenses.hazards.Rule, not {rule!r}.")
        self._added[rule.name] = rule

    def _rules(self) -> list[Rule]:
        configured = {rule.name: rule for rule in (DILATED_FP16_CONVOLUTION, *self.config.rules)}
        return list((configured | self._added).values())

    def on_record(self, step: Step) -> None:
        if step.kind != LOWERING or step.parent or step.status != "ok":
            return
        # Until a partitioner has run, it is not known where an operator will.
        if step.name in ("to_edge", "transform"):
            return
        for candidate in _candidates(step):
            for rule in self._rules():
                if why := rule.matches(candidate):
                    self._record(step, rule, candidate, why if isinstance(why, str) else rule.conditions)

    def _record(self, lowering: Step, rule: Rule, found: Candidate, why: str) -> None:
        workaround = f"{rule.workaround} {rule.advice(found)}".strip() if rule.advice else rule.workaround
        texts = (rule.conditions, rule.evidence, rule.source, workaround)
        hazard = Hazard(
            rule.name, rule.title, why, *texts, list(rule.error_codes), found.method, found.node.where
        )
        step = self.step("edge", f"hazard: {rule.name}", hazard, kind=HAZARD)
        step.sources, step.summary = [lowering.id], found.node.module
        step.finish()

    def findings(self, session: Session) -> Iterator[Finding]:
        for record in session.find(HAZARD):
            hazard = record.read(Hazard)
            title = f"`{hazard.where.module or hazard.where.node}`: {hazard.title}"
            detail = " ".join(
                filter(None, (hazard.why, hazard.evidence, hazard.source and f"({hazard.source})"))
            )
            yield Finding(
                f"hazards.{hazard.rule}",
                "warning",
                "edge",
                title,
                detail,
                hazard.workaround,
                record.id,
                hazard.where,
            )

    def views(self, session: Session) -> Iterator[View]:
        if not session.count(LOWERING):
            return
        found = {record: record.read(Hazard) for record in session.find(HAZARD)}
        rows = [[it.rule, it.where.module, it.where.op, it.method, it.why] for it in found.values()]
        links = [Link(record.sources[0], it.where.node, it.method) for record, it in found.items()]
        note = "" if rows else "No rule matched. That says nothing of faults for which there is no rule."
        yield Table(
            "Hazards found",
            ["rule", "module", "operator", "method", "why"],
            rows,
            links,
            ["warning"] * len(rows),
            note=note,
        )
        rules: dict[str, Rule | Hazard] = {
            **{it.rule: it for it in found.values()},
            **{it.name: it for it in self._rules()},
        }
        yield from (_rule_facts(name, rule) for name, rule in rules.items())

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == HAZARD:
            hazard = record.read(Hazard)
            link = Link(record.sources[0], hazard.where.node, hazard.method)
            yield Table("Found at", ["place", "why"], [[str(hazard.where), hazard.why]], [link])
            yield _rule_facts(
                hazard.rule, {rule.name: rule for rule in self._rules()}.get(hazard.rule, hazard)
            )


def _rule_facts(name: str, rule: Rule | Hazard) -> Facts:
    facts = {
        "Conditions": rule.conditions,
        "Evidence": rule.evidence,
        "Source": rule.source,
        "Workaround": rule.workaround,
    }
    return Facts(
        f"Rule: {name}",
        {label: text for label, text in facts.items() if text},
        note=f"{rule.title[:1].upper()}{rule.title[1:]}.",
    )


def _candidates(lowering: Step) -> Iterator[Candidate]:
    for method, program in programs_in(lowering.live.result).items():
        graph = lowering.graphs[method]
        for node in graph:
            if node.role == "op":
                lowered = getattr(program, "graph_module", program)
                for name in filter(None, node.body.split("/")):
                    lowered = getattr(lowered, name, None)
                backend = getattr(lowered, "backend_id", "")
                yield Candidate(
                    node, graph, method, backend, options_of(backend, getattr(lowered, "compile_specs", ()))
                )
