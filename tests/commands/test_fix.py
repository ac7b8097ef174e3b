"""`observatory fix`, from a faulty script to one that runs."""

import runpy
import signal
import subprocess

import pytest

import observatory
from observatory.commands.reduce import in_a_child
from tests.support import processes

SCRIPT = """\
# -*- coding: latin-1 -*-
import torch
from executorch.exir import to_edge
from executorch.runtime import Runtime

from settings import Settings


def main(settings):
\tmodel = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout())  # fa\xe7ade
\tshapes = ({0: torch.export.Dim("rows", max=settings.most_rows)},)
\texported = torch.export.export(model, (torch.ones(2, 4),), dynamic_shapes=shapes)
\twith open("model.pte", "wb") as file:
\t\tto_edge(exported, {"most_rows": 8}).to_executorch().write_to_file(file)
\tprogram = Runtime.get().load_program("model.pte")
\tprint(program.load_method("forward").execute([torch.ones(7, 4)])[0].shape)


main(Settings())
""".replace("\n", "\r\n").encode("latin-1")
SETTINGS = (
    "from dataclasses import dataclass\n\n\n@dataclass\nclass Settings:\n    most_rows: int = 4  # at most\n"
)
EXPORT = "import torch\nmodel = torch.nn.Dropout()\ntorch.export.export(model, (torch.ones(64),))\n"


def test_two_faults_are_cured_in_two_files_and_nothing_else_is_touched(tmp_path, kind):
    (tmp_path / "app.py").write_bytes(SCRIPT)
    (tmp_path / "settings.py").write_text(SETTINGS)
    (tmp_path / "model.pte").write_text("mine")
    run = processes.warm("fix", "--apply", "app.py", cwd=tmp_path)
    assert run.returncode == 0, run.stdout
    assert (tmp_path / "app.py").read_bytes() == SCRIPT.replace(b"export(model,", b"export(model.eval(),")
    assert (tmp_path / "settings.py").read_text() == SETTINGS.replace("= 4", "= 8")
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "app.fix.obs",
        "app.py",
        "model.pte",
        "settings.py",
    ]
    assert (tmp_path / "model.pte").read_text() == "mine"

    tried = observatory.open(tmp_path / "app.fix.obs")[0]
    assert tried.findings[0].label == "proved"
    assert "torch.Size([7, 4])" in tried.find("proof")[-1].log and "torch.Size" not in run.stdout

    again = processes.warm("fix", "app.py", cwd=tmp_path)
    assert again.returncode == 2 and "nothing to fix" in again.stdout


@pytest.mark.slow
def test_without_apply_it_prints_only_a_diff_that_git_applies(tmp_path):
    (tmp_path / "app.py").write_text(f"print('the script speaks')\n{EXPORT}")
    run = processes.cold("fix", "app.py", cwd=tmp_path)
    assert run.returncode == 0 and "eval" not in (tmp_path / "app.py").read_text(), run.stderr
    assert run.stdout.startswith("--- a/app.py\n") and "Proved." in run.stderr
    subprocess.run(["git", "apply"], input=run.stdout, text=True, cwd=tmp_path, check=True)
    assert "export(model.eval(), " in (tmp_path / "app.py").read_text()


def test_a_refuted_patch_sends_the_search_on(tmp_path):
    (tmp_path / "app.py").write_text(f"{EXPORT}assert model.training\n")
    run = processes.warm("fix", "--apply", "app.py", cwd=tmp_path)
    assert run.returncode == 0 and "that patch is refuted" in run.stdout
    assert "export(copy.deepcopy(model).eval(), " in (tmp_path / "app.py").read_text()
    proofs = observatory.open(tmp_path / "app.fix.obs")[0].find("proof")
    assert [it.summary for it in proofs] == ["refuted", "proved"]


def test_a_script_that_goes_on_training_keeps_its_mode(tmp_path):
    training = (
        "import torch\n"
        "model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout())\n"
        "optimizer, x = torch.optim.SGD(model.parameters(), 0.1), torch.ones(8, 4)\n"
        "torch.export.export(model, (x,))\n"
        "model(x).sum().backward()\n"
        "optimizer.step()\n"
    )
    (tmp_path / "app.py").write_text(training)
    run = processes.warm("fix", "--apply", "app.py", cwd=tmp_path)
    assert run.returncode == 0 and "in eval mode" in run.stdout, run.stdout
    assert runpy.run_path(str(tmp_path / "app.py"))["model"].training


def test_a_guess_about_the_users_data_is_shown_and_not_written(tmp_path):
    guessing = SCRIPT.replace(b', {"most_rows": 8}', b"").replace(b"(model,", b"(model.eval(),")
    (tmp_path / "app.py").write_bytes(guessing)
    (tmp_path / "settings.py").write_text(SETTINGS)
    run = processes.warm("fix", "--apply", "app.py", cwd=tmp_path)
    assert (run.returncode, (tmp_path / "settings.py").read_text()) == (1, SETTINGS)
    assert "largest size that you will really use" in run.stdout and "+    most_rows: int = 8" in run.stdout


def test_a_script_that_fails_by_itself_is_not_called_sound(tmp_path):
    (tmp_path / "app.py").write_text(
        "import json\nprint('early', 'HF_TOKEN=' + 'abc' * 4)\njson.loads('{')\n"
    )
    run = processes.warm("fix", "-o", "tried.obs", "app.py", cwd=tmp_path)
    assert run.returncode == 1 and "fails at app.py:3 with JSONDecodeError" in run.stdout
    [output] = observatory.open(tmp_path / "tried.obs")[0].find("script output")
    assert "early HF_TOKEN=***" in output.log


def test_a_script_that_segfaults_is_cured(tmp_path):
    script = (
        "import ctypes, torch\n"
        "from executorch.exir import to_edge_transform_and_lower\n"
        "def fragile(module):\n"
        "    ctypes.string_at(0)\n"
        "exported = torch.export.export(torch.nn.Tanh(), (torch.ones(1),))\n"
        "to_edge_transform_and_lower(exported, transform_passes=[fragile])\n"
    )
    (tmp_path / "app.py").write_text(script)
    run = processes.warm("fix", "--apply", "app.py", cwd=tmp_path)
    assert (run.returncode, (tmp_path / "app.py").read_text()) == (0, script.replace("[fragile]", "[]")), (
        run.stdout
    )


def test_a_signal_without_a_name_is_told_by_its_number(capsys):
    number = signal.SIGRTMIN + 1
    assert in_a_child(signal.raise_signal, number) == -number
    assert f"died of signal {number}" in capsys.readouterr().err


BUILDER = """\
import json, os, sys, torch
from executorch.exir import to_edge
import seen

seen.names.append(sys.argv[1])
assert seen.names == [sys.argv[1]] and os.environ["STAGE"] == "build"
settings = json.load(open(sys.argv[1]))
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(settings["dropout"]))
to_edge(torch.export.export(model, (torch.ones(8, 4),))).to_executorch()
print("built", sys.argv[1])
"""
LAUNCHER = """\
import os, subprocess, sys
how = dict(cwd="work", env={**os.environ, "STAGE": "build"})
said = subprocess.check_output([sys.executable, "-u", "-m", "build", "a.json"], text=True, **how)
assert said == "built a.json\\n" and "STAGE" not in os.environ
assert subprocess.call(f"{sys.executable} build.py b.json", shell=True, **how) == 0
assert os.system(f"{sys.executable} work/seen.py") == 3 << 8
"""


def test_the_programs_that_a_launcher_starts_are_cured_and_proved(tmp_path):
    (work := tmp_path / "work").mkdir()
    (tmp_path / "all.py").write_text(LAUNCHER)
    (work / "build.py").write_text(BUILDER)
    (work / "seen.py").write_text("names = []\nif __name__ == '__main__':\n    raise SystemExit(3)\n")
    (work / "a.json").write_text('{"dropout": 0.0}')
    (work / "b.json").write_text('{"dropout": 0.5}')
    run = processes.warm("fix", "--apply", "all.py", cwd=tmp_path)
    assert run.returncode == 0, run.stdout
    assert (work / "build.py").read_text() == BUILDER.replace("export(model,", "export(model.eval(),")


def test_a_launcher_fails_with_the_error_of_its_program(tmp_path):
    (tmp_path / "all.py").write_text(
        "import subprocess, sys\nsubprocess.run([sys.executable, 'one.py'], check=True)\n"
    )
    (tmp_path / "one.py").write_text("import json\njson.loads('{')\n")
    run = processes.warm("fix", "all.py", cwd=tmp_path)
    assert run.returncode == 1 and "fails at one.py:2 with JSONDecodeError" in run.stdout, run.stdout
