"""Record a PyTorch model's way through ExecuTorch, and say what went wrong, where, and what to do."""

from typing import Any as _Any

from observatory import startup as _startup  # noqa: F401 - it must come first
from observatory.api import collect, observe_pass, region, session
from observatory.archive.records import Record, Region
from observatory.comparisons import Comparison, compare
from observatory.errors import ArchiveError, ConfigError, ObservatoryError
from observatory.inspection import inspect
from observatory.recording.catalog import register_lens
from observatory.schema.findings import Finding
from observatory.sessions import Archive, Session
from observatory.sessions import open_archive as open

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


def __getattr__(name: str) -> _Any:
    if name == "testbed":
        import observatory.testbed

        return observatory.testbed
    if name == "__version__":
        from observatory.recording.environment import DISTRIBUTION, versions

        return versions()[DISTRIBUTION]
    raise AttributeError(f"module 'observatory' has no attribute {name!r}")
