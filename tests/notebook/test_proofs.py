"""In a notebook a patch is proved by running cells in a confined fork of the kernel."""

import sqlite3

import pytest
import torch
from IPython.core.error import UsageError

from tests.lenses.test_targets import HEAD, TAGGER, TAIL
from tests.notebook.test_history import PREPARE, SETUP, alarms

MODEL = """import torch

class Limiter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Linear(3, 3)

    def forward(self, x):
        y = self.gain(x)
        if x.max() > 2:
            y = y / 2
        return y"""
BRANCH = "if x.max() > 2:\n            y = y / 2"
BUILD = "model = Limiter().eval()\nopen('built', 'a').write('x');"
EXPORT = "exported = torch.export.export(model, (torch.ones(3),))"


def run_all(notebook, model, fails=False):
    notebook.run(model, cell="model")
    notebook.run(BUILD, cell="build")
    return notebook.run(EXPORT, cell="export", raises=Exception if fails else None)


def test_a_fix_names_the_cells_that_its_proof_ran_and_they_leave_no_trace(notebook, tmp_path):
    notebook.run("%observatory start cures.automatic=true")
    notebook.run("unrelated = 1", cell="other")
    notebook.run("typo(", cell="typo", raises=SyntaxError)
    assert "Fix (proved)" in run_all(notebook, MODEL, fails=True)
    model, state = notebook.names["model"], torch.get_rng_state()
    fix = notebook.session.fix()
    assert [(it.id, it.is_corrected) for it in fix.reruns] == [
        ("model", True),
        ("build", False),
        ("export", False),
    ]
    assert (tmp_path / "built").read_text() == "x" and notebook.names["model"] is model
    assert torch.equal(state, torch.get_rng_state())

    for cell in fix.reruns:
        notebook.run(cell.source, cell=cell.id)
    loud, gain = torch.full((3,), 8.0), notebook.names["model"].gain
    assert torch.equal(notebook.names["exported"].module()(loud), gain(loud) / 2)


def test_a_cell_that_has_used_up_its_input_is_run_again_with_those_before_it(notebook):
    notebook.run("%observatory start cures.automatic=true")
    notebook.run("import torch\nlayers = [torch.nn.Dropout()]", cell="layers")
    notebook.run("%%time\nexported = torch.export.export(layers.pop(), (torch.ones(64),))", cell="export")
    fix = notebook.session.fix()
    assert (fix.label, [it.id for it in fix.reruns]) == ("proved", ["layers", "export"])


def test_a_fix_for_a_conversion_in_a_later_cell_leaves_a_notebook_that_runs(notebook):
    notebook.run("%observatory start cures.automatic=true")
    cells = {"setup": SETUP, "prepare": PREPARE, "convert": "converted = convert_pt2e(prepared)"}
    for name, source in cells.items():
        notebook.run(source, cell=name)
    assert alarms(notebook)[0] == "quantization.uncalibrated"
    fix = notebook.session.fix()
    assert (fix.label, [it.id for it in fix.reruns]) == ("tried", list(cells))
    for cell in fix.reruns:
        notebook.run(cell.source, cell=cell.id)
        cells[cell.id] = cell.source
    assert alarms(notebook) == []
    for name, source in cells.items():
        notebook.run(source, cell=name)
    assert alarms(notebook) == []


def test_edited_cells_are_refuted_with_an_input_and_then_proved(notebook):
    with pytest.raises(UsageError, match="no fix to prove"):
        notebook.shell.run_line_magic("observatory", "prove")
    run_all(notebook, MODEL, fails=True)
    notebook.run("%observatory prove", cell="prove", raises=UsageError)
    assert "No cell has been edited" in str(notebook.error)

    run_all(notebook, MODEL.replace(BRANCH, "y = y * 1"))
    refutation = notebook.run("%observatory prove", cell="prove")
    assert refutation.startswith("Refuted. Given") and "Input 0: float32 [3]" in refutation

    run_all(notebook, MODEL.replace(BRANCH, "y = torch.where(x.max() > 2, y / 2, y)"))
    assert notebook.run("%observatory prove", cell="prove").startswith("Proved.")


def test_with_no_confinement_no_cell_is_run_and_the_fix_is_only_tried(notebook, tmp_path, monkeypatch):
    monkeypatch.setenv("OBSERVATORY_CONFINEMENT", "none")
    notebook.run("%observatory start cures.automatic=true")
    said = run_all(notebook, MODEL, fails=True)
    assert "Fix (tried)" in said and "no confined fork" in said
    assert "no confinement" in notebook.session.info["confinement"]
    assert [it.id for it in notebook.session.fix().reruns] == ["model", "build", "export"]


def test_a_hook_that_logs_to_sqlite_leaves_only_the_users_own_row(notebook, tmp_path):
    notebook.run("%observatory start cures.automatic=true")
    notebook.run(
        "import sqlite3, torch\n"
        "log = sqlite3.connect('calls.db', isolation_level=None)\n"
        "log.execute('create table if not exists calls (id)')\n"
        "def note(*_):\n"
        "    log.execute('insert into calls values (1)')\n"
        "model = torch.nn.Sequential(torch.nn.Dropout())\n"
        "model.register_forward_hook(note);"
    )
    assert "eval()" in notebook.run("exported = torch.export.export(model, (torch.ones(64),))")
    assert sqlite3.connect(tmp_path / "calls.db").execute("select count(*) from calls").fetchone() == (1,)


def test_a_patch_for_a_target_is_proved_by_running_the_cells(notebook):
    notebook.run("%observatory start")
    notebook.run(HEAD + TAGGER, cell="model")
    notebook.run("exported = torch.export.export(model, (inputs[0],))\n" + TAIL, cell="lower")
    fix = notebook.session.fix(target_mb=0.4)
    assert fix.label == "proved" and "Proved." in fix.verdict, fix.verdict
    assert [it.label for it in notebook.session.findings if it.code == "precision.reached"] == ["proved"]
    assert len(notebook.names["program"].buffer) > 1e6
    for cell in fix.reruns:
        notebook.run(cell.source, cell=cell.id)
    assert len(notebook.names["program"].buffer) < 0.4e6
