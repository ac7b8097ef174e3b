"""Trace a failed export to a line and a module of the user's model."""

from __future__ import annotations

import itertools
import re
import sys
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

from observatory.lens import Where, causes, model_line
from observatory.schema.export import Blame, Guard

_LOCATION = re.compile(r"(\S+):(\d+) in (\S+)")


def blame(error: BaseException, model: Any) -> Blame | None:
    for link in reversed(list(causes(error))):
        # Strict export never runs the model, so its frames are on the exception and not in the traceback.
        frames = getattr(link, "real_stack", None) or _frames(link)
        if line := model_line("".join(traceback.format_list(frames))):
            module = _running_module(link, model) or _only_module_with(frames, model)
            return Blame(Where(module or None, file=line.file, line=line.line), line.code)
    return None


def guard_here(condition: object, model: Any) -> Guard | None:
    """Returns the model's line that is being traced just now."""
    import torch

    frames = traceback.walk_stack(sys._getframe(1))
    stack = list(itertools.takewhile(lambda it: it[0].f_code.co_name != "_export", frames))
    if (line := model_line("".join(traceback.format_list(_of_the_model(stack[::-1]))))) is None:
        return None
    selves = [frame.f_locals.get("self") for frame, _ in stack[::-1]]
    recurrent = next((type(it).__name__ for it in selves if isinstance(it, torch.nn.RNNBase)), "")
    where = Where(_innermost_module(selves, model), file=line.file, line=line.line)
    return Guard(str(condition), Blame(where, line.code), recurrent)


def blame_at(place: Any) -> Blame | None:
    """Returns the model's line, from the place that torch notes with a guard. Strict export notes it only as text."""
    if place is None:
        return None
    frame = place.framework_loc
    if not hasattr(frame, "filename") or place.maybe_user_loc:
        found = _LOCATION.search(str(place))
        code = str(place).partition("  #")[0]
        return Blame(Where(file=found[1], line=int(found[2])), code) if found else None
    line = model_line(f'File "{frame.filename}", line {frame.lineno}, in {frame.name}\n {frame.line}')
    return Blame(line.where, line.code) if line else None


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    return _of_the_model(traceback.walk_tb(error.__traceback__))


def _of_the_model(stack: Iterable[tuple[FrameType, int]]) -> list[traceback.FrameSummary]:
    """Returns the frames below the export call, less the standard library's and our own."""
    not_the_model = {"observatory", *sys.stdlib_module_names} - {"__main__"}
    return traceback.StackSummary.extract(
        (frame, line)
        for frame, line in stack
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in not_the_model
    )


def _running_module(error: BaseException, model: Any) -> str | None:
    return _innermost_module(
        [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)], model
    )


def _innermost_module(selves: list[object], model: Any) -> str | None:
    paths = {id(module): path for path, module in getattr(model, "named_modules", tuple)()}
    # Non-strict export may hand `forward` a proxy that shares the real module's dict.
    paths |= {id(vars(module)): path for path, module in getattr(model, "named_modules", tuple)()}
    known = (
        paths.get(id(each)) or paths.get(id(getattr(each, "__dict__", None))) for each in reversed(selves)
    )
    return next(filter(None, known), None)


def _only_module_with(frames: list[traceback.FrameSummary], model: Any) -> str | None:
    """Returns the module whose `forward` holds the innermost frame, if only one does."""
    for frame in reversed(frames):
        owners = [
            path
            for path, module in getattr(model, "named_modules", tuple)()
            if (code := getattr(module.forward, "__code__", None))
            and code.co_filename == frame.filename
            and any(line == frame.lineno for _, _, line in code.co_lines())
        ]
        if len(owners) == 1:
            return str(owners[0])
    return None
