"""Treat a notebook's cells as a project, which a proof runs in a confined fork of the kernel."""

from __future__ import annotations

import linecache
import os
import re
import sys
from pathlib import Path
from typing import Any

from observatory import api
from observatory.lens_code import lens_code
from observatory.proving import Project, Revision
from observatory.proving.projects import lay_out
from observatory.recording import active, catalog
from observatory.recording.recorder import Recorder
from observatory.sessions import Session
from observatory.views import stderr

_ONLY_WATCHING = re.compile(r"\A\s*%%(?:observe|time|capture)\b.*$", re.MULTILINE)
_TIMED = re.compile(r"^([ \t]*(?:[\w, ]+= *)?)%time +", re.MULTILINE)
_NOT_REPEATED = re.compile(r"^([ \t]*)[%!](?:(?:re|un)?load_ext|pip|conda|uv|matplotlib)\b.*$", re.MULTILINE)


class CellsProject(Project):
    """A revision has the cells to run, in order and by name, and may have files too, by their absolute paths."""

    noun = "notebook"
    is_in_files = False

    def __init__(self, shell: Any, config: catalog.Config) -> None:
        self._shell = shell
        self._config = {**config, "cures": {**config.get("cures", {}), "automatic": False}}

    def begin(self, revision: Revision, archive: Path) -> Session:
        files = {name: content for name, content in revision.items() if os.path.isabs(name)}
        lay_out(files)
        for name, module in list(sys.modules.items()):
            if os.path.realpath(getattr(module, "__dict__", {}).get("__file__") or os.devnull) in files:
                del sys.modules[name]
        self._leave_the_front_end()
        return api.session("proof", archive, self._config)

    def run(self, revision: Revision) -> BaseException | None:
        for name, source in revision.items():
            if source is None or os.path.isabs(name):
                continue
            code = self.as_python(name, source).decode()
            linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name
            try:
                with self._shell.builtin_trap:
                    exec(compile(code, name, "exec"), self._shell.user_global_ns, self._shell.user_ns)
            except BaseException as error:
                return error
        return None

    def as_python(self, name: str, source: bytes) -> bytes:
        if os.path.isabs(name):
            return source
        text = _NOT_REPEATED.sub(r"\1pass", _TIMED.sub(r"\1", _ONLY_WATCHING.sub("pass", source.decode())))
        return str(self._shell.transform_cell(text)).encode()

    def _leave_the_front_end(self) -> None:
        """The fork shows nothing, and its session is no business of the notebook's."""
        shell = self._shell
        lens_code.running, Recorder.cell, stderr.progress_bar = False, None, None
        active.watchers.clear()
        shell.display_pub.publish = shell.display_pub.clear_output = lambda *_, **__: None
        shell.display_formatter.format = lambda *_, **__: ({}, {})
        shell.magics_manager.magics["line"]["observatory"] = lambda line: active.recorders[-1].session
        shell.system = shell.system_raw  # The usual way needs a terminal, which is a device.
        if kernel := getattr(shell, "kernel", None):
            type(kernel.session).send = lambda *_, **__: None
