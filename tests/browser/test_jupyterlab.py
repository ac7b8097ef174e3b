"""The extension in real JupyterLab, with a real kernel and a real pipeline."""

import pytest
from playwright.sync_api import expect

PIPELINE = """
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()).eval()
inputs = (torch.randn(1, 4),)
exported = torch.export.export(model, inputs)
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
"""


@pytest.fixture(scope="module")
def explorer(notebook):
    notebook.run("%load_ext observatory")
    expect(notebook.run(PIPELINE)).to_contain_text("no warnings")
    return notebook.explorer("session = %observatory session\nwidget = session.view()\nwidget")


def title(explorer):
    return explorer.get_by_role("region", name="Selected record").get_by_role("heading", level=3)


def test_clicking_through_the_tree_reaches_python(notebook, explorer):
    expect(explorer.get_by_role("region", name="Findings")).to_contain_text("No errors or warnings")
    for name in ("torch.export.export", "to_edge_transform_and_lower", "to_executorch"):
        explorer.get_by_role("treeitem", name=name).first.click()
        expect(title(explorer)).to_contain_text(name)
    explorer.get_by_role("tab", name="Details").click()
    expect(explorer.get_by_role("region", name="Record", exact=True)).to_contain_text("Called from")
    assert "to_executorch" in notebook.value("widget.selected.name")

    notebook.run("widget.select('torch.export.export')")
    expect(explorer.get_by_role("treeitem", selected=True)).to_have_accessible_name("torch.export.export")


def test_keys_stay_in_the_explorer(notebook, explorer):
    cells = notebook.page.locator(".jp-Cell")
    count = cells.count()
    explorer.get_by_role("treeitem", name="torch.export.export").click()
    # In the notebook these add cells, move to another and delete it.
    for key in ("a", "b", "b", "ArrowDown", "ArrowDown", "d", "d"):
        notebook.page.keyboard.press(key)
    expect(title(explorer)).to_contain_text("to_edge_transform_and_lower")
    expect(explorer.get_by_role("tree")).to_be_focused()
    assert cells.count() == count


def test_a_later_cell_shows_up_and_the_place_is_kept(notebook, explorer):
    explorer.get_by_role("treeitem", name="torch.export.export").click()
    explorer.get_by_role("treeitem", name="edge", exact=True).click()
    notebook.run("Runtime.get().load_program(program.buffer).load_method('forward').execute(inputs);")
    expect(explorer.get_by_role("treeitem", name="runtime.execute #1")).to_be_visible()
    expect(title(explorer)).to_have_text("torch.export.export")
    expect(explorer.get_by_role("treeitem", name="edge", exact=True)).to_have_attribute(
        "aria-expanded", "false"
    )


def test_a_request_waits_for_a_busy_kernel(notebook, explorer):
    cell = notebook.start("""
        import os, time
        print("busy", flush=True)
        while not os.path.exists("go-on"):
            time.sleep(0.05)
    """)
    try:
        expect(notebook.page.locator(".jp-OutputArea").last).to_contain_text("busy")
        explorer.get_by_role("tab", name="overview").click()
        expect(explorer).to_contain_text("Waiting for the kernel")
    finally:
        (notebook.lab.root / "go-on").touch()
    notebook.finish(cell)
    expect(explorer.get_by_role("region", name="Versions")).to_contain_text("executorch")


def test_it_follows_the_theme(notebook, explorer):
    expect(explorer).to_have_css("background-color", "rgb(255, 255, 255)")
    notebook.set_theme("JupyterLab Dark")
    expect(explorer).to_have_css("background-color", "rgb(17, 17, 17)")
    expect(explorer).to_have_css("color-scheme", "dark")
    notebook.set_theme("JupyterLab Light")


def test_a_saved_notebook_shows_the_summary_that_the_live_widget_hid(notebook, explorer):
    summary = notebook.page.locator(".observatory-static").first
    expect(summary).to_be_attached()
    expect(summary).to_be_hidden()
    notebook.reopen_on_a_fresh_kernel()
    expect(summary).to_be_visible()
    expect(summary).to_contain_text("to_edge_transform_and_lower")
