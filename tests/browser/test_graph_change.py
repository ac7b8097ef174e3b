"""What a pass did, where a node came from, and how two runs differ."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import observatory
from tests.browser.graphs import RESNET, TRANSFORMER, address, box, canvas, history, inspector, selected
from tests.support import processes


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    """The transformer with no delegate, from a file of another name whose lines have moved, and profiled."""
    folder = tmp_path_factory.mktemp("portable")
    script = (Path(__file__).parents[1] / "cases" / f"{TRANSFORMER}.py").read_text()
    (folder / "portable.py").write_text("\n" + script.replace("[XnnpackPartitioner()]", "None"))
    run = processes.warm("run", "-o", "portable.obs", "--set", "profile.host=true", "portable.py", cwd=folder)
    assert run.returncode == 0, run.stdout
    return folder / "portable.obs"


def sides(page):
    return canvas(page, "Left graph"), canvas(page, "Right graph")


def changes(page):
    return inspector(page, "Changes").get_by_role("option")


def told(*patterns):
    return [re.compile(pattern) for pattern in patterns]


@pytest.mark.qnn
def test_a_pass_opens_on_what_it_changed(open_report, record_case):
    archive = record_case(RESNET)
    page = open_report(archive, address(archive, "RecomposePadMaxPool2d"))
    before, after = sides(page)
    expect(page.get_by_role("status", name="Totals")).to_have_text("+1 added~1 altered")
    expect(box(after, "constant_pad_nd")).to_have_attribute("data-mark", "added")
    expect(box(before, "constant_pad_nd")).to_have_count(0)
    expect(box(after, "layer1", expanded=False)).to_be_visible()

    changes(page).filter(has_text="padding [1,1] → [0,0]").click()
    for side in (before, after):
        expect(selected(side)).to_have_accessible_name(re.compile("^max_pool2d_with_indices"))
    box(before, "layer1").click()
    expect(box(after, "layer1", expanded=True)).to_be_visible()

    title = page.get_by_role("heading", level=3)
    page.get_by_role("button", name="Next pass that changed the graph").click()
    expect(title).to_have_text("LayoutTransform")
    for earlier in ("RecomposePadMaxPool2d", "FoldQDQ"):
        page.get_by_role("button", name="Previous pass that changed the graph").click()
        expect(title).to_have_text(earlier)
    expect(changes(page).first).to_have_text(re.compile("^− quantize_per_tensor"))


@pytest.mark.qnn
def test_history_follows_a_norm_into_its_convolution_and_on_to_the_delegate(open_report, record_case):
    archive = record_case(RESNET)
    page = open_report(archive, address(archive, "torch.export.export", "batch_norm_1"))
    expect(history(page)).to_contain_text(
        told(
            "First seen as batch_norm",
            "^prepare_pt2eRemoved batch_norm; conv2d gives its result",
            "^convert_pt2e.*Added beside it: 3 dequantize, quantize",
            "conv2d became convolution",
            "^AnnotateQuantAttrs.*uint8 scale=",
            "^QnnBackend.preprocess",
            "^FoldQDQRemoved beside it: 2 dequantize",
            "Placed in lowered_module_0 of QnnBackend",
        )
    )
    expect(inspector(page).get_by_role("region", name="Source")).to_contain_text("x = self.bn1(x)")
    history(page).get_by_role("button", name="AnnotateQuantAttrs").click()
    expect(selected(sides(page)[1])).to_have_accessible_name("convolution conv1")
    expect(history(page).first).to_contain_text("First seen as conv2d")


def test_history_follows_a_split_into_one_of_several_delegates_and_back(open_report, record_case):
    archive = record_case(TRANSFORMER)
    page = open_report(archive, address(archive, "torch.export.export", "matmul"))
    expect(history(page)).to_contain_text(
        told(
            "matmul became 2 expand, 3 view, bmm",
            "2 expand_copy on the CPU.*bmm in lowered_module_3",
            "CPU: 2 expand_copy; XnnpackBackend",
        )
    )
    expect(history(page).filter(has_text="XnnpackBackend.preprocess")).to_have_count(1)

    page = open_report(archive, address(archive, "to_executorch", "lowered_module_3/aten_bmm_default"))
    expect(history(page)).to_contain_text(
        told("First seen as matmul", "XnnpackBackend.preprocess", "Placed in")
    )
    expect(inspector(page).get_by_role("region", name="Source")).to_contain_text("q @ k.transpose")


def test_run_time_is_an_overlay_and_the_end_of_a_history(open_report, portable):
    page = open_report(portable, address(portable, "torch.export.export", "softmax"))
    expect(history(page).last).to_have_text(re.compile(r"^Run time[\d.]+ (µs|ms)"))
    history(page).last.get_by_role("button").click()
    page.get_by_label("Colour by").select_option("Run time")
    expect(page.get_by_role("group", name="Legend")).to_contain_text("in all")
    expect(box(canvas(page), "mix.0").locator(".obs-graph-tag")).to_have_text(re.compile(r"s · \d+%$"))


def test_a_comparison_shows_where_graphs_part_and_sets_any_two_side_by_side(
    open_report, record_case, portable, tmp_path
):
    archive = record_case(TRANSFORMER)
    observatory.compare(archive, portable).report(tmp_path / "both.html")
    page = open_report(tmp_path / "both.html")
    # XNNPACK keeps each linear layer whole. Beside that only its delegates differ, though every line has moved.
    expect(changes(page).filter(has_text=re.compile(r"^\+ addmm"))).to_have_count(6)
    expect(changes(page).filter(has_text=re.compile("^− linear"))).to_have_count(6)
    expect(changes(page).filter(has_text=re.compile("^− XnnpackBackend"))).to_have_count(6)
    changes(page).filter(has_text="native_layer_norm").first.click()
    for side in sides(page):
        expect(selected(side)).to_have_accessible_name("native_layer_norm norm1")

    page = open_report(tmp_path / "both.html", address(archive, "torch.export.export"))
    theirs = page.locator('optgroup[label="portable"] option', has_text="torch.export.export")
    page.get_by_label("Compare with").select_option(theirs.get_attribute("value"))
    expect(inspector(page)).to_contain_text("No change")
    expect(page.get_by_role("heading", name="portable: torch.export.export")).to_be_visible()
