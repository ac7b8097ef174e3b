"""Track which method of a multi-method program is being lowered just now."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Mapping

from observatory.recording.steps import Step

_LOOP_VARIABLES = ("method_name", "graph_name", "name", "key")


def method_at_hand(step: Step | None) -> str:
    """Passes and partitioners are not told, but the loop over the methods is still on the stack."""
    while step and step.parent:
        step = step.parent
    given = step.live.given if step else None
    methods = list(given if isinstance(given, Mapping) else step.before if step else ())
    if len(methods) > 1:
        for frame, _ in traceback.walk_stack(sys._getframe(1)):
            if str(frame.f_globals.get("__name__")).startswith("executorch."):
                for value in map(frame.f_locals.get, _LOOP_VARIABLES):
                    if isinstance(value, str) and value in methods:
                        return value
    return methods[0] if methods else "forward"
