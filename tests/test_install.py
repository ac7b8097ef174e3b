"""The package as a stranger gets it: built from the committed files, and installed outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
UV = shutil.which("uv")

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not UV, reason="uv is not on PATH")]

WIDGET = """
import observatory, observatory.lenses
assert "site-packages" in observatory.__file__ and "site-packages" in observatory.lenses.__file__
with observatory.session() as session:
    observatory.collect("answer", 42)
assert {"capture", "passes", "adb", "accuracy", "reduce"} <= set(session.info["lenses"])
state = session.view().get_state()
assert len(state["_esm"]) > 50_000 and len(state["_css"]) > 5_000
"""

WEIGHED = """
import torch
torch.export.export(torch.nn.Sequential(torch.nn.Linear(100, 100)).eval(), (torch.ones(100),))
"""

IN_TRAIN_MODE = "import torch\nmodel = torch.nn.Dropout()\ntorch.export.export(model, (torch.ones(64),))\n"


def run(*command, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "OBSERVATORY_SKIP_BUNDLE"}
    done = subprocess.run(command, cwd=cwd, env={**environment, **variables}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def installed(folder, *packages):
    """A new environment that borrows this one's dependencies. Its editable install does not come along."""
    run(UV, "venv", "--python", sys.executable, folder)
    [site] = folder.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(UV, "pip", "install", "--no-deps", "--python", folder, *packages)
    return folder / "bin"


@pytest.fixture(scope="module")
def from_a_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run("git", "clone", "--quiet", ROOT, folder / "source")
    run(
        UV, "build", "--out-dir", folder, folder / "source"
    )  # By way of the sdist, which is then known to be whole.
    [wheel] = folder.glob("*.whl")
    assert not [
        name for name in zipfile.ZipFile(wheel).namelist() if name.startswith(("tests", "frontend", "lenses"))
    ]
    return installed(folder / "env", wheel, folder / "source/examples/weights-lens")


@pytest.fixture(scope="module")
def from_a_git_url(tmp_path_factory):
    return installed(tmp_path_factory.mktemp("git") / "env", f"git+{ROOT.as_uri()}")


def test_from_a_git_url_the_widget_works(from_a_git_url, tmp_path):
    run(from_a_git_url / "python", "-c", WIDGET, cwd=tmp_path)


def test_from_a_wheel_the_widget_works_and_the_demo_does_with_no_network(from_a_wheel, tmp_path):
    run(from_a_wheel / "python", "-c", WIDGET, cwd=tmp_path)

    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    said = run(from_a_wheel / "observatory", "demo", "-o", "demo.obs", cwd=tmp_path, **offline)
    assert "seeded random weights" in said and "runtime.execute #3" in said
    assert "warning:" not in said and "error:" not in said
    assert "observatory-data" in (tmp_path / "demo.html").read_text()


@pytest.mark.parametrize("install", ["from_a_wheel", "from_a_git_url"])
def test_a_script_is_run_fixed_and_proved_and_a_program_inspected(install, request, tmp_path):
    command = request.getfixturevalue(install) / "observatory"
    (tmp_path / "model.py").write_text(IN_TRAIN_MODE)
    assert "in train mode" in run(command, "run", "--set", "cures.automatic=false", "model.py", cwd=tmp_path)
    said = run(command, "fix", "model.py", cwd=tmp_path)
    assert "export(model.eval(), " in said
    (tmp_path / "fix.diff").write_text(re.search(r"^--- a/.*\n(?:[-+@ ].*\n)+", said, re.MULTILINE)[0])
    assert "Proved" in run(command, "prove", "--patch", "fix.diff", "model.py", cwd=tmp_path)
    assert "forward" in run(command, "inspect", ROOT / "notebooks/bug-report/spotter.pte", cwd=tmp_path)


@pytest.mark.browser
def test_a_third_partys_lens_is_in_the_explorer_even_where_it_is_not_installed(from_a_wheel, tmp_path):
    from playwright.sync_api import sync_playwright

    from tests.browser.conftest import chromium_path

    (tmp_path / "model.py").write_text(WEIGHED)
    run(from_a_wheel / "observatory", "run", "--set", "weights.budget_mb=0.01", "model.py", cwd=tmp_path)
    run(sys.executable, "-m", "observatory", "report", "model.obs", cwd=tmp_path)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium_path()).new_page()
        page.goto((tmp_path / "model.html").as_uri() + "#session=0&lens=weights")
        page.get_by_text("The weights take 40.4 kB").wait_for()
        assert "40,000" in page.get_by_role("row").filter(has_text="0.weight").inner_text()
