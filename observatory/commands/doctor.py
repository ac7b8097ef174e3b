"""`observatory doctor` says what works in this environment, and what does not."""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib
import os
import shutil
from collections.abc import Iterator

from observatory import confinement, testbed
from observatory.errors import ObservatoryError
from observatory.recording import catalog, environment, patches, worker
from observatory.recording.hooks import HookTarget, declared_hooks
from observatory.schema.views import Facts
from observatory.testbed import arm_setup, qnn_sdk
from observatory.views import terminal
from observatory.views.source import bundled

_IMPORT_SECONDS = 300


def doctor(options: argparse.Namespace) -> int:
    versions = environment.versions()
    for package in ("torch", "executorch"):
        versions.setdefault(package, "not installed: archives can be read, but nothing can be recorded")
    lenses, broken = _lenses()
    tools = {
        "QNN": qnn_sdk.describe(),
        "Arm runner": arm_setup.describe(),
        "adb": shutil.which("adb") or "not on PATH",
        "Re-runs of your code": confinement.available().description,
        "Front end": _front_end(),
    }
    terminal.print_views(
        terminal.console(), [Facts("Versions", versions), Facts("Lenses", lenses), Facts("Tools", tools)]
    )
    return 1 if broken or tools["Front end"] != "built" else 0


def _lenses() -> tuple[dict[str, str], bool]:
    states: dict[str, str] = {}
    targets: dict[str, list[HookTarget]] = {}
    for name in catalog.names():
        try:
            targets[name] = [target for target, _ in declared_hooks(catalog.load(name))]
        except Exception as error:
            states[name] = f"does not load: {type(error).__name__}: {error}"
    broken = bool(states)
    wanted = list(dict.fromkeys(target for each in targets.values() for target in each))
    outcome = worker.isolated(functools.partial(_resolved, wanted), _IMPORT_SECONDS)
    reasons = dict(outcome.results)
    for name, each in targets.items():
        lacking = {target: why for target in each if (why := reasons.get(target, f"not checked ({outcome})"))}
        states[name] = (
            f"{len(each) - len(lacking)} of {len(each)} hooks resolve" if each else "ready; it has no hooks"
        )
        for target, why in lacking.items():
            states[f"  {name}: {target.attribute}"] = (
                f"{why} (only some versions have it)" if target.optional else why
            )
    return states, broken


def _resolved(targets: list[HookTarget]) -> Iterator[tuple[HookTarget, str]]:
    """Yields each target, with the reason why it does not resolve. Runs in the worker."""
    with contextlib.suppress(testbed.Unavailable):
        testbed.qnn()
    if not os.environ.get("QNN_SDK_ROOT"):
        os.environ["QNN_SDK_ROOT"] = os.devnull  # Or ExecuTorch downloads an SDK.
    for target in targets:
        try:
            patches.resolve(importlib.import_module(target.module), target)
            yield target, ""
        except Exception as error:
            yield target, f"{type(error).__name__}: {error}"


def _front_end() -> str:
    try:
        bundled("widget.js")
    except ObservatoryError as error:
        return str(error)
    return "built"
