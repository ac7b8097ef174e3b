"""Edit Hydra's command line, where `quantization.bits=4` overrules the files and `quantization=int4` picks one."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Sequence

import libcst as cst

from observatory.patching.sources import Source, Sources, Unpatchable


def override_of(keys: Sequence[str], arguments: Sequence[str]) -> str | None:
    """Returns the last of the arguments that gives a value for those keys."""
    return next((it for it in reversed(arguments) if it.lstrip("+").startswith(".".join(keys) + "=")), None)


def with_value(sources: Sources, override: str, code: str) -> tuple[Source, cst.SimpleString, str]:
    """Returns the string in which a launcher of the user's has the override, and the code that takes its place."""
    try:
        value = ast.literal_eval(code)
    except (ValueError, SyntaxError):
        raise Unpatchable(f"`{code}` cannot be written in the override `{override}`") from None
    new = f"{override.partition('=')[0]}={value if isinstance(value, str) else json.dumps(value)}"
    whole_word = re.compile(rf"(?<![^\s\"']){re.escape(override)}(?![^\s\"'])")
    strings = (
        (source, it)
        for source in sources.mentioning(override)
        for it in source.nodes
        if isinstance(it, cst.SimpleString) and whole_word.search(it.value)
    )
    match list(strings):
        case [(source, string)]:
            return source, string, whole_word.sub(lambda _: new, string.value)
    raise Unpatchable(f"`{override}` is on the command line. Run it with `{new}`")
