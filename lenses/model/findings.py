"""Put what a program lacks of the user's model into words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from observatory.lens import Facts, Finding, Record, Table, View, counted, listed
from observatory.schema.model import LOADED_LATE, SET_LATE, SKIPPED, LeftOut

CODES = {
    SKIPPED: "model.checkpoint-skipped",
    LOADED_LATE: "model.checkpoint-too-late",
    SET_LATE: "model.changed-after-export",
}


def finding_of(record: Record) -> Finding:
    data = record.read(LeftOut)
    title, detail, fix = {SKIPPED: _skipped, LOADED_LATE: _loaded_late, SET_LATE: _set_late}[data.cause](data)
    detail += f" The exported model's output is not the one that you meant: {data.gap}."
    owners = {name.rpartition(".")[0] for name in data.names}
    where = replace(data.where, module=owners.pop() or None) if len(owners) == 1 else data.where
    return Finding(CODES[data.cause], "warning", "export", title, detail, fix, record.id, where)


def _skipped(data: LeftOut) -> tuple[str, str, str]:
    name, key = data.names[0], data.keys[0]
    return (
        f"The program has untrained weights: `load_state_dict` skipped {listed(data.names, 2)}",
        f"The checkpoint has other keys than the model, such as `{key}` for `{name}`, and `strict=False` takes "
        f"missing and unexpected keys in silence. So `{data.model}` was exported with "
        f"{counted(len(data.names), 'tensor')} as initialised, and not as loaded.",
        "Give the checkpoint's keys the model's names, as by removing a prefix, and load it with `strict=True`.",
    )


def _loaded_late(data: LeftOut) -> tuple[str, str, str]:
    return (
        f"The program has stale weights: the checkpoint was loaded into `{data.model}` only after the export",
        "Quantization and lowering copy the weights, so a later `load_state_dict` does not reach the program.",
        "Load the checkpoint before the export, or export and lower the model again.",
    )


def _set_late(data: LeftOut) -> tuple[str, str, str]:
    name, (exported, later) = next(iter(data.numbers.items()))
    return (
        f"The program still has `{name}` at {exported:g}: it was set to {later:g} only after the export",
        f"Export bakes the value of a plain attribute into the graph as a constant. {listed(data.names, 3)} of "
        f"`{data.model}` changed between the export and a call of the program.",
        "Set it before the export. If it has to vary, pass it to `forward` as a tensor.",
    )


def views_of(data: LeftOut) -> Iterator[View]:
    yield Facts("Left out of the program", {"Model": data.model, "Cause": data.cause, "Effect": data.gap})
    if data.keys:
        yield Table(
            "Skipped weights",
            ["in the model", "in the checkpoint"],
            list(zip(data.names, data.keys, strict=True)),
        )
    if data.numbers:
        rows = [[name, *values] for name, values in data.numbers.items()]
        yield Table("Attributes", ["attribute", "at the export", "later"], rows)
