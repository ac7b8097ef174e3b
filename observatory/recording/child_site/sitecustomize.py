"""This runs first in a Python child of a recorded process, hides itself, and waits for torch to be imported.

The child may be any Python 3, with or without observatory, and most children never import torch. So this file
imports nothing that Python has not loaded already, and its annotations are strings.

A ticket is text that tells a child whose it is. Its first line is the file in which a child says that it was
missed, and `observatory/child_sessions.py` reads the rest.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_TICKET = "OBSERVATORY_PARENT"
_FOLDER = os.path.dirname(os.path.abspath(__file__))
# Where there was no PYTHONPATH, a shell's `$PYTHONPATH:src` would have begun with an empty entry. This stands for it.
_IN_PLACE_OF_NOTHING = os.path.join(_FOLDER, ".")
_OWN_NAME = "observatory.recording.child_site.sitecustomize"
_PACKAGES_WORTH_RECORDING = ("torch", "torchao", "executorch")
_BETWEEN_CALLER_AND_LAUNCH = (
    *(
        "sitecustomize",
        "subprocess",
        "os",
        _OWN_NAME,
        "observatory.child_sessions",
        "observatory.lenses.children",
    ),
    *("observatory.recording.hooks", "observatory.recording.patches", "observatory.recording.wrappers"),
)
POSITION_OF_ENV = 6
"""This is its place among the arguments of `Popen._execute_child`."""

handed_on: "str | None" = None
"""This is the ticket that this process gives its own children while it has no session."""


def with_ticket(environment: "Mapping[Any, Any]", ticket: str) -> "dict[str, str]":
    """Returns a copy of `environment` in which a Python child runs this file."""
    copy = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    path = copy.get("PYTHONPATH")
    copy["PYTHONPATH"] = _FOLDER + os.pathsep + path if path else _IN_PLACE_OF_NOTHING
    copy[_TICKET] = ticket
    return copy


def export(ticket: "str | None") -> None:
    """Sets what children inherit, which `os.environ` does not show. None makes the two agree again."""
    wanted = with_ticket(os.environ, ticket) if ticket else os.environ
    for name in ("PYTHONPATH", _TICKET):
        if name in wanted:
            os.putenv(name, wanted[name])
        else:
            os.unsetenv(name)


def is_observatorys_launch() -> bool:
    """Says whether the process that is being started is one of observatory's own workers or tools."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in _BETWEEN_CALLER_AND_LAUNCH:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("observatory.")


def hand_on(ticket: str) -> None:
    """Has the children of this process, which has no session, follow the session of the ticket."""
    global handed_on
    handed_on = ticket
    export(ticket)
    if "subprocess" in sys.modules:
        _hand_on_in_subprocess(sys.modules["subprocess"])


def stand_down() -> None:
    """This process no longer belongs to another's session."""
    global handed_on
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _Waiter)]
    if handed_on:
        handed_on = None
        export(None)


def note_missed(ticket: str, sentence: str) -> None:
    try:
        with open(ticket.partition("\n")[0], "a", encoding="utf-8", errors="replace") as file:
            file.write(" ".join(sentence.split()) + "\n")
    except OSError:
        return  # The child's own work matters more.


def _hand_on_in_subprocess(subprocess: "Any") -> None:
    """A launcher mostly gives its children a copy of `os.environ`, which lacks the ticket."""
    original = subprocess.Popen._execute_child

    def _execute_child(popen: "Any", *given: "Any") -> None:
        arguments = list(given)
        try:
            if handed_on and not is_observatorys_launch():
                if arguments[POSITION_OF_ENV] is None:
                    export(handed_on)  # The child may have set PYTHONPATH since.
                else:
                    arguments[POSITION_OF_ENV] = with_ticket(arguments[POSITION_OF_ENV], handed_on)
            original.__get__(popen, type(popen))(*arguments)
        except BaseException as error:
            error.__traceback__ = (
                error.__traceback__ and error.__traceback__.tb_next
            )  # Leaves this frame out.
            raise

    vars(_execute_child)["__wrapped__"] = original  # The adb lens reads the arguments by their names.
    subprocess.Popen._execute_child = _execute_child


class _Waiter:
    """This is an import finder that finds nothing itself."""

    def __init__(self, ticket: str) -> None:
        self._ticket = ticket
        self._path_at_start = list(sys.path)
        self._awaited = {"subprocess", *_PACKAGES_WORTH_RECORDING}

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self._awaited:
            return None
        self._awaited.remove(name)
        if name != "subprocess":
            self._awaited.difference_update(_PACKAGES_WORTH_RECORDING)
            self._import_observatory()
        # Observatory may have added a finder, which must see this import too.
        specs = (it.find_spec(name, path, target) for it in list(sys.meta_path) if hasattr(it, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and name == "subprocess":
            self._patch_once_loaded(spec.loader)
        return spec

    def _patch_once_loaded(self, loader: "Any") -> None:
        def exec_module(module: "Any") -> None:
            del loader.exec_module
            loader.exec_module(module)
            if hasattr(module, "Popen"):
                _hand_on_in_subprocess(module)

        if type(loader).__name__ == "SourceFileLoader":  # Other loaders are shared among modules.
            loader.exec_module = exec_module

    def _import_observatory(self) -> None:
        # Without the script's folder, where `statistics.py` may be the user's.
        users_path, sys.path = sys.path, list(self._path_at_start)
        try:
            __import__("observatory.child_sessions", fromlist=["*"]).await_in_new_process(
                self._ticket, users_path
            )
        except Exception as error:
            script = os.path.basename("".join(getattr(sys, "argv", ())[:1]))
            why = f"its Python cannot import observatory ({type(error).__name__}). Install it there"
            note_missed(self._ticket, f"The child process `{script}` was not recorded: {why}.")
        finally:
            sys.path = users_path


def _leave_the_path() -> None:
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    users = ["" if it == _IN_PLACE_OF_NOTHING else it for it in entries if it != _FOLDER]
    has_empty_entry = _IN_PLACE_OF_NOTHING in entries and len(users) > 1 and os.getcwd() not in sys.path
    if _FOLDER in sys.path:
        at = sys.path.index(_FOLDER)
        sys.path[at : at + 1] = [os.getcwd()] if has_empty_entry else []
    sys.path_importer_cache.pop(_FOLDER, None)
    os.environ["PYTHONPATH"] = os.pathsep.join(users)
    if not os.environ["PYTHONPATH"]:
        del os.environ["PYTHONPATH"]


def _start() -> None:
    ticket = os.environ.pop(_TICKET, None)
    _leave_the_path()
    # Observatory, once imported, must find this very module, as it holds the state.
    sys.modules[_OWN_NAME] = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # The user's own. Where there is none, `site` expects the ImportError.
    finally:
        if ticket:
            hand_on(ticket)
            sys.meta_path.insert(0, _Waiter(ticket))


if __name__ == "sitecustomize":
    _start()
