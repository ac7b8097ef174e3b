"""Write the folder that a reduction leaves: the script, its summary, and a report to paste into an issue."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from observatory.lens import (
    Ending,
    ObservatoryError,
    Verdict,
    confined,
    duration,
    fenced,
    isolated,
    markdown,
    plain,
)
from observatory.pipeline.editing import NoSourceForm
from observatory.schema.reduction import Bracket, Reduction

from .experiments import Experiment, Test
from .script import TENSOR_FILE, whole_script

if TYPE_CHECKING:
    from .cuts import Cut

_FILES = ("repro.py", "summary.json", "report.md", TENSOR_FILE)
_IMPORT_SECONDS = 180
"""A fresh process must first import torch and ExecuTorch, which is slow on a cold disk or a busy machine."""


def check_folder(folder: Path) -> None:
    """Raises unless the folder is new, is empty, or holds an earlier reduction and nothing else."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise ObservatoryError(f"{folder} is a file. Name a new or empty folder.")
    names = {path.name for path in folder.iterdir()}
    if names and not (names <= set(_FILES) and _is_as_we_left_it(folder)):
        raise ObservatoryError(
            f"{folder} has other content, so it was not touched. Name a new or empty folder."
        )


def _is_as_we_left_it(folder: Path) -> bool:
    try:
        summary, script = json.loads((folder / "summary.json").read_bytes()), folder / "repro.py"
        return "ops" in summary and summary["script"] == (
            script.read_text("utf-8") if script.exists() else ""
        )
    except (OSError, ValueError, KeyError, TypeError):
        return False


def contents_of(folder: Path) -> dict[str, bytes | None]:
    return {name: (folder / name).read_bytes() if (folder / name).exists() else None for name in _FILES}


def free_folder() -> Path:
    folder, number = Path("repro"), 1
    while folder.exists():
        number += 1
        folder = Path(f"repro-{number}")
    return folder


def write(folder: Path, result: Reduction, cut: Cut, experiment: Experiment, symptom: Verdict) -> None:
    import torch

    check_folder(folder)
    try:
        result.script = whole_script(cut, experiment, result.title, symptom.ending is Ending.HUNG)
        result.problem = "repro.py has not been run."
    except NoSourceForm as why:
        result.problem = f"No script was written: {why}."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _FILES:
            (folder / name).unlink(missing_ok=True)
        if result.script:
            (folder / "repro.py").write_text(result.script, "utf-8")
            if tensors := cut.real_tensors():
                torch.save(tensors, folder / TENSOR_FILE)
                result.holds_user_data = True
    except OSError as error:
        raise ObservatoryError(f"Cannot write {folder}: {error.strerror}.") from None
    result.folder = str(folder)


def verify(folder: Path, result: Reduction, experiment: Experiment, symptom: Verdict) -> None:
    """The script may hold the user's passes, so it runs confined, unless it is written to use their device."""

    def run_the_script() -> Iterator[subprocess.CompletedProcess[str]]:
        yield subprocess.run(
            [sys.executable, "repro.py"],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )

    seconds = experiment.seconds + _IMPORT_SECONDS
    if experiment.device:
        outcome = isolated(run_the_script, seconds)
    else:
        outcome = confined(run_the_script, seconds, network=experiment.test is Test.PREDICATE)
    if not outcome.results:
        result.problem = "repro.py did not end in a fresh process."
        return
    [run] = outcome.results
    result.verified = run.returncode != 0 and _shows(run, symptom)
    last = next(reversed(run.stdout.strip().splitlines()), "no output")
    result.problem = (
        ""
        if result.verified
        else f"In a fresh process repro.py does not show the fault (exit code {run.returncode}: {last})."
    )


def _shows(run: subprocess.CompletedProcess[str], symptom: Verdict) -> bool:
    if symptom.ending is Ending.RAISED and symptom.failure:
        return symptom.failure.cause.type in run.stdout and "in attempt" in run.stdout
    if symptom.ending is Ending.HUNG:
        return "Timeout (" in run.stdout
    if symptom.ending is Ending.CRASHED:
        return run.returncode < 0 or symptom.signal == f"exit code {run.returncode}"
    return run.returncode == 1 and "Traceback" not in run.stdout


def describe(folder: Path, result: Reduction, versions: Mapping[str, str]) -> None:
    summary = {**plain(result), "matters": result.bracket.matters, "versions": dict(versions)}
    del summary["folder"]
    (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n", "utf-8")
    (folder / "report.md").write_text(_report(result, versions), "utf-8")


def _report(result: Reduction, versions: Mapping[str, str]) -> str:
    ops = ", ".join(f"`{op}`" for op in result.ops[:10])
    parts = [
        f"# {markdown(result.title)}",
        "## Symptom",
        markdown(f"With {ops} alone, the script below {result.symptom}."),
        markdown(result.problem),
    ]
    if result.script:
        parts.append("## Script")
        if result.holds_user_data:
            parts.append(
                f"It reads `{TENSOR_FILE}`, which holds real weights or inputs. Check that you may share them."
            )
        parts.append(fenced(result.script, "python"))
    if result.bracket.variations:
        parts += "## One thing varied at a time", _bracket_table(result.bracket)
    parts += "## Versions", "\n".join(f"- {name}: {version}" for name, version in versions.items())
    return "\n\n".join(filter(None, parts)) + "\n"


def _bracket_table(bracket: Bracket) -> str:
    def cell(text: str) -> str:
        """A bar ends a cell even inside code, where `markdown` leaves it alone."""
        return markdown(text).replace("|", "\\|").replace("\\\\|", "\\|")

    lines = ["Varied | To | Result | Time", "--- | --- | --- | ---"]
    for it in bracket.variations:
        row = f"{it.name} (was {bracket.found[it.name]})", str(it.value), it.outcome, duration(it.seconds)
        lines.append(" | ".join(map(cell, row)))
    return "\n".join(f"| {line} |" for line in lines)
