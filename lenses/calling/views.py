"""Show how the script calls a method, against how it was exported."""

from __future__ import annotations

from observatory.lens import Facts, listed
from observatory.schema.calling import InputOrder, OutputUse


def input_order(found: InputOrder) -> Facts:
    facts = {
        "Method": found.method,
        "The program takes": ", ".join(found.names),
        "The call passes": ", ".join(found.given),
        "The order comes from": "the keywords that export was given" if found.by_keyword else "`forward`",
    }
    return Facts("Order of the inputs", facts)


def output_use(use: OutputUse) -> Facts:
    facts = {
        "Method": use.method,
        "Outputs": use.count,
        "Changed inputs, which come first": listed(use.written) if use.written else "",
        "Names of the outputs": ", ".join(use.keys),
        "The script takes": "its source does not tell" if use.taken is None else _outputs(use.taken),
        "Taken for a result": _outputs(use.shifted),
        "Given to the wrong name": ", ".join(f"output {at} to `{name}`" for name, at in use.misnamed.items()),
        "Not passed on to the next call": use.stale and f"`{use.stale}`",
        "State": ", ".join(use.state),
        "Loaded anew": use.reloads and f"{use.reloads} times, once for each call",
        "Against the model": use.gap,
    }
    return Facts("Use of the outputs", {name: value for name, value in facts.items() if value})


def _outputs(indexes: list[int]) -> str:
    return ", ".join(f"output {at}" for at in indexes)
