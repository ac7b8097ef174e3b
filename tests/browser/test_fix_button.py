"""From a failing cell to a clean run, with the button."""

from playwright.sync_api import expect

FAILING = """import torch

rows = torch.export.Dim("rows", max=8)
exported = torch.export.export(
    torch.nn.Linear(4, 2).eval(),
    (torch.ones(1, 4),),  # One row will do.
    dynamic_shapes=({0: rows},),
)
print("exported for", exported.range_constraints)"""


def test_the_button_inserts_the_corrected_cell_which_runs_clean(notebook):
    notebook.run("%load_ext observatory")
    notebook.run("%observatory start cures.automatic=true")
    output = notebook.run(FAILING, raises=True)
    expect(output).to_contain_text("The example has size 1")
    cells = notebook.page.locator(".jp-Cell")
    count = cells.count()

    output.get_by_role("button", name="Insert the corrected cell below").click()
    expect(cells).to_have_count(count + 1)
    inserted = notebook.page.locator(".jp-Cell.jp-mod-active")
    expect(inserted).to_contain_text("torch.ones(1, 4).repeat_interleave(2, dim=0),),  # One row will do.")
    expect(inserted.locator(".jp-OutputArea-child")).to_have_count(0)

    notebook.command("notebook:run-cell")
    expect(inserted).to_contain_text("exported for", timeout=60_000)
    expect(inserted.locator(".observatory-line")).to_contain_text("no new warnings", timeout=60_000)
