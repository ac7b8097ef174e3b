"""Define `%observatory` and `%%observe`."""

from __future__ import annotations

import inspect
import itertools
import os
import re
import shlex
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_magic, magics_class
from IPython.display import display

from observatory.api import default_folder
from observatory.comparisons import compare, open_named
from observatory.errors import ObservatoryError, unknown
from observatory.notebook.earlier import earlier_archives
from observatory.notebook.fixes import fix_of
from observatory.notebook.kernel import Kernel, say, shown_path
from observatory.recording import catalog
from observatory.sessions import Archive, Session
from observatory.views import outputs

_COMMANDS = (
    "start",
    "stop",
    "save",
    "report",
    "open",
    "compare",
    "inspect",
    "fix",
    "prove",
    "session",
    "help",
)
# A stage's name stands for the first of these lenses that has recorded something.
_LENSES_OF_STAGE = {"export": ("capture",), "edge": ("passes",), "device": ("adb", "runtime")}


@magics_class
class ObservatoryMagics(Magics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self.kernel = Kernel(shell)

    @line_magic
    def observatory(self, line: str) -> Session | None:
        """Show or steer the recording.

        %observatory                  the explorer
        %observatory LENS             one lens's page, such as `passes`
        %observatory device           the runs on a device or, if there were none, on the host
        %observatory start [NAME] [LENS.KEY=VALUE ...]
                                      end this session and begin another
        %observatory stop             end this session
        %observatory save FILE        add a copy of this session to an archive
        %observatory report FILE      write this session as one HTML file
        %observatory open [FILE]      show an archive; by default the newest that an earlier kernel left
        %observatory compare A B      compare sessions, given by name, variable or file
        %observatory inspect FILE ... [--allow-pickle]
                                      explain a .pte, a .ptd, an ETDump or the log of a run
        %observatory fix [DB]         the proved cure for the first finding, or a quantization that reaches DB
        %observatory fix --target-mb N  a smaller model; also --target-ms, --target-db and --target-top1
        %observatory prove            judge the cells that you have edited and run since the fault
        s = %observatory session      the session itself

        `%%observe NAME [LENS.KEY=VALUE ...]` records one cell as a session of its own.
        """
        try:
            return self._run(*split(line))
        except ObservatoryError as error:
            raise UsageError(str(error)) from None

    def _run(self, command: str = "", *arguments: str) -> Session | None:
        kernel, rest = self.kernel, " ".join(arguments)
        match command:
            case "start":
                kernel.start(*name_and_config(list(arguments), "notebook"))
            case "stop":
                session = kernel.stop()
                say(f"{session.name!r} has ended. It is in {shown_path(session.path)}")
            case "save":
                say(f"saved to {shown_path(kernel.newest().save(_file(command, rest)).path)}")
            case "report":
                say(f"wrote {shown_path(kernel.newest().report(_file(command, rest)))}")
            case "open":
                display(open_named(rest) if rest else self._left_by_an_earlier_kernel())
            case "compare":
                recorded = (session for session in kernel.sessions if session.count())
                display(compare(*([self._named(name, arguments) for name in arguments] or recorded)))
            case "inspect":
                files = [word for word in arguments if word != "--allow-pickle"]
                display(kernel.inspect(files, allow_pickle="--allow-pickle" in arguments))
            case "fix":
                display(fix_of(kernel.newest(), rest))
            case "prove":
                if arguments:
                    raise ObservatoryError(
                        "`%observatory prove` takes nothing. It judges the cells edited since the fault."
                    )
                ruling = kernel.prover.prove_edits()
                outputs.show({"text/html": ruling._repr_html_(), "text/plain": repr(ruling)})
            case "session":
                return kernel.newest()
            case "help" | "-h" | "--help":
                print(
                    inspect.getdoc(ObservatoryMagics.observatory),
                    f"\nLenses: {', '.join(sorted(catalog.names()))}",
                    sep="\n",
                )
            case _:
                session = kernel.newest()
                display(session.view(_lens_meant(command, session) if command else None))
        return None

    def _named(self, name: str, others: tuple[str, ...]) -> Any:
        """A name that was used again, as by running its cell again, is its newest session that no other names."""
        sessions = {session.name: session for session in self.kernel.sessions}
        free = (session for session in self.kernel.sessions if session.name not in others)
        sessions |= {re.sub(r" \(\d+\)$", "", session.name): session for session in free}
        variable = self.kernel.shell.user_ns.get(name)
        if name in sessions or isinstance(variable, (Session, Archive)):
            return sessions.get(name, variable)
        if ".obs" in name or os.path.exists(name):
            return name
        raise unknown("session", name, sessions)

    def _left_by_an_earlier_kernel(self) -> Archive:
        for archive in earlier_archives({session.path for session in self.kernel.sessions}):
            say(f"opened {shown_path(archive.path)}")
            return archive
        raise ObservatoryError(
            f"No earlier recording is in {shown_path(default_folder())}. Name a file to open."
        )


def _lens_meant(word: str, session: Session) -> str:
    if word in catalog.names():
        return word
    if word not in _LENSES_OF_STAGE:
        raise unknown("command or lens", word, (*_COMMANDS, *_LENSES_OF_STAGE, *catalog.names()))
    lenses = _LENSES_OF_STAGE[word]
    return next((lens for lens in lenses if session.count(lens=lens)), lenses[-1])


def split(line: str) -> list[str]:
    words = shlex.shlex(line, posix=True)
    # Backslashes are Windows paths, and a # inside a word begins no comment.
    words.whitespace_split, words.escape, words.commenters = True, "", ""
    try:
        return list(itertools.takewhile(lambda word: not word.startswith("#"), words))
    except ValueError as error:
        raise ObservatoryError(f"Cannot read {line!r}: {error}.") from None


def name_and_config(arguments: list[str], default: str) -> tuple[str, dict[str, dict[str, Any]]]:
    name = " ".join(word for word in arguments if "=" not in word and word != "--set")
    return name or default, catalog.parse_settings([word for word in arguments if "=" in word])


def _file(command: str, name: str) -> str:
    if not name:
        raise ObservatoryError(f"`%observatory {command}` needs a file name.")
    return name
