"""Put what a program lacks of the user's model into words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from observatory.lens import Facts, Finding, Record, Table, View, counted, listed
from observatory.schema.model import LOADED_LATE, RESET, SET_LATE, SKIPPED, WRITTEN_LATE, LeftOut

CODES = {
    SKIPPED: "model.checkpoint-skipped",
    LOADED_LATE: "model.checkpoint-too-late",
    SET_LATE: "model.changed-after-export",
    WRITTEN_LATE: "model.changed-after-export",
    RESET: "model.reset-missed",
}
_EVENTS = {
    SKIPPED: "The checkpoint has them under other keys.",
    LOADED_LATE: "They were loaded after the lowering.",
    SET_LATE: "They were set after the export.",
    WRITTEN_LATE: "They were changed after the export.",
    RESET: "They were reset in the model alone.",
}


def finding_of(record: Record) -> Finding:
    data = record.read(LeftOut)
    words = {
        SKIPPED: _skipped,
        LOADED_LATE: _loaded_late,
        SET_LATE: _set_late,
        WRITTEN_LATE: _written_late,
        RESET: _reset,
    }
    title, detail, fix = words[data.cause](data)
    detail += f" So the program's output is not the one that you meant: {data.gap}."
    owners = {name.rpartition(".")[0] for name in data.names}
    where = replace(data.where, module=owners.pop() or None) if len(owners) == 1 else data.where
    stage: Final = "device" if data.cause == RESET else "export"
    return Finding(CODES[data.cause], "warning", stage, title, detail, fix, record.id, where)


def _skipped(data: LeftOut) -> tuple[str, str, str]:
    name, key = data.names[0], data.keys[0]
    return (
        f"The program has untrained weights: `load_state_dict` skipped {listed(data.names, 2)}",
        f"The checkpoint has other keys than the model, such as `{key}` for `{name}`, and `strict=False` takes "
        f"missing and unexpected keys in silence. `{data.model}` was exported with "
        f"{counted(len(data.names), 'tensor')} as initialised, and not as loaded.",
        "Give the checkpoint's keys the model's names, as by removing a prefix, and load it with `strict=True`.",
    )


def _loaded_late(data: LeftOut) -> tuple[str, str, str]:
    return (
        f"The program has stale weights: the checkpoint was loaded into `{data.model}` only after the export",
        "Quantization and lowering copy the weights, and a later `load_state_dict` does not reach the program.",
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


def _written_late(data: LeftOut) -> tuple[str, str, str]:
    return (
        f"The program has stale values of {listed(data.names, 2)}, which changed only after the export",
        f"`{data.model}` was given other values between the export and a call of the program. A tensor that is "
        "replaced after the export, or written to after the lowering, does not reach the program.",
        "Set it before the export. If it has to vary, pass it to `forward` as an input.",
    )


def _reset(data: LeftOut) -> tuple[str, str, str]:
    return (
        f"The script resets {listed(data.names, 2)} in the model, and the program keeps its own state",
        f"`{data.model}` is left with the state of the last calls alone. The loaded program has its own buffers, "
        "which carry on from all the earlier calls, and nothing that is done to the model in Python reaches them.",
        "Load the program again where a stream begins. Or give `forward` an input that clears the state.",
    )


def views_of(data: LeftOut) -> Iterator[View]:
    facts = {
        "Model": data.model,
        "Values": listed(data.names, 8),
        "What happened": _EVENTS[data.cause],
        "Against what you meant": data.gap,
    }
    yield Facts("What the program lacks", facts)
    if data.keys:
        yield Table(
            "Skipped weights",
            ["in the model", "in the checkpoint"],
            list(zip(data.names, data.keys, strict=True)),
        )
    if data.numbers:
        rows = [[name, *values] for name, values in data.numbers.items()]
        yield Table("Attributes", ["attribute", "at the export", "later"], rows)
