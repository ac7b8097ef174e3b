"""From a failing cell to a clean run, with the buttons."""

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import new_page
from tests.browser.lab import Notebook, serve

FAILING = """import torch

rows = torch.export.Dim("rows", max=8)
exported = torch.export.export(
    torch.nn.Linear(4, 2).eval(),
    (torch.ones(1, 4),),  # One row will do.
    dynamic_shapes=({0: rows},),
)
print("exported for", exported.range_constraints)"""
MODEL = """class Limiter(torch.nn.Module):
    def forward(self, x):
        if x.max() > 2:
            x = x / 2
        return x


model = Limiter()"""
CELLS = "jupyterapp.shell.currentWidget.content.widgets"


@pytest.fixture(scope="module", params=["jupyterlab", "notebook"])
def notebook(request, browser, tmp_path_factory):
    """The buttons reach into the application around them, so they are tried in JupyterLab and in Notebook 7."""
    page = new_page(browser)
    with serve(tmp_path_factory.mktemp(request.param), request.param) as server:
        yield Notebook(server, page)
        page.context.close()


@pytest.fixture(autouse=True)
def _record(notebook):
    notebook.run("%load_ext observatory\nimport torch")
    notebook.run("%observatory start cures.automatic=true")


def sources(notebook):
    return notebook.page.evaluate(f"{CELLS}.map((cell) => cell.model.sharedModel.getSource())")


def counts(notebook):
    return notebook.page.evaluate(f"{CELLS}.map((cell) => cell.model.executionCount)")


def test_the_corrected_cell_takes_the_place_of_the_faulty_one_and_runs_clean(notebook):
    output = notebook.run(FAILING, raises=True)
    card, traceback = (
        output.locator(".observatory-line"),
        output.locator("[data-mime-type*='jupyter.stderr']").last,
    )
    expect(output).to_contain_text("the example has size 1")
    buttons = output.locator(".obs-fix-buttons").bounding_box()
    assert card.bounding_box()["y"] < buttons["y"] <= traceback.bounding_box()["y"] - buttons["height"] + 1
    expect(output.locator("progress")).to_have_count(0)
    before, ran = sources(notebook), counts(notebook)

    output.get_by_role("button", name="Only correct the cell").dblclick()
    *others, corrected = sources(notebook)
    assert others == before[:-1] and "repeat_interleave(2, dim=0),),  # One row will do." in corrected
    output.get_by_role("button", name="Undo the correction").click()
    assert (sources(notebook), counts(notebook)) == (before, ran)

    notebook.page.evaluate(
        f"(text) => {CELLS}.at(-1).model.sharedModel.setSource(text)", f"{FAILING}  # Mine."
    )
    output.get_by_role("button", name="Correct the cell and run it").click()
    expect(output).to_contain_text("has been edited since it ran")
    assert sources(notebook)[-1].endswith("# Mine.") and counts(notebook) == ran
    notebook.page.evaluate(f"(text) => {CELLS}.at(-1).model.sharedModel.setSource(text)", FAILING)

    output.get_by_role("button", name="Correct the cell and run it").dblclick()
    expect(card).to_contain_text("no warnings any more", timeout=90_000)
    expect(output).to_contain_text("exported for")
    notebook.wait_for_the_kernel()
    assert (sources(notebook), counts(notebook)) == ([*others, corrected], [*ran[:-1], ran[-1] + 1])
    notebook.command("notebook:undo")
    assert sources(notebook)[-1] != corrected


def test_a_model_in_an_earlier_cell_is_corrected_there_and_what_follows_runs_again(notebook):
    notebook.run("unrelated = 1")
    notebook.run(MODEL)
    output = notebook.run("exported = torch.export.export(model, (torch.ones(3),))", raises=True)
    partial_graph = output.locator("[data-mime-type$='stderr']").filter(has_text="def forward").first
    assert output.locator(".observatory-line").bounding_box()["y"] < partial_graph.bounding_box()["y"]
    before, (*_, unrelated, defined, exported) = sources(notebook), counts(notebook)

    output.get_by_role("button", name=f"Cell In[{defined}]", exact=True).click()
    expect(notebook.page.locator(".jp-Cell.jp-mod-active")).to_contain_text("class Limiter")
    output.get_by_role("button", name="Correct the cell and run all 2").click()
    expect(output.locator(".observatory-line")).to_contain_text("no warnings any more", timeout=90_000)
    notebook.wait_for_the_kernel()
    assert sources(notebook)[-2] != before[-2] and sources(notebook)[-1] == before[-1]
    assert counts(notebook)[-3:] == [unrelated, exported + 1, exported + 2]
    assert notebook.value("exported.module()(torch.full((3,), 8.0)).tolist()") == [4, 4, 4]
