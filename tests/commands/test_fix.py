"""`observatory fix`, from a faulty script to one that runs."""

import signal
import subprocess

import pytest

from observatory.commands.fatal_calls import in_a_child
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
\t\tto_edge(exported).to_executorch().write_to_file(file)
\tprogram = Runtime.get().load_program("model.pte")
\tprint(program.load_method("forward").execute([torch.ones(7, 4)])[0].shape)


main(Settings())
""".replace("\n", "\r\n").encode("latin-1")
SETTINGS = (
    "from dataclasses import dataclass\n\n\n@dataclass\nclass Settings:\n    most_rows: int = 4  # at most\n"
)
EXPORT = "import torch\nmodel = torch.nn.Dropout()\ntorch.export.export(model, (torch.ones(64),))\n"


def test_two_faults_are_cured_in_two_files_and_nothing_else_is_touched(tmp_path):
    (tmp_path / "app.py").write_bytes(SCRIPT)
    (tmp_path / "settings.py").write_text(SETTINGS)
    (tmp_path / "model.pte").write_text("mine")
    run = processes.warm("fix", "--apply", "app.py", cwd=tmp_path)
    assert run.returncode == 0, run.stdout
    assert (tmp_path / "app.py").read_bytes() == SCRIPT.replace(b"export(model,", b"export(model.eval(),")
    assert (tmp_path / "settings.py").read_text() == SETTINGS.replace("= 4", "= 8")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["app.py", "model.pte", "settings.py"]
    assert (tmp_path / "model.pte").read_text() == "mine"

    again = processes.warm("fix", "app.py", cwd=tmp_path)
    assert again.returncode == 2 and "torch.Size([7, 4])" in again.stdout and "nothing to fix" in again.stdout


@pytest.mark.slow
def test_without_apply_it_prints_only_a_diff_that_git_applies(tmp_path):
    (tmp_path / "app.py").write_text(f"print('the script speaks')\n{EXPORT}")
    run = processes.cold("fix", "app.py", cwd=tmp_path)
    assert run.returncode == 0 and "eval" not in (tmp_path / "app.py").read_text(), run.stderr
    assert run.stdout.startswith("--- a/app.py\n") and "Fix (proved)" in run.stderr
    subprocess.run(["git", "apply"], input=run.stdout, text=True, cwd=tmp_path, check=True)
    assert "export(model.eval(), " in (tmp_path / "app.py").read_text()


def test_a_patch_that_the_whole_script_does_not_bear_out_is_not_written(tmp_path):
    script = f"{EXPORT}assert model.training\n"
    (tmp_path / "app.py").write_text(script)
    run = processes.warm("fix", "--apply", "--set", "cures.trials=1", "app.py", cwd=tmp_path)
    assert (run.returncode, (tmp_path / "app.py").read_text()) == (1, script)
    assert "does not hold" in run.stdout


def test_a_file_that_changes_meanwhile_is_left_alone(tmp_path):
    script = (
        f"{EXPORT}if not model.training:\n    open({str(tmp_path / 'app.py')!r}, 'a').write('# mine\\n')\n"
    )
    (tmp_path / "app.py").write_text(script)
    run = processes.warm("fix", "--apply", "app.py", cwd=tmp_path)
    assert (run.returncode, (tmp_path / "app.py").read_text()) == (1, f"{script}# mine\n")
    assert "changed meanwhile" in run.stdout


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
