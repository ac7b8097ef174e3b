"""What a page shows agrees with what led to it: a card, a link, a colour or a copied address."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

import observatory
from tests.browser.graphs import TRANSFORMER, address, box, canvas, find, history, selected
from tests.browser.test_views import LENS_PAGE, view
from tests.lenses.test_precision import on_xnnpack, with_a_loud_channel
from tests.support import models, processes
from tests.support.quantizing import noise, quantize

DEPTHWISE = "per_tensor_depthwise_weights"
LOWERING = "to_edge_transform_and_lower"


@pytest.fixture(scope="module")
def two_methods(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_methods")
    run = processes.warm("run", "-o", "two.obs", Path(__file__).with_name("two_methods.py"), cwd=folder)
    assert run.returncode == 0, run.stdout
    return folder / "two.obs"


def copied(page):
    page.get_by_role("button", name="Copy link").click()
    expect(page.get_by_text("Copied")).to_be_visible()
    return "#" + page.evaluate("navigator.clipboard.readText()").partition("#")[2]


def expect_in_the_same_place(ours, theirs):
    """The second page may still be laying itself out."""
    is_there = """([element, { x, y }]) => {
        const own = element.getBoundingClientRect();
        return Math.abs(own.x - x) < 2 && Math.abs(own.y - y) < 2;
    }"""
    theirs.page.wait_for_function(is_there, arg=[theirs.element_handle(), ours.bounding_box()])


@pytest.mark.parametrize("method", ["attend", "scan"])
def test_the_card_of_a_method_opens_that_method(open_report, two_methods, method):
    page = open_report(two_methods)
    page.set_viewport_size({"width": 900, "height": 500})
    page.get_by_role("button", name=f"delegation of {method}").click()
    record = page.get_by_role("region", name="Selected record")
    expect(record.get_by_role("region", name=f"Delegation of {method}")).to_be_in_viewport()
    record.get_by_role("tab", name="Graph").click()
    expect(page.get_by_role("combobox", name="Method")).to_have_value(method)


def test_a_backend_has_one_colour_in_every_method(open_report, two_methods):
    page = open_report(two_methods, address(two_methods, LOWERING) + "&overlay=Delegate")
    legend, colours, counts = page.get_by_role("group", name="Legend"), [], []
    for method, node in (("attend", "sigmoid"), ("scan", "cumsum")):
        page.get_by_role("combobox", name="Method").select_option(method)
        find(page, node)
        expect(selected(canvas(page))).to_contain_text(node)
        entries = [legend.get_by_role("button", name=name) for name in ("CPU", "Xnnpack")]
        colours.append([it.locator("i").get_attribute("style") for it in entries])
        counts.append([int(it.inner_text().split()[-1]) for it in entries])
    assert (counts[0][0] > counts[0][1]) != (counts[1][0] > counts[1][1])
    assert colours[0] == colours[1] and colours[0][0] != colours[0][1]


def test_the_history_of_a_split_node_names_every_partition(open_report, two_methods):
    session = observatory.open(two_methods)[-1]
    [lowering] = [it for it in session.find("lowering") if it.name == LOWERING]
    parts = [it for it in lowering.graphs["attend"] if it.role == "op" and "scaled_dot" in it.origin]
    partitions = {it.body for it in parts if it.body}
    assert len(partitions) > 1
    page = open_report(
        two_methods, address(two_methods, "torch.export.export", "scaled_dot_product_attention")
    )
    placed = history(page).filter(has_text="Split over")
    expect(placed).to_contain_text(f"Split over {len(partitions)} partitions and the CPU")
    for partition in partitions:
        expect(placed).to_contain_text(partition)


def test_a_comparison_gives_way_to_an_overlay_and_to_its_own_record(open_report, record_case):
    archive = record_case(DEPTHWISE)
    page = open_report(archive, address(archive, LOWERING))
    against = page.get_by_role("combobox", name="Compare with")
    against.select_option(label="convert_pt2e")
    expect(canvas(page, "Left graph")).to_be_visible()
    page.get_by_role("treeitem", name="convert_pt2e").click()
    expect(canvas(page)).to_be_visible()

    page.get_by_role("tab", name="accuracy").click()
    page.get_by_role("region", name="On the graphs").locator("tbody tr").last.click()
    expect(page.get_by_role("combobox", name="Colour by")).not_to_have_value("")


def test_a_link_keeps_a_group_shut_around_its_node(open_report, record_case):
    archive = record_case(TRANSFORMER)
    page = open_report(archive, address(archive, LOWERING))
    page.get_by_role("button", name="Shut every group").click()
    find(page, "gelu")
    expect(selected(canvas(page))).to_contain_text("gelu")
    page.get_by_role("button", name="Shut every group").click()
    expect(canvas(page).get_by_role("button", expanded=True)).to_have_count(0)

    other = open_report(archive, copied(page))
    expect(canvas(other).get_by_role("button", expanded=False).first).to_be_visible()
    expect(canvas(other).get_by_role("button", expanded=True)).to_have_count(0)


def test_a_link_keeps_the_place_in_a_graph_and_on_a_page(open_report, record_case):
    archive = record_case(TRANSFORMER)
    page = open_report(archive, address(archive, "torch.export.export", "softmax"))
    drawing = canvas(page).locator("> g")
    expect(box(canvas(page), "softmax")).to_be_visible()
    page.get_by_role("button", name="Zoom in").click()
    zoomed = drawing.get_attribute("transform")
    canvas(page).hover()
    page.mouse.wheel(0, 150)
    expect(drawing).not_to_have_attribute("transform", zoomed)
    other = open_report(archive, copied(page))
    expect_in_the_same_place(box(canvas(page), "softmax"), box(canvas(other), "softmax"))

    page.get_by_role("tab", name="program").click()
    page.get_by_role("region", name="Tensors at the peak").scroll_into_view_if_needed()
    assert page.locator(".obs-page").evaluate("page => page.scrollTop") > 0
    other = open_report(archive, copied(page))
    expect_in_the_same_place(*(it.get_by_role("region", name="Tensors at the peak") for it in (page, other)))


def test_a_link_keeps_the_rows_of_a_table(open_report, showcase):
    page = open_report(showcase, LENS_PAGE)
    table = view(page, "Operators")
    table.get_by_role("button", name="time").click()
    table.get_by_label("Filter rows").fill("op_1")
    expect(table.get_by_role("status")).to_have_text("1,111 of 10,000 rows")
    table.locator(".obs-table").evaluate("table => table.scrollTop = 500 * 26")
    name = table.locator("tr[data-row='505'] button").inner_text()
    other = view(open_report(showcase, copied(page)), "Operators")
    expect(other.get_by_label("Filter rows")).to_have_value("op_1")
    expect_in_the_same_place(*(it.get_by_role("button", name=name, exact=True) for it in (table, other)))


def test_a_link_keeps_the_folds_of_a_table(open_report, record_case):
    archive = record_case("playlist_ranker")
    page = open_report(archive, "#session=0&lens=layers")
    page.get_by_role("button", name="Fold tower").click()
    expect(page.get_by_role("button", name="Unfold tower")).to_be_visible()
    expect(open_report(archive, copied(page)).get_by_role("button", name="Unfold tower")).to_be_visible()


def test_a_link_keeps_the_lines_of_a_log(open_report, showcase):
    page = open_report(showcase, "#session=0&record=1")
    log = view(page, "Output")
    log.get_by_label("Search the log").fill("step 5")
    expect(log.locator("[aria-current=true]")).to_have_text("step 5 done")
    log.locator(".obs-log").evaluate("log => log.scrollTop = 30_000 * 18")
    other = view(open_report(showcase, copied(page)), "Output")
    expect(other.get_by_label("Search the log")).to_have_value("step 5")
    expect_in_the_same_place(*(it.get_by_text("step 30005 done") for it in (log, other)))


def test_a_link_keeps_the_selected_pass(open_report, record_case):
    archive = record_case(TRANSFORMER)
    page = open_report(archive, "#session=0&lens=passes")
    page.get_by_label("Hide unchanged").first.check()
    page.get_by_role("listbox", name="Passes").first.get_by_role("option").last.click()
    chosen = page.get_by_role("complementary", name="Selected pass").locator("strong").first.inner_text()
    other = open_report(archive, copied(page))
    expect(other.get_by_label("Hide unchanged").first).to_be_checked()
    expect(other.get_by_role("complementary", name="Selected pass")).to_contain_text(chosen)


def test_a_link_keeps_the_node_on_a_comparison_page(open_report, record_case, tmp_path):
    report = observatory.compare(record_case(TRANSFORMER), record_case(DEPTHWISE)).report(
        tmp_path / "both.html"
    )
    page = open_report(report)
    find(page, "conv2d")
    chosen = selected(canvas(page, "Right graph"))
    expect(chosen).to_contain_text("conv2d")
    other = open_report(report, copied(page))
    expect(other.get_by_role("searchbox", name="Find a node")).to_have_value("conv2d")
    expect_in_the_same_place(chosen, selected(canvas(other, "Right graph")))


def test_the_evidence_gets_the_room_in_a_small_window(open_report, record_case):
    page = open_report(record_case(DEPTHWISE))
    page.set_viewport_size({"width": 900, "height": 700})
    title = page.locator(".obs-finding-title").first
    title.click()
    expect(selected(canvas(page))).to_be_in_viewport()
    expect(title).to_be_in_viewport()
    assert canvas(page).bounding_box()["height"] > 300
    page.get_by_role("button", name="Show in full").click()
    expect(page.locator(".obs-finding .obs-fix").first).to_be_in_viewport()


def test_a_lens_page_gets_the_room_in_a_small_window(open_report, record_case):
    page = open_report(record_case(DEPTHWISE))
    page.set_viewport_size({"width": 900, "height": 700})
    page.get_by_role("tab", name="accuracy").click()
    expect(view(page, "Accuracy of forward")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("tree")).to_be_hidden()
    expect(page.locator(".obs-finding-title").first).to_be_in_viewport()


def test_the_overview_of_a_file_has_its_delegate_and_its_finding_leads_to_the_cause(open_report, tmp_path):
    files = Path(__file__).parents[2] / "notebooks" / "bug-report"
    page = open_report(
        observatory.inspect(files / "spotter.pte", files / "logcat.txt").report(tmp_path / "r.html")
    )
    expect(view(page, "Scorecard").get_by_role("button", name="delegation")).to_contain_text("1 partition")
    page.locator(".obs-finding-title").first.click()
    expect(view(page, "Cause")).to_contain_text("Attempted to resize a bounded tensor")
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text(
        "Attempted to resize a bounded tensor"
    )


def test_a_page_says_once_what_decibels_mean(open_report, record_case):
    page = open_report(record_case(DEPTHWISE))
    for lens, times in (("overview", 1), ("accuracy", 1), ("quantization", 1), ("delegation", 0)):
        page.get_by_role("tab", name=lens, exact=True).click()
        expect(page.locator(".obs-view").first).to_be_visible()
        expect(page.get_by_text(re.compile("tenth of the result at 20 dB"))).to_have_count(times)


@pytest.mark.slow
def test_a_setting_opens_on_its_own_code_with_its_layers_a_click_away(open_report, session):
    model, batches = with_a_loud_channel(), noise(32, 32)
    on_xnnpack(quantize(model, batches), batches[0])
    points = session.precision(30, noise(32, 32, count=12)).tradeoff.points
    other = next(it for it in points if it.name == "dynamic quantization")
    page = open_report(session.path, "#session=0&lens=precision")
    page.get_by_role("region", name="Settings").get_by_role("button", name=other.name, exact=True).click()
    expect(page.locator(".obs-code:visible pre")).to_have_text(other.code)
    page.get_by_role("tab", name="Graph").click()
    expect(page.get_by_role("combobox", name="Colour by")).to_have_value("Precision")


def test_nothing_that_went_unchecked_looks_sound_in_the_tree(open_report, tmp_path):
    with observatory.session("small", tmp_path / "a.obs", config={"accuracy": {"memory_mb": 0.0001}}):
        models.export()
    page = open_report(tmp_path / "a.obs")
    skipped = page.get_by_role("treeitem", name="accuracy not checked")
    expect(skipped.get_by_role("img", name="not checked")).to_be_visible()
    export = page.get_by_role("treeitem", name="torch.export.export")
    expect(export.get_by_role("img", name="finished")).to_be_visible()
    expect(page.get_by_role("tree").locator(".obs-tone-good")).to_have_count(0)
    skipped.click()
    expect(page.get_by_role("region", name="Record", exact=True)).to_contain_text("finished")


def test_the_card_of_a_child_process_opens_its_record(open_report, tmp_path):
    export = "import torch; torch.export.export(torch.nn.Linear(2, 2), (torch.ones(1, 2),))"
    with observatory.session("parent", tmp_path / "a.obs") as session:
        subprocess.run([sys.executable, "-c", export], check=True)
    observatory.open(tmp_path / "a.obs")["parent"].report(tmp_path / "a.html")
    page = open_report(tmp_path / "a.html")
    page.get_by_role("region", name="Scorecard").get_by_role("button", name="accuracy").click()
    record = page.get_by_role("region", name="Selected record")
    expect(record).to_contain_text(f"The child process {session.children[0].name}")
