"""Read the arguments of the `observatory` command, and run its subcommand."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from observatory.errors import ObservatoryError
from observatory.schema.findings import SEVERITIES
from observatory.views.stderr import say

_ARCHIVE = "an archive, or ARCHIVE:NAME for one of its sessions"

_AddCommand = Callable[[str, str, str], argparse.ArgumentParser]
"""It takes a command's name, its "module:function" in `commands/`, and its help."""


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    module, _, function = options.command.partition(":")
    if not hasattr(options, "script") and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The tree's lines are not in every encoding.
    try:
        # Imported late, so that each command pays only for itself.
        return int(getattr(importlib.import_module(f"observatory.commands.{module}"), function)(options))
    except ObservatoryError as error:
        say(error)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="observatory", description="Record an ExecuTorch pipeline, and see what went wrong and where."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: str, text: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        added.set_defaults(command=handler)
        return added

    _add_recording_commands(command)
    _add_reading_commands(command)
    _add_searching_commands(command)
    _add_benchmark_command(command)
    command("skill", "skill:skill", "print the SKILL.md that teaches a coding assistant to use observatory")
    command("doctor", "doctor:doctor", "check versions, lenses, hooks, QNN, the Arm runner and adb")
    return parser


def _add_recording_commands(command: _AddCommand) -> None:
    demo = command("demo", "demo:demo", "take ResNet-18 through int8, XNNPACK and the runtime")
    demo.add_argument("-o", "--output", type=Path, default=Path("demo.obs"), metavar="FILE")

    run = command("run", "run:run", "run a script as python does, and record it")
    run.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: the script's name with .obs")
    _add_script_arguments(run)


def _add_reading_commands(command: _AddCommand) -> None:
    inspect = command("inspect", "inspect:inspect", "explain a .pte, a .ptd, an ETDump or the log of a run")
    inspect.add_argument("files", nargs="+", metavar="FILE", help="in any order")
    inspect.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="keep it, as an archive (.obs) or a report (.html)"
    )
    inspect.add_argument("--json", action="store_true", help="as `show --json`")
    inspect.add_argument(
        "--allow-pickle", action="store_true", help="open an ETRecord or a .pt2, which can run any code"
    )

    show = command("show", "read:show", "print the findings and the tree")
    show.add_argument("file", help=_ARCHIVE)
    form = show.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="strict JSON")
    form.add_argument(
        "--markdown", action="store_true", help="the evidence, for a colleague or a coding assistant"
    )
    form.add_argument("--all", action="store_true", help="every record, passes included")
    form.add_argument("--lens", metavar="NAME", help="one lens's tables")

    report = command("report", "read:report", "write the explorer as one offline HTML file")
    report.add_argument("file", help=_ARCHIVE)
    report.add_argument("-o", "--output", type=Path, metavar="OUT.html", help="default: beside the archive")

    check = command("check", "check:check", "exit 1 on findings or regressions, for CI")
    check.add_argument("file", help=f"{_ARCHIVE}; by default its newest")
    check.add_argument(
        "--severity",
        type=str.lower,
        choices=SEVERITIES,
        default="warning",
        help="the least that fails (default: warning)",
    )
    check.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="CODE",
        help="a finding code or figure to let pass; takes commas and *",
    )
    check.add_argument(
        "--baseline", metavar="FILE", help="also fail where a figure is worse than in this archive"
    )
    check.add_argument(
        "--require-checked", action="store_true", help="also fail where anything went unchecked"
    )

    compare = command("compare", "read:compare", "show what differs between sessions")
    compare.add_argument("files", nargs="+", metavar="FILE", help=f"{_ARCHIVE}, or a .pte")
    compare.add_argument("-o", "--output", type=Path, metavar="OUT.html")

    trace = command("trace", "read:trace", "write a trace that Perfetto opens")
    trace.add_argument("file", help=_ARCHIVE)
    trace.add_argument("-o", "--output", type=Path, metavar="OUT.json", help="default: beside the archive")


def _add_searching_commands(command: _AddCommand) -> None:
    reduce = command(
        "reduce", "reduce:reduce", "run a script, and shrink its first fault to a minimal script"
    )
    reduce.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER")
    _add_confinement_arguments(reduce)
    _add_script_arguments(reduce)

    fix = command("fix", "fix:fix", "run a script, and print a patch that is proved to cure its fault")
    fix.add_argument("--apply", action="store_true", help="also write the patch")
    fix.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="what was tried; default: the script's name with .fix.obs",
    )
    target = fix.add_argument_group("targets", "Find the shortest patch that meets all of those given.")
    target.add_argument("--target-db", type=float, metavar="N", help="the least SQNR against the float model")
    target.add_argument(
        "--target-top1",
        type=float,
        metavar="SHARE",
        help="the least share of top-1 answers that agree with it",
    )
    target.add_argument("--target-mb", type=float, metavar="N", help="the largest size of the program")
    target.add_argument(
        "--target-ms", type=float, metavar="N", help="the longest inference, on one core of this machine"
    )
    device = fix.add_argument_group("device", "Measure --target-ms over adb, as `benchmark` does.")
    _add_device_arguments(device, needs_a_runner=False)
    _add_confinement_arguments(fix)
    _add_script_arguments(fix)

    prove = command("prove", "prove:prove", "judge a change of yours: is the fault gone, and nothing else?")
    change = prove.add_mutually_exclusive_group()
    change.add_argument("--patch", type=Path, metavar="FILE", help="a unified diff")
    change.add_argument(
        "--against", metavar="REV", help="the working tree against this revision (default: HEAD)"
    )
    prove.add_argument("--check", metavar="CMD", help="a command of yours that must pass with the change")
    prove.add_argument("--json", action="store_true", help="strict JSON")
    _add_confinement_arguments(prove)
    _add_script_arguments(prove)


def _add_benchmark_command(command: _AddCommand) -> None:
    benchmark = command("benchmark", "benchmark:benchmark", "time a .pte on a device, and repeat one input")
    benchmark.add_argument("program", type=Path, metavar="MODEL.pte")
    _add_device_arguments(benchmark, needs_a_runner=True)
    benchmark.add_argument("--method", metavar="NAME", help="default: forward")
    benchmark.add_argument(
        "--input", action="append", metavar="FILE", help="an input's bytes; default: noise"
    )
    benchmark.add_argument("--runs", type=int, default=20, metavar="N", help="starts of the runner (20)")
    benchmark.add_argument("--iterations", type=int, default=10, metavar="N", help="inferences in each (10)")
    benchmark.add_argument("-o", "--output", type=Path, metavar="OUT.obs", help="keep the session")


def _add_device_arguments(parser: argparse._ActionsContainer, needs_a_runner: bool) -> None:
    parser.add_argument(
        "--runner",
        required=needs_a_runner,
        metavar="FILE",
        help="executor_runner or qnn_executor_runner, for the device",
    )
    parser.add_argument("--serial", help="default: the only device")
    parser.add_argument(
        "--push", action="append", default=[], metavar="FILE", help="a library or a .ptd that the run needs"
    )


def _add_confinement_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-network", action="store_true", help="let each run use the network and adb, uploads included"
    )
    parser.add_argument(
        "--risk-my-files",
        action="store_true",
        help="run the script even where this machine cannot confine it",
    )


def _add_script_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="LENS.KEY=VALUE", help="configure a lens"
    )
    parser.add_argument("--qnn", action="store_true", help="use the QNN libraries of the qnn extra")
    parser.add_argument(
        "--arm", action="store_true", help="set up, once, the runner that checks programs on a phone's CPU"
    )
    parser.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="MODULE [ARGS...], in place of a script"
    )
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS...]")
