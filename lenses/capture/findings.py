"""Report what an export got wrong, or lost without a word."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from observatory.lens import Finding, FindingFacts, Graph, Node, Record, Session, Where, listed
from observatory.schema.export import EXPORT, HANDOVER, Blame, Dimension, Export, Handover, Input
from observatory.schema.graph import is_within
from observatory.schema.quantization import CONVERT, PREPARE

_TRAINING_ARGUMENT = re.compile(r'"(train|training|dropout_p)":')
_PYTHON_NUMBER = re.compile(r"\b(len|int|range)\(")
_RANDOM = re.compile(r"aten\.(rand|bernoulli|normal|uniform)")
_REFUSED = re.compile(r"Constraints violated|ConstraintViolation")
_VIOLATION = re.compile(r"^\s+- (.+)$", re.MULTILINE)
_NO_CONTAINER = re.compile(
    r"(?:Unsupported (?P<side>input) type|Found) <class '(?P<name>[\w.<>]+)'>(?(side)| in output)"
)
_LONGEST_QUOTE = 400
_FAILURES = (
    (
        re.compile(r"data.dependent", re.IGNORECASE),
        "capture.data-dependent",
        "Export cannot follow Python code that depends on a tensor's values",
        "Choose between values with `torch.where`, or between branches with `torch.cond`. For a size that comes "
        "from data, state what is known with `torch._check`.",
    ),
    (
        re.compile(r"classes\.quantized\.|\bquantized(::|\.)(linear|conv|embedding)|torch\.q(u)?int8"),
        "capture.failed",
        "Export cannot trace the packed weights that eager-mode quantization (`torch.ao.quantization`) makes",
        "Export the float model, and quantize it with torchao: `prepare_pt2e` and `convert_pt2e`, or `quantize_`.",
    ),
    (
        re.compile(r"\.numpy\(\) is not supported|Cannot access data pointer"),
        "capture.failed",
        "The model hands a tensor to NumPy or to native code, where export cannot follow it",
        "Write that step with torch operators, or move it out of `forward`.",
    ),
    (
        re.compile("ScriptModule"),
        "capture.failed",
        "The model, or a part of it, is a TorchScript module, which export does not take",
        "Export the `nn.Module` from which it was scripted or traced.",
    ),
)


def export_findings(session: Session) -> Iterator[Finding]:
    records = [record for record in session.find(EXPORT) if record.status in ("ok", "failed")]
    ancestry = {record.id: [it for it in record.lineage() if it.kind == EXPORT] for record in records}
    # A train-mode graph is in order while QAT is under way, and only the last export of a chain is lowered.
    carried_on = {it.id for earlier in ancestry.values() for it in earlier}
    carried_on |= {
        it.id for record in session.find(PREPARE) if record.data.get("qat") for it in record.lineage()
    }
    for record in records:
        export = record.read(Export)
        if record.status == "failed":
            yield _failed(record, export)
            continue
        yield from _plain_state(record, export)
        yield from _specialized(record, export)
        yield from _lost_dynamism(record, export, ancestry[record.id])
        if record.id not in carried_on:
            yield from _train_mode(record, [export, *(it.read(Export) for it in ancestry[record.id])])
    for record in session.find(HANDOVER):
        yield from _ignored(record, record.read(Handover))


def _failed(record: Record, export: Export) -> Finding:
    blame = export.blame or Blame(record.where())
    said = (
        " ".join(f"{raised.type} {raised.message}" for raised in record.error.chain) if record.error else ""
    )
    at = f"It stopped at `{blame.code}`. " if blame.code else ""
    if _REFUSED.search(said):
        return _refused(record, export, said)
    for pattern, code, title, fix in _FAILURES:
        if pattern.search(said):
            return Finding(
                code,
                "error",
                "export",
                title,
                f"{at}PyTorch raised {record.error}",
                fix,
                record.id,
                blame.where,
            )
    if found := _NO_CONTAINER.search(said):
        return _unknown_container(record, found["name"].rpartition(".")[2], found["side"], blame)
    fix = "Check that the model runs eagerly on the same inputs. `torch.export.draft_export` lists every obstacle."
    return Finding(
        "capture.failed",
        "error",
        "export",
        f"Export failed: {record.error}",
        at.strip(),
        fix,
        record.id,
        blame.where,
    )


def _unknown_container(record: Record, name: str, is_input: str | None, blame: Blame) -> Finding:
    side, verb = ("input", "takes") if is_input else ("output", "returns")
    return Finding(
        "capture.failed",
        "error",
        "export",
        f"The model {verb} a `{name}`, which export cannot flatten into tensors",
        f"An {side} may be a tensor, a number, or a plain tuple, list or dict of them. A subclass of those does not "
        f"count. Export says: {record.error}",
        f"Export a wrapper that {verb} its tensors one by one, as the `.pte` will in any case. Or register `{name}`, "
        "with `torch.export.register_dataclass` or `torch.utils._pytree.register_pytree_node`.",
        record.id,
        blame.where,
    )


def _refused(record: Record, export: Export, said: str) -> Finding:
    """Blames the guard that fixes a size, or else one that the exception quotes a number of."""
    violation = next(iter(_VIOLATION.findall(said)), str(record.error))[:_LONGEST_QUOTE]
    numbers = set(re.findall(r"\b\d+\b", violation)) - {"0", "1"}
    quoted = (it for it in export.guards if numbers & set(re.findall(r"\b\d+\b", it.condition)))
    guard = next((it for it in export.guards if it.fixes_a_size), None) or next(quoted, None)
    title = "The model does not hold for the dynamic shapes that were asked for"
    fix = "Declare the range, or the multiple, for which the model holds. The exception suggests one."
    if guard and guard.unrolled_by and guard.fixes_a_size:
        title = (
            f"Export unrolls `{guard.unrolled_by}` over time, which fixes the length that was to be dynamic"
        )
        fix = "Export at a fixed length and pad to it, or export one step and loop over it in the caller."
    elif guard and guard.fixes_a_size:
        title = f"`{guard.blame.code}` fixes a size that was to be dynamic"
        fix = "Use `x.shape[i]` there in place of a constant, `len(x)`, `int(...)` or a Python loop over the size."
    assumed = f" `{guard.blame.code}` made export assume `{guard.condition}`." if guard else ""
    where = guard.blame.where if guard else (export.blame or Blame(record.where())).where
    return Finding(
        "capture.dynamic-shape-refused",
        "error",
        "export",
        title,
        f"Export says: {violation}{assumed}",
        fix,
        record.id,
        where,
        facts=FindingFacts(fixes_a_size=bool(guard and guard.fixes_a_size)),
    )


def _plain_state(record: Record, export: Export) -> Iterator[Finding]:
    if export.state:
        names = [".".join(filter(None, (it.where.module, it.name))) for it in export.state]
        yield Finding(
            "capture.state-not-captured",
            "warning",
            "export",
            f"The program keeps no state between calls: export did not capture {listed(names, 3)}",
            "In PyTorch each call leaves a value in this plain attribute, and the next call uses it. Export froze "
            "the value that it saw, so the first call is exact and later ones are wrong.",
            "Keep the state in a buffer (`register_buffer`, updated with `copy_`), or pass it in and return it.",
            record.id,
            export.state[0].where,
        )
    elif export.mutated_constants:
        yield Finding(
            "capture.constant-mutated",
            "warning",
            "export",
            f"The model changes {listed((it.name for it in export.mutated_constants), 3)} in place, which "
            "export took for a constant",
            "It is reached through a plain attribute and not as a buffer. Lowering fails on that, or loses the state.",
            "Register it with `register_buffer` and use it under that name. If it is a buffer already, "
            "export with `strict=True`.",
            record.id,
            export.mutated_constants[0].where,
            facts=FindingFacts(settings=("strict",)),
        )
    elif export.state_unchecked:
        title = "The model could not be checked for state in plain attributes"
        detail = f"The check calls the model on its example in a worker, which {export.state_unchecked}."
        yield Finding(
            "capture.state-unchecked",
            "note",
            "export",
            title,
            detail,
            "`capture.state_seconds` sets its time.",
            record.id,
        )


def _specialized(record: Record, export: Export) -> Iterator[Finding]:
    for given in export.inputs:
        dimensions = given.dimensions or []
        # Marking every dimension AUTO asks export to find out which can be dynamic.
        exploring = all(it.asked == "Dim.AUTO" for it in dimensions) and any(it.obtained for it in dimensions)
        for dimension in (it for it in dimensions if it.asked and not it.obtained):
            detail, fix = _why_fixed(dimension)
            by_accident = dimension.fixed_by and _PYTHON_NUMBER.search(dimension.fixed_by.code)
            yield Finding(
                "capture.dynamic-shape-specialized",
                "note" if exploring and not by_accident else "warning",
                "export",
                f"Dimension {dimension.index} of `{given.name}` was to be dynamic, but is fixed at {dimension.example}",
                f"{detail} `{dimension.asked}` accepts that in silence, and any other size will fail at run time.",
                fix,
                record.id,
                _near(record.graph, dimension.fixed_by.where)
                if dimension.fixed_by
                else replace(record.where(), node=given.name),
                facts=FindingFacts(fixes_a_size=True),
            )


def _why_fixed(dimension: Dimension) -> tuple[str, str]:
    if dimension.example < 2:
        return (
            "Export always takes a size of 0 or 1 for a constant, and specializes the program to it.",
            "Give an example that has size 2 or more there.",
        )
    code = dimension.fixed_by.code if dimension.fixed_by else ""
    return (
        f"`{code}` made export specialize the program to that size."
        if code
        else "The model's code or a weight's shape made export specialize the program to that size.",
        "Use `x.shape[i]` in place of `len(x)`, `int(...)` or a Python loop over the size. "
        "`Dim.DYNAMIC` makes export raise instead of specializing.",
    )


def _near(graph: Graph | None, where: Where) -> Where:
    """Adds the module of the first operator at or just after a line."""
    later = [node.where for node in graph or () if node.role == "op" and node.where.file == where.file]
    after = [it for it in later if 0 <= (it.line or 0) - (where.line or 0) <= 3]
    nearest = min(after, key=lambda it: it.line or 0, default=Where())
    return replace(where, module=nearest.module, node=nearest.node)


def _lost_dynamism(record: Record, export: Export, earlier: list[Record]) -> Iterator[Finding]:
    first = earlier[0].read(Export) if earlier else None
    if first is None or not (lost := _lost(first.inputs, export.inputs)):
        return
    by_the_lowering = record.parent is not None
    # Calibrating on batches of any size, and then exporting for the one size that ships, is a choice.
    chosen = _examples(first) != _examples(export) and any(it.kind == CONVERT for it in record.lineage())
    yield Finding(
        "capture.dynamic-shapes-lost",
        "note" if chosen else "warning",
        "export",
        "Dynamic shapes were lost when the model was exported again",
        f"The first export had {', '.join(lost)}. "
        + (
            f"`{record.root.name}` was given a module and not an ExportedProgram, so it exported again"
            if by_the_lowering
            else "This export of its module was made"
        )
        + " without them, and the program takes only the example's size.",
        "Pass the ExportedProgram itself, or repeat `dynamic_shapes=` in this call."
        if by_the_lowering
        else "Repeat `dynamic_shapes=` in this export, so that the new ExportedProgram has them too.",
        record.id,
        record.where(),
    )


def _examples(export: Export) -> list[int]:
    return [dimension.example for given in export.inputs for dimension in given.dimensions or ()]


def _lost(before: list[Input], after: list[Input]) -> list[str]:
    return [
        f"dimension {old.index} of `{given.name}` dynamic ({old.obtained})"
        for given, again in (zip(before, after, strict=True) if len(before) == len(after) else ())
        for old, new in zip(given.dimensions or (), again.dimensions or (), strict=False)
        if old.obtained and not new.obtained and not new.asked
    ]


def _train_mode(record: Record, chain: list[Export]) -> Iterator[Finding]:
    training = [path for export in chain for path in export.training]
    graph = record.graph or Graph([])
    nodes = [node for node in graph if node.role == "op" and _trains(node, training)]
    if nodes:
        modules = list(dict.fromkeys(node.module or chain[-1].model for node in nodes))
        forgot_eval = any(_within(node, training) for node in nodes)
        names, is_one = listed(modules, 3), len(modules) == 1
        subject = f"the {'module' if is_one else 'modules'} {names}"
        cause = f"{subject} {'was' if is_one else 'were'} exported in train mode"
        fix = "Call `model.eval()` before export. After QAT, call `move_exported_model_to_eval` on the converted model."
        if not forgot_eval:
            cause = f"{subject} {'behaves' if is_one else 'behave'} as in training, even in eval mode"
            fix = f"`model.eval()` does not reach this call: pass it `{_switch_of(nodes[0])}`."
        yield Finding(
            "capture.train-mode",
            "warning",
            "export",
            f"The program's results are random or depend on the batch: {cause}",
            f"The program runs {listed(dict.fromkeys(node.op for node in nodes), 3)} as it would in training.",
            fix,
            record.id,
            nodes[0].where,
            facts=FindingFacts(in_train_mode=True),
        )


def _switch_of(node: Node) -> str:
    """Attention has no `training` argument, and drops values whenever its rate is above zero."""
    if rate := node.arguments.get("dropout_p"):
        return f"dropout_p={rate} if self.training else 0.0"
    return "training=self.training"


def _within(node: Node, modules: list[str]) -> bool:
    return any(is_within(node.module, path) for path in modules)


def _trains(node: Node, training: list[str]) -> bool:
    if _TRAINING_ARGUMENT.search(node.args):
        arguments = node.arguments
        switched_on = arguments.get("train", arguments.get("training", True))
        rate = arguments.get("p", arguments.get("dropout_p", arguments.get("dropout", 1)))
        return bool(switched_on and rate and arguments.get("running_mean", True))
    return bool(_RANDOM.match(node.op)) and _within(node, training)


def _ignored(record: Record, handover: Handover) -> Iterator[Finding]:
    if handover.ignored:
        yield Finding(
            "capture.arguments-ignored",
            "warning" if "dynamic_shapes" in handover.ignored and not _has_dynamism(record) else "note",
            "export",
            f"The lowering of `{handover.method}` ignored {listed(handover.ignored)}",
            "It was given an ExportedProgram, which it lowers as it was captured.",
            "Give `dynamic_shapes` to `torch.export.export`."
            if "dynamic_shapes" in handover.ignored
            else "Pass `None` for the inputs.",
            record.id,
            record.where(),
        )


def _has_dynamism(record: Record) -> bool:
    exports = [it.read(Export) for it in record.lineage() if it.kind == EXPORT][:1]
    return any(
        dim.obtained for export in exports for given in export.inputs for dim in given.dimensions or ()
    )
