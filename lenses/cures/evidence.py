"""Gather what is known of a fault, by which the edits are put in order."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from observatory.lens import (
    Aim,
    Edit,
    Failure,
    Finding,
    Graph,
    Node,
    Pipeline,
    Record,
    Session,
    Verdict,
    Where,
    model_line,
)
from observatory.pipeline import Definition
from observatory.schema.delegation import PARTITION, Partitioning
from observatory.schema.export import EXPORT, Attribute, Export
from observatory.schema.findings import FindingFacts
from observatory.schema.graph import family_of
from observatory.schema.work import is_heavy

_SPELLINGS = {"bfloat16": "bf16", "float16": "fp16", "per tensor": "per channel", "dim order": "dim_order"}
_FILLERS = frozenset(
    {"is", "use", "enable", "do", "run", "to", "for", "of", "and", "per", "allow", "in", "non"}
)
_MOST_SUSPECTS = 2
"""One line may make many operators, and each suspect brings several trials."""
_MOST_BYSTANDERS = 8
"""Going around each bystander costs at least one trial, out of a budget of about two dozen."""
_LONGEST_LOG = 4000
"""The end of a log has the error. More would only add words that point at the wrong options."""


@dataclass(frozen=True)
class RankedEdit:
    """Holds an edit with its place in the order of trials."""

    edit: Edit
    promise: float
    """A higher promise is tried first. From `LIKELY` on, the evidence points at the edit."""
    clears_an_obstacle: bool = False
    """This says whether the edit answers what the failure itself names. Any number of those may be stacked."""
    otherwise: Edit | None = None
    """This is a more careful form of the edit, for where its cure has been rejected."""


LIKELY = 6.0
"""An edit that the evidence points at ranks here or above. Guesses rank below, and only the order matters."""


@dataclass(frozen=True)
class ModelCode:
    """Holds the model's source. It is read in the user's process, as only that has a notebook's cells."""

    definitions: tuple[Definition, ...] = ()
    state: tuple[Attribute, ...] = ()
    """This is the state that export found in plain attributes."""

    def lines_in(self, failure: Failure | None) -> list[Where]:
        """Returns the model's lines in a failure, innermost first. Strict export only quotes them in its message."""
        if failure is None:
            return []
        sites = (it for link in failure.chain[::-1] for it in (model_line(link.message), *link.frames[::-1]))
        files = {it.shown_file for it in self.definitions}
        return [it for it in (*(site.where for site in sites if site), failure.where) if it.file in files]


@dataclass(frozen=True)
class Evidence:
    """Holds what is known of one fault."""

    aim: Aim
    said: str
    """These are the libraries' words, never ours: the partitioners' reasons, and the latest exception and log."""
    facts: FindingFacts
    exported_suspects: tuple[Node, ...] = ()
    """These are the operators at the finding's place, as export has them."""
    lowered_suspects: tuple[Node, ...] = ()
    """These are the operators at the finding's place, as a backend meets them."""
    input_dtypes: Mapping[str, list[str]] = field(default_factory=dict)
    """This has the dtypes of each exported suspect's and bystander's inputs, by operator."""
    exported_bystanders: tuple[Node, ...] = ()
    """These are the other operators, one of each kind, the rarest first."""
    lowered_bystanders: tuple[Node, ...] = ()
    shared_weights: tuple[str, ...] = ()
    """These are the suspects' weights that other operators use too."""
    lowered_module: tuple[Node, ...] = ()
    """These are the operators of the suspects' module, without its products and convolutions."""
    exported_ops: tuple[str, ...] = ()
    code: ModelCode = ModelCode()
    blamed: tuple[Where, ...] = ()
    """These are lines at which the fault may lie, the likeliest first."""
    verdict: Verdict | None = None

    def after(self, verdict: Verdict, is_control: bool) -> Evidence:
        """Once an edit has moved the failure on, what was said of the first one no longer counts."""
        raised = verdict.failure.chain if verdict.failure else ()
        news = "\n\n".join((*(it.message for it in raised), verdict.log[-_LONGEST_LOG:] if raised else ""))
        lines = tuple(self.code.lines_in(verdict.failure))
        if raised and not is_control:
            return replace(self, said=news, facts=FindingFacts(), blamed=lines, verdict=verdict)
        return replace(self, said=f"{self.said}\n\n{news}", blamed=(*self.blamed, *lines), verdict=verdict)

    @functools.cached_property
    def words(self) -> frozenset[str]:
        """Returns the words of the evidence, against which the parts of a parameter's name are matched."""
        facts = self.facts
        named = (*facts.settings, *facts.dtypes, *facts.operators, "channel" if facts.loses_channels else "")
        text = " ".join((self.said, *named)).lower().replace("-", " ")
        text = " ".join((text, *(other for spelling, other in _SPELLINGS.items() if spelling in text)))
        return frozenset(word.removesuffix("s") for word in re.findall(r"[a-z0-9]+", text))

    def share_mentioned(self, name: str) -> float:
        """Returns the share of the words in a parameter's name that the evidence has too."""
        parts = {part.removesuffix("s") for part in name.lower().split("_") if part and part not in _FILLERS}
        return len(parts & self.words) / max(1, len(parts))

    def advises(self, parameter: str) -> bool:
        """A finding that names the option has already said what is wrong."""
        return parameter in self.facts.settings

    def names_dtype(self, dtype: str) -> bool:
        return dtype in self.facts.dtypes or self.mentions(rf"\b{dtype}\b")

    def names_operator(self, pattern: str) -> bool:
        return self.mentions(pattern) or any(re.search(pattern, op) for op in self.facts.operators)

    def mentions(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.said, re.IGNORECASE))

    @functools.cached_property
    def numbers(self) -> list[int]:
        """Returns the numbers in the libraries' sentences, without those in paths, line numbers or error codes."""
        return list(dict.fromkeys(map(int, re.findall(r"(?<![^\s(\[=])\d{1,6}(?![\w:/]|\.\d)", self.said))))


def evidence_of(session: Session, finding: Finding, aim: Aim, pipeline: Pipeline) -> Evidence:
    where = finding.where
    stages = [session.record(stage.record) for stage in pipeline.stages if stage.record]
    partitionings = [it for it in session.find(PARTITION) if it.root in stages]
    exports = [
        it.graph for stage in stages for it in (stage, *stage.children) if it.kind == EXPORT and it.graph
    ]
    exported = [node for graph in reversed(exports) for node in graph]
    lowered = list(_lowered_nodes(stages, partitionings))
    in_edge = [node for node in lowered if not node.op.endswith("out")]  # A backend meets no out variant.

    suspects = _operators_at(where, exported)
    # A lowering that failed may have left no graph, and most operators keep their names.
    lowered_suspects = _operators_at(where, in_edge[::-1]) or suspects
    bystanders = _one_of_each(exported, suspects) if aim is Aim.RIGHT else ()
    return Evidence(
        aim,
        said=" ".join(_refusals(partitionings, lowered, where)),
        facts=replace(finding.facts, operators=(*finding.facts.operators, *filter(None, [where.op]))),
        exported_suspects=suspects,
        lowered_suspects=lowered_suspects,
        input_dtypes=_input_dtypes(exports, (*suspects, *bystanders)),
        exported_bystanders=bystanders,
        lowered_bystanders=_one_of_each(in_edge or exported, lowered_suspects) if aim is Aim.RIGHT else (),
        shared_weights=tuple(_shared_weights(exports[0], where)) if exports and where.module else (),
        lowered_module=tuple(
            it for it in in_edge if it.module == where.module and it.role == "op" and not is_heavy(it)
        ),
        exported_ops=tuple(dict.fromkeys(it.op for it in exported if it.role == "op")),
        code=_code_of(pipeline, [it.read(Export) for it in stages if it.kind == EXPORT]),
        blamed=(where,),
    )


def _code_of(pipeline: Pipeline, exports: list[Export]) -> ModelCode:
    from observatory.pipeline.keeping import model_copy_in, users_functions_among

    models = filter(None, map(model_copy_in, pipeline.methods.values()))
    named = [pair for model in models for pair in model.named_values()]
    functions = dict.fromkeys(users_functions_among(value for _, value in named))
    paths = (it.name.rpartition(".") for export in exports for it in export.mutated_constants)
    state = [it for export in exports for it in export.state]
    return ModelCode(
        tuple(map(Definition.of, functions)),
        tuple(state or (Attribute(name, Where(module or None)) for module, _, name in paths)),
    )


def _lowered_nodes(stages: list[Record], partitionings: list[Record]) -> Iterator[Node]:
    """Yields the nodes of every graph after the export, oldest first."""
    for stage in (it for it in stages if it.kind != EXPORT):
        for record in (stage, *(it for it in partitionings if it.root == stage)):
            for graph in (*record.graphs.values(), *_last_graphs(record)):
                yield from graph


def _refusals(partitionings: list[Record], nodes: list[Node], where: Where) -> list[str]:
    """Returns why the partitioners left out the finding's operator, and any matrix products and convolutions."""
    heavy = {where.node, *(node.name for node in nodes if is_heavy(node))}
    reasons = (pair for it in partitionings for pair in it.read(Partitioning).reasons.items())
    return list(dict.fromkeys(why for name, why in reasons if name in heavy))


def _input_dtypes(graphs: list[Graph], nodes: tuple[Node, ...]) -> dict[str, list[str]]:
    return {
        node.op: [graph[at].dtype for at in node.inputs]
        for graph in graphs
        for node in nodes
        if node in graph
    }


def _shared_weights(graph: Graph, where: Where) -> Iterator[str]:
    # Export takes a quantized weight apart with one node for each of its inner tensors, and those are no calls.
    calls = (node for node in graph if node.role == "op" and not node.op.startswith("export."))
    uses = Counter(at for node in calls for at in set(node.inputs))
    used_there = dict.fromkeys(at for node in graph if node.module == where.module for at in node.inputs)
    return (graph[at].label for at in used_there if graph[at].role == "weight" and uses[at] > 1)


def _one_of_each(nodes: list[Node], suspects: tuple[Node, ...]) -> tuple[Node, ...]:
    """Matrix products and convolutions come last, since they are what a backend is best tested on."""
    kinds = {it.op for it in nodes if it.role == "op" and it.op.startswith(("aten.", "dim_order_ops."))}
    kinds -= {suspect.op for suspect in suspects}
    operators = [it for it in nodes if it.op in kinds]
    counts, firsts = Counter(it.op for it in operators), {it.op: it for it in operators[::-1]}
    return tuple(sorted(firsts.values(), key=lambda it: (is_heavy(it), counts[it.op])))[:_MOST_BYSTANDERS]


def _last_graphs(record: Record) -> list[Graph]:
    """A lowering that failed has no graph of its own, but the passes and delegates in it have."""
    inner = record.children if record.error else []
    return [graph for child in inner[-2:] for graph in (*child.before.values(), *_last_graphs(child))]


def _operators_at(where: Where, nodes: list[Node]) -> tuple[Node, ...]:
    """Lowering renames operators, so they are matched by place first, and then by family."""
    if not where.op:
        return ()
    # No line calls a layer of a top-level Sequential, though a finding names the one that built it.
    places = (where.module, where.line), (where.module, None if where.module else where.line)
    placed = [it for it in nodes if it.role == "op" and (it.where.module, it.where.line) in places]
    stem = family_of(where.op).strip("_").removesuffix("_copy").removesuffix("_with_indices")
    alike = [it for it in placed if stem and stem in it.op]
    first_of_each = {node.op: node for node in reversed(alike or placed)}
    return tuple(first_of_each.values())[-_MOST_SUSPECTS:]
