"""Handle `%load_ext observatory` and `%unload_ext observatory`."""

from __future__ import annotations

from typing import Any

from IPython.core.error import UsageError

from observatory.errors import ObservatoryError
from observatory.notebook.magics import ObservatoryMagics, name_and_config, split
from observatory.views import live

_MAGIC = "%%observe"


class _Observe:
    """`%%observe NAME [LENS.KEY=VALUE ...]`: record this cell as a session of its own, and show it below.

    A cell magic gets its body as a string, which would cost the cell top-level `await`, its result and its
    line numbers. So the magic's line is rewritten into a call, and the cell then runs like any other.
    """

    def __init__(self, magics: ObservatoryMagics) -> None:
        self.kernel = magics.kernel
        self.__name__ = "observe"

    def rewrite(self, lines: list[str]) -> list[str]:
        first = lines[0].split(maxsplit=1) if lines else []
        if first[:1] != [_MAGIC] or (len(lines) > 1 and lines[1].startswith("%%")):
            return lines
        arguments = "".join(first[1:]).strip()
        return [f"get_ipython().find_cell_magic('observe').begin({arguments!r})\n", *lines[1:]]

    def begin(self, line: str) -> None:
        try:
            self.kernel.observe_this_cell(*name_and_config(split(line), "cell"))
        except ObservatoryError as error:
            raise UsageError(str(error)) from None

    def __call__(self, line: str, cell: str) -> None:
        """This is reached where another cell magic follows, or through `run_cell_magic`."""
        self.begin(line)
        self.kernel.end_observing(self.kernel.shell.run_cell(cell))


def load(shell: Any) -> None:
    magics = ObservatoryMagics(shell)
    observe = _Observe(magics)
    shell.register_magics(magics)
    shell.register_magic_function(observe, "cell", "observe")
    shell.input_transformers_cleanup.append(observe.rewrite)
    magics.kernel.attach()


def unload(shell: Any) -> None:
    manager = shell.magics_manager
    manager.registry.pop(ObservatoryMagics.__name__).kernel.detach()
    manager.magics["line"].pop("observatory", None)
    shell.input_transformers_cleanup.remove(manager.magics["cell"].pop("observe").rewrite)
    live.cell_ended()
