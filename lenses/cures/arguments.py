"""Offer edits that are drawn from the recorded calls' own arguments, so that an option added next year is tried too."""

from __future__ import annotations

import enum
import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig
from executorch.exir.passes import MemoryPlanningPass
from torchao.quantization import granularity

from observatory.lens import Aim, Edit, Invocation, Pipeline, SetArgument, Snippet
from observatory.pipeline import invocations_in
from observatory.pipeline.editing import DropArgument, NoSourceForm, set_nested, snippet_of
from observatory.schema.quantization import CONVERT, PREPARE, QUANTIZE

from .evidence import LIKELY, Evidence, RankedEdit

Path = Sequence[tuple[str, type]]

_CONFIGS: dict[str, dict[str, type]] = {
    "to_executorch": {"config": ExecutorchBackendConfig},
    "ExecutorchBackendConfig": {"memory_planning_pass": MemoryPlanningPass},
    "to_edge": {"compile_config": EdgeCompileConfig},
    "to_edge_transform_and_lower": {"compile_config": EdgeCompileConfig},
}
"""These are configs that have options to try even where the user gave none."""

_NEVER_VARIED = frozenset(
    {
        "mod",
        "args",
        "kwargs",
        "inputs",
        "dynamic_shapes",
        "partitioner",
        "quantizer",
        "config",
        "constant_methods",
    }
)
_DIAGNOSTIC_OPTIONS = re.compile("verbose|debug|saver|profil|etrecord|stacktrace|dump")
_WIDER = {torch.int4: torch.int8, torch.float16: torch.float32, torch.bfloat16: torch.float32}
_MOST_MEMBERS = 4
"""An enum may have dozens of members, and each one costs a trial."""


def argument_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[RankedEdit]:
    wanted = _NEVER_VARIED.union(*(backend.aims for backend in pipeline.backends))
    for stage, nearness in _stages_in_question(pipeline, evidence):
        settings = {name: it for name, it in stage.arguments.items() if it is not stage.subject}
        for call in (stage, *(it for it in invocations_in(settings) if _is_a_setting(it))):
            for candidate in _edits_of_call(call, call, (), evidence, wanted):
                # Any option may get around a failure. One that nothing points at will not make a program cheaper.
                is_about_cost = evidence.aim in (Aim.FAST, Aim.QUANTIZED, Aim.SMALL)
                if candidate.promise + nearness > 0 or not is_about_cost:
                    yield replace(candidate, promise=candidate.promise + nearness)


def _stages_in_question(pipeline: Pipeline, evidence: Evidence) -> Iterator[tuple[Invocation, float]]:
    """Nothing after a stage that fails can mend it."""
    verdict, stages = evidence.verdict, pipeline.completed().stages
    failed = verdict.progress if verdict and verdict.progress < len(stages) else None
    for at, stage in enumerate(stages[: None if failed is None else failed + 1]):
        quantizes = stage.kind in (PREPARE, CONVERT, QUANTIZE)
        if stage.place and (quantizes or evidence.aim is not Aim.ACCURATE):
            yield stage, 1.0 * (at == failed) + 1.0 * quantizes


def _is_a_setting(call: Invocation) -> bool:
    return not call.package.startswith(("observatory.", "torch.export.dynamic_shapes"))


def _edits_of_call(
    owner: Invocation, call: Invocation, path: Path, evidence: Evidence, wanted: frozenset[str]
) -> Iterator[RankedEdit]:
    """`call` is `owner` itself, or a config at `path` below it that the user did not give."""
    subject = call.first_parameter if call.kind or call.in_place else None
    names = (
        name for name, it in call.parameters.items() if it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)
    )
    for name in dict.fromkeys((*names, *call.arguments)):
        config = _CONFIGS.get(call.name, {}).get(name)
        if config and call.arguments.get(name) is None:
            yield from _edits_of_call(owner, Invocation(config), (*path, (name, config)), evidence, wanted)
        if (
            name == subject
            or name in wanted
            or (_DIAGNOSTIC_OPTIONS.search(name) and not call.arguments.get(name))
        ):
            continue
        old, relevance = call.value(name), _relevance_of(call, name, evidence)
        # Many settings win some accuracy back or go around an operator. That does not make their defaults the cause.
        is_unheard_of = bool(evidence.exported_suspects) and evidence.share_mentioned(name) <= 0.5
        is_a_mere_remedy = name not in call.arguments and (evidence.aim is Aim.ACCURATE or is_unheard_of)
        blame = "" if evidence.advises(name) or is_a_mere_remedy else _cause_text(call, name, old)
        for order, new in enumerate(_alternatives(call, name, evidence)):
            promise = relevance + 2.0 * _is_mentioned(new, evidence) - 0.3 * order - 0.5 * len(path)
            yield RankedEdit(set_nested(owner, path, name, new, cause=blame), promise)
        for edit in _removals(call, name, blame):
            yield RankedEdit(edit, relevance - 0.5)


def _relevance_of(call: Invocation, name: str, evidence: Evidence) -> float:
    """What the user chose is likelier to be wrong than a default, and what an error speaks of likelier still."""
    share = evidence.share_mentioned(name)
    is_quoted = evidence.advises(name) or ("_" in name.strip("_") and evidence.mentions(rf"\b{name}\b"))
    value_is_said = _is_mentioned(call.arguments.get(name), evidence)
    is_chosen = name in call.arguments and not _is_default(call, name)
    # Of two options that an error names together, the one that the user did not ask for gives way.
    asked = (other for other, value in call.arguments.items() if value is True and other != name)
    gives_way = not is_chosen and share == 1 and any(evidence.share_mentioned(other) == 1 for other in asked)
    return 4.0 * gives_way + 5.0 * share**2 + 4.0 * is_quoted + 3.0 * is_chosen + 2.0 * value_is_said


def _is_mentioned(value: object, evidence: Evidence) -> bool:
    if isinstance(value, enum.Enum):
        return evidence.mentions(rf"\b{value.name}\b")
    return isinstance(value, int) and not isinstance(value, bool) and value in evidence.numbers


def _default_of(call: Invocation, name: str) -> Any:
    return call.parameters[name].default if name in call.parameters else None


def _is_default(call: Invocation, name: str) -> bool:
    given, default = call.arguments[name], _default_of(call, name)
    return type(given) is type(default) and not isinstance(given, torch.Tensor) and given == default


def _alternatives(call: Invocation, name: str, evidence: Evidence) -> list[Any]:
    old, default = call.value(name), _default_of(call, name)
    others: list[Any] = []
    if isinstance(old, bool):
        others = [not old]
    elif isinstance(old, enum.Enum):
        members = sorted(type(old), key=lambda it: (it != default, not _is_mentioned(it, evidence)))
        others = members[: 1 + _MOST_MEMBERS] if name in call.arguments else members[:2]
    elif isinstance(old, torch.dtype):
        others = [_WIDER.get(old, old)]
    elif isinstance(old, (int, float)) and name in call.arguments:
        said = [number for number in evidence.numbers if old / 8 <= number <= old * 8][:2]
        others = [*said, old * 2, type(old)(old / 2)]
        if isinstance(default, (int, float)):
            others.insert(0, default)
    elif "granularity" in name:
        kinds = [
            Invocation(granularity.PerGroup, {"group_size": 32}),
            Invocation(granularity.PerAxis, {"axis": 0}),
        ]
        return [it for it in kinds if it.function is not getattr(old, "function", type(old))]
    return [value for value in dict.fromkeys(others) if value != old]


def _removals(call: Invocation, name: str, blame: str) -> Iterator[Edit]:
    """Yields what the user added, taken out again: a whole argument, or one pass of a list."""
    given = call.arguments.get(name)
    is_optional = _default_of(call, name) is not inspect.Parameter.empty
    if given is None or (isinstance(given, (list, tuple, set, dict)) and not given):
        return
    if isinstance(given, (list, tuple)) and "pass" in name:
        for at, member in enumerate(given):
            named = getattr(member, "__name__", None) or type(member).__name__
            cause = f"The pass `{named}` in `{call.name}` is the cause"
            yield DropArgument(call, name, at, f"`{named}` left out", cause=cause)
    elif is_optional and not isinstance(given, (int, float, enum.Enum, torch.dtype)):
        yield DropArgument(call, name, cause=blame)


def _cause_text(call: Invocation, name: str, old: Any) -> str:
    try:
        code = snippet_of(old)
    except NoSourceForm:
        code = Snippet("…")
    setting = f"{name}={code.text if len(code.text) < 60 else '…'}"
    blame = f"`{setting}` in `{call.name}` is the cause"
    return blame if name in call.arguments else f"{blame}, though it is the default"


def ranked_backend_edit(edit: Edit, evidence: Evidence) -> RankedEdit:
    if edit.is_workaround:
        return RankedEdit(edit, 4.0)
    if edit.cause:  # The backend knows this for a mistake.
        return RankedEdit(edit, LIKELY + 1)
    if not isinstance(edit, SetArgument):
        return RankedEdit(edit, 4.0 if evidence.aim is Aim.ACCURATE else 1.0)
    unnamed = False if isinstance(edit.value, bool) else edit.call.value(edit.parameter)
    blame = _cause_text(edit.call, edit.parameter, edit.call.arguments.get(edit.parameter, unnamed))
    return RankedEdit(replace(edit, cause=blame), _relevance_of(edit.call, edit.parameter, evidence) + 1.0)
