"""Turn what earlier releases stored into what today's stores, as it is read. The file itself is never changed.

No other reader knows of an earlier form. A field that was merely added needs only a default in its dataclass.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from observatory.schema.ladder import LADDER
from observatory.schema.views import Code, Table, View

Call = tuple[int, str, dict[str, Any]]
"""This has the id, kind and body of a record that has no parent."""


def session_body(body: dict[str, Any], calls: Iterable[Call]) -> dict[str, Any]:
    """`calls` are read only where they are needed."""
    if "cells" not in body:
        return body
    # The first release noted only how often each cell had run, and not what it had made again.
    return {**{key: value for key, value in body.items() if key != "cells"}, "redone": _redone(calls)}


def _redone(calls: Iterable[Call]) -> dict[str, dict[str, int]]:
    redone: dict[str, dict[str, int]] = {}
    last_runs: dict[tuple[str, str], int] = {}
    for number, kind, body in calls:
        if "cell" in body:
            cell, run = body["cell"]
            if last_runs.get((cell, kind), run) < run:
                redone.setdefault(cell, {})[kind] = number
            last_runs[cell, kind] = run
    return redone


def record_data(lens: str, kind: str, data: Any) -> Any:
    if (lens, kind) == ("accuracy", LADDER) and isinstance(data, dict) and data.get("omissions") is None:
        # The first release kept what it had not checked among its remarks, where only the words tell them apart.
        omissions = [why for why in data.get("skipped", ()) if re.search(" (was|were) not | stopped: ", why)]
        return {**data, "omissions": omissions}
    return data


def views_of_a_retired_kind(lens: str, kind: str, data: Any) -> list[View]:
    """Shows a kind of record that no lens knows any more, as its release did."""
    if (lens, kind) != ("precision", "sensitivity"):
        return []
    # It lacks each setting's cost and levels, so as a `tradeoff` it would show figures that nobody measured.
    try:
        rows = [[it["name"], it["weights"], it["activations"], it["both"]] for it in data["costs"]]
        setting = data["setting"]
    except (KeyError, TypeError):  # A damaged record is still shown as raw data.
        return []
    columns = ["layer", "weights, dB", "activations, dB", "both, dB"]
    table = Table("Sensitivity", columns, rows, note="The output's SQNR when only that layer is quantized.")
    return [table, Code("Setting", setting)] if setting else [table]
