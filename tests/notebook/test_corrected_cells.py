"""A corrected cell is the user's own, with its magics as they were written."""

import types

import pytest

from observatory.patching.rewriting import patches_for
from observatory.patching.sources import Sources
from observatory.pipeline.editing.changes import NewArgument
from observatory.pipeline.invocations import Snippet
from observatory.pipeline.places import CallSite, here


@pytest.fixture
def corrected(notebook, monkeypatch):
    """Runs cells that call `lower`, and gives each corrected cell."""
    monkeypatch.setenv("LEVEL", "0")
    library = types.ModuleType("observatory.fake")
    exec("def lower(size): places.append(here())", vars(library))
    vars(library).update(places=[], here=here)
    notebook.names["lower"] = library.lower

    def correct(cells, code=None):
        for cell in cells:
            notebook.run(cell)
        site = CallSite("lower", ("size",), library.places[-1])
        change = (NewArgument(site, code or Snippet("32"), "size", old=16),)
        [best, *_] = patches_for(change, Sources(frame.file for frame in site.place.frames))
        return [file.text.strip() for file in best.files]

    return correct


@pytest.mark.parametrize(
    "cell",
    [
        "x = 1\n%time lower(16)",
        "if True:\n    %time edge = lower(16)  # slow",
        "edge = %time lower(16)",
        "%%time\nx = 1\n%env LEVEL=1\nedge = lower(16)\nedge",
        "%%observe one\nlower(16)",
        "%%observe\n%%time\nlower(16)",
        "%%capture out\nlower(16)",
        "!echo 'a' \"b\"\n%env LEVEL=1\nnames = !echo a\nhome = %pwd\nlower(16)",
        "%time SIZE = 16\nlower(SIZE)",
    ],
)
def test_magics_stay(corrected, cell):
    assert corrected([cell]) == [cell.replace("16", "32")]


@pytest.mark.parametrize(("heading", "magic"), [("%%observe one", "%time "), ("%%time", "")])
def test_what_a_patch_brings_goes_below_the_cells_magic(corrected, heading, magic):
    code = Snippet("math.floor($it)", ("import math",), result_name="whole")
    assert corrected([f"{heading}\n{magic}lower(16)"], code) == [
        f"{heading}\nimport math\nwhole = math.floor(16)\n{magic}lower(whole)"
    ]


def test_a_value_is_changed_in_the_newest_cell_that_sets_it(corrected):
    cells = ["SIZE = 16  # old", "SIZE = 16  # new", "lower(SIZE)", "lower(SIZE)"]
    assert corrected(cells) == ["SIZE = 32  # new"]


def test_a_real_fault_under_time_gets_a_cell_that_runs(notebook):
    notebook.run("import torch\nfrom executorch.exir import to_edge")
    notebook.run("from tests.support.models import Apply, example")
    notebook.run("exported = torch.export.export(Apply(lambda x: x.exp2()), example())")
    notebook.run("!echo lowering\n%time edge = to_edge(exported)", raises=Exception)
    [cell] = notebook.session.fix().cells.values()
    assert "!echo lowering\n" in cell and cell.endswith("%time edge = to_edge(without_exp2)")
    notebook.run(cell)
    assert notebook.names["edge"].methods == {"forward"}
