"""Record a PyTorch model's way through ExecuTorch, and say what went wrong, where, and what to do."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from observatory import startup as _startup  # noqa: F401 - it must come first
from observatory.errors import ArchiveError, ConfigError, ObservatoryError

if _TYPE_CHECKING:
    from observatory.api import collect, observe_pass, region, session
    from observatory.archive.records import Record, Region
    from observatory.comparisons import Comparison, compare
    from observatory.inspection import inspect
    from observatory.recording.catalog import register_lens
    from observatory.schema.findings import Finding
    from observatory.sessions import Archive, Session
    from observatory.sessions import open_archive as open

_HOMES = {
    **dict.fromkeys(("collect", "observe_pass", "region", "session"), "api"),
    **dict.fromkeys(("Record", "Region"), "archive.records"),
    **dict.fromkeys(("Comparison", "compare"), "comparisons"),
    **dict.fromkeys(("Archive", "Session", "open"), "sessions"),
    "inspect": "inspection",
    "register_lens": "recording.catalog",
    "Finding": "schema.findings",
}
"""Each name is imported on first use, so that `--help` and our own helper processes do not load the recorder."""

__all__ = [
    "Archive",
    "ArchiveError",
    "Comparison",
    "ConfigError",
    "Finding",
    "ObservatoryError",
    "Record",
    "Region",
    "Session",
    "collect",
    "compare",
    "inspect",
    "observe_pass",
    "open",
    "region",
    "register_lens",
    "session",
]


def load_ipython_extension(shell: _Any) -> None:
    from observatory.notebook import extension

    extension.load(shell)


def unload_ipython_extension(shell: _Any) -> None:
    from observatory.notebook import extension

    extension.unload(shell)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> _Any:
    if name in _HOMES:
        home = _import_module(f"observatory.{_HOMES[name]}")
        globals()[name] = getattr(home, "open_archive" if name == "open" else name)
        return globals()[name]
    if name == "testbed":
        return _import_module("observatory.testbed")
    if name == "__version__":
        from observatory.recording.environment import DISTRIBUTION, versions

        return versions()[DISTRIBUTION]
    raise AttributeError(f"module 'observatory' has no attribute {name!r}")
