"""The table of layers and its treemap, in a report."""

import pytest
from playwright.sync_api import expect

from tests.browser.test_views import downloaded_rows, view

LAYERS = "#session=0&lens=layers"


@pytest.fixture
def page(open_report, record_case):
    return open_report(record_case("playlist_ranker"), LAYERS)


def test_the_tree_sorts_within_a_module_and_folds(page):
    table = view(page, "Layers")
    names = table.locator("tr[data-row] td:first-child")
    table.get_by_role("button", name="bytes", exact=True).click()
    expect(names.first).to_have_text("tower")
    assert names.all_inner_texts()[:6] == ["tower", "0", "2", "1", "3", "adapter"]

    table.get_by_role("button", name="Fold tower").click()
    expect(names.nth(1)).to_have_text("adapter")
    header, *rows = downloaded_rows(page, table)
    assert {"tower.0", "tower.2"} <= {row[0] for row in rows} and "tower" not in {row[0] for row in rows}
    assert sum(int(row[header.index("bytes")]) for row in rows) == pytest.approx(2.12e6, rel=0.01)

    table.get_by_label("Filter rows").fill("matmul")
    expect(names).to_have_text(["tower", "0", "2"])


def test_a_tile_has_the_area_of_its_bytes_and_leads_to_the_graph(page):
    treemap = view(page, "Bytes")
    whole = treemap.locator(".obs-treemap").bounding_box()
    tower = treemap.get_by_role("button", name="tower: ")
    share = (
        tower.bounding_box()["width"] * tower.bounding_box()["height"] / (whole["width"] * whole["height"])
    )
    assert share == pytest.approx(2 * 256 * 1024 * 4 / 2.12e6, abs=0.01)

    tower.click(position={"x": 20, "y": 6})
    expect(treemap.locator(".obs-tile")).to_have_count(2)
    treemap.get_by_role("button", name="tower.2: ").click()
    expect(view(page, "Selected record").get_by_role("heading", level=3).first).to_have_text("to_executorch")
