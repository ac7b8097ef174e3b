"""Tell the user's code from the libraries', and name notebook cells as the user sees them."""

from __future__ import annotations

import ast
import enum
import functools
import itertools
import linecache
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType
from typing import Any

from observatory.recording import hooks
from observatory.schema.failures import Site

_LIBRARIES = frozenset({"observatory", "torch", "torchao", "executorch", "wrapt"}) | sys.stdlib_module_names
_LIBRARY_FILE = re.compile(r"(^|-packages/)(torch|torchao)/|^<(?!ipython|stdin|string)|/executorch/exir/")
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_END_OF_LINE = sys.maxsize
_LABEL = re.compile(r"[\w./:+-]{1,60}", re.ASCII)
_HOOKS = vars(hooks)
_FRAME = re.compile(r'File "([^"]+)", line (\d+), in ([^\n]+)\n(?!\s*File ")[ \t]*([^\n]*)')


def is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__", "")).partition(".")[0]
    return package == "__main__" or (
        package not in _LIBRARIES and not frame.f_code.co_filename.startswith("<eval_")
    )


def call_site() -> Site | None:
    frame: FrameType | None = sys._getframe(1)
    # A third party's lens looks like the user's code, so the search begins where its hook was run from.
    while frame and frame.f_globals is not _HOOKS:
        frame = frame.f_back
    frame = frame or sys._getframe(1)
    while frame and not is_users(frame):
        frame = frame.f_back
    return Site(display_name(frame.f_code.co_filename), frame.f_lineno or 0) if frame else None


def _shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython and hasattr(ipython, "get_ipython") else None


def display_name(file: str) -> str:
    """IPython compiles each cell under a made-up file name."""
    shell = _shell()
    label = shell.compile.format_code_name(file) if shell else None
    return " ".join(label) if label else file


def model_line(stack_trace: str) -> Site | None:
    """Returns the innermost line of the user's model in a stack trace as torch prints it."""
    found = _innermost(stack_trace)
    # A cell that is run again keeps its file name and gets another number, so the name is not cached.
    return found and Site(display_name(found[0]), *found[1:])


@functools.lru_cache(maxsize=4096)
def _innermost(stack_trace: str) -> tuple[str, int, str, str] | None:
    # Built from source, torch is in no site-packages.
    homes = tuple(
        folder + os.sep
        for name in ("torch", "torchao")
        for folder in getattr(sys.modules.get(name), "__path__", ())
    )
    for file, line, function, code in reversed(_FRAME.findall(stack_trace)):
        if not (file.startswith(homes) or _LIBRARY_FILE.search(file.replace("\\", "/"))):
            return file, int(line), function, code
    return None


def _users_frames() -> Iterator[FrameType]:
    """Yields the frames of the user's own code, outermost first."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    return (
        frame for frame in reversed(frames) if is_users(frame) and "-packages" not in frame.f_code.co_filename
    )


def variable_holding(fits: Callable[[object], bool]) -> str | None:
    """Returns what the user's running code calls an object, so that a fix can call it the same."""
    for frame in _users_frames():
        for name, value in list(frame.f_locals.items()):
            if not name.startswith("_") and fits(value):
                return name
    return None


def end_of_call(frame: FrameType) -> tuple[int, int] | None:
    """Returns the line and column at which the call that a frame is making ends."""
    if sys.version_info < (3, 11):
        return None
    _, line, _, column = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return None if line is None or column is None else (line, column)


def loop_variables() -> str | None:
    """Returns what tells this round of the user's loops from the others, such as `name='resnet18'`.

    It is empty where nothing does, as in a `while`, and None outside any loop.
    """
    around = [
        {name: _label_of(frame.f_locals.get(name)) for name in names}
        for frame in _users_frames()
        for names in _loops_around(frame)
    ]
    found = {name: label for labels in around for name, label in labels.items()}
    return ", ".join(f"{name}={label}" for name, label in found.items() if label) if around else None


def _loops_around(frame: FrameType) -> list[list[str]]:
    """Returns the variables of each loop that a frame is in."""
    at = end_of_call(frame) or (frame.f_lineno, _END_OF_LINE)
    loops = _loops_in("".join(linecache.getlines(frame.f_code.co_filename)))
    return [names for first, last, names in loops if first <= at <= last]


@functools.lru_cache(maxsize=16)
def _loops_in(text: str) -> list[tuple[tuple[int, int], tuple[int, int], list[str]]]:
    """Returns where each loop or comprehension begins and ends, and its variables."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError):
        return []
    return [
        ((it.lineno, it.col_offset), _end_of(it), _variables_of(it)) for it in nodes if isinstance(it, _LOOPS)
    ]


def _end_of(loop: ast.stmt | ast.expr) -> tuple[int, int]:
    return loop.end_lineno or 0, _END_OF_LINE if isinstance(loop, ast.stmt) else loop.end_col_offset or 0


def _variables_of(loop: ast.AST) -> list[str]:
    targets = [it.target for it in getattr(loop, "generators", [loop]) if hasattr(it, "target")]
    return [it.id for target in targets for it in ast.walk(target) if isinstance(it, ast.Name)]


def _label_of(value: object) -> str:
    """Text counts only if it is one short word, since a loop may also go over prompts."""
    if isinstance(value, (str, os.PathLike)):
        return repr(str(value)) if _LABEL.fullmatch(str(value)) else ""
    if type(value) in (int, float, bool) or type(value).__name__ == "dtype":
        return str(value)
    if isinstance(value, (type, FunctionType)):
        return value.__name__.replace("<lambda>", "")
    if isinstance(value, enum.Enum):
        return value.name
    is_a_model = isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))
    return f"{type(value).__name__}(...)" if is_a_model else ""


def users_values() -> Iterator[object]:
    """Yields what the variables of the user's running code hold, innermost first."""
    for frame in reversed(list(_users_frames())):
        yield from list(frame.f_locals.values())


def users_sources() -> Iterator[tuple[str, str, int | None]]:
    """Yields the name, text and line reached of the user's running code, and then of earlier cells."""
    reached = {frame.f_code.co_filename: frame.f_lineno for frame in reversed(list(_users_frames()))}
    shell = _shell()
    cells = shell.compile._filename_map if shell else {}
    for file in dict.fromkeys((*reversed(reached), *sorted(cells, key=cells.__getitem__, reverse=True))):
        yield display_name(file), "".join(linecache.getlines(file)), reached.get(file)
