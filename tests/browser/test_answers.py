"""The explorer leads with the answer, and a click leads to the evidence."""

import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import observatory
from tests.browser.graphs import address, box, canvas, history, inspector
from tests.support.advice import CODE, advised

XNNPACK, QNN = "ok_xnnpack_int8_conv", "ok_qnn_8a8w_conv"


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def saved_svg(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save as SVG").click()
    return [text.text or "" for text in ElementTree.parse(download.value.path()).findall(".//{*}text")]


def test_a_healthy_run_opens_on_a_scorecard_that_leads_to_each_lens(open_report, record_case):
    archive = record_case(XNNPACK)
    page = open_report(archive)
    card = region(page, "Scorecard")
    expect(card).to_contain_text(f"{(archive.parent / 'model.pte').stat().st_size / 1000:.3g} kB")
    printed = re.search(r"SQNR (\S+ dB)", (archive.parent / "outcome.json").read_text())[1]
    expect(card.get_by_role("button", name="accuracy")).to_contain_text(printed)
    lenses = {"accuracy": "accuracy", "delegation": "delegation", "size": "program", "memory": "program"}
    for topic, lens in {**lenses, "latency": "runtime"}.items():
        card.get_by_role("button", name=re.compile(f"^{topic}")).click()
        expect(page.get_by_role("tab", selected=True)).to_have_text(lens)
        page.get_by_role("tab", name="overview").click()
    order = "overview capture quantization lowering passes delegation hazards program runtime accuracy"
    expect(page.get_by_role("tab")).to_contain_text(order.split())


def test_a_fix_is_proved_or_untried_and_its_code_is_copied_whole(open_report, tmp_path):
    page = open_report(advised(tmp_path / "advised.obs").report(tmp_path / "advised.html"))
    tabs = page.get_by_role("tablist", name="Lenses")
    place = tabs.bounding_box()
    cause = page.locator("[data-code='toy.cause']")
    expect(cause).to_contain_text(re.compile("Fix .proved.*4.4 dB.*19.5 dB.*2 kB more", re.DOTALL))
    cause.get_by_role("button", name="Copy", exact=True).click()
    assert page.evaluate("navigator.clipboard.readText()") == CODE
    cause.get_by_role("button", name="Copy with the evidence").first.click()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.startswith("### Warning: The weights are lopsided") and CODE in copied
    for opener, hidden in (("Also tried", "still 4.4 dB"), ("The output is wrong", "It is far from eager.")):
        expect(cause.get_by_text(hidden)).to_be_hidden()
        cause.get_by_text(opener).click()
        expect(cause.get_by_text(hidden)).to_be_visible()
    page.get_by_role("button", name="It is slow").click()
    expect(page.locator("[data-code='toy.other']")).to_contain_text("Fix (untried)")
    page.get_by_role("button", name="not checked").click()
    expect(region(page, "Findings")).to_contain_text("The passes lens was switched off.")
    assert tabs.bounding_box() == place


@pytest.mark.qnn
def test_a_failed_run_leads_with_the_line_that_holds_the_cause(open_report, record_case):
    page = open_report(record_case("device_watchdog"), "#session=0&lens=adb")
    line = "Graph failed in execution with err 1007"
    expect(region(page, "Inferences").get_by_role("row").filter(has_text="#2")).to_contain_text(line)
    page.get_by_role("button", name="QNN error 1007").click()
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text(line)
    expect(region(page, "Cause").get_by_text(line)).to_be_in_viewport()


def test_accuracy_is_one_click_from_the_lowered_graph_and_a_saved_picture_says_what_it_is(
    open_report, record_case
):
    page = open_report(record_case(XNNPACK), "#session=0&lens=accuracy")
    expect(page.locator(".obs-page")).not_to_contain_text("session.")
    page.get_by_role("button", name="Quantizer SQNR on to_executorch").click()
    expect(page.get_by_role("combobox", name="Colour by")).to_have_value("Quantizer SQNR")
    expect(canvas(page)).to_contain_text(re.compile(r"XnnpackBackend.*\d dB"))
    title, *legend = saved_svg(page)[:3]
    assert "to_executorch" in title and "Quantizer SQNR" in title and all("dB" in key for key in legend)


def test_a_fusion_removes_two_nodes_and_its_picture_names_both_sides(open_report, record_case):
    archive = record_case(XNNPACK)
    page = open_report(archive, address(archive, "FuseActivationPass"))
    expect(page.get_by_role("status", name="Totals")).to_have_text(re.compile("^−2 removed"))
    assert {"+ added", "− removed", "Before", "After FuseActivationPass"} <= set(saved_svg(page))

    quantize = "quantized_decomposed_quantize_per_tensor_default_1"
    page = open_report(archive, address(archive, "FuseActivationPass", quantize))
    expect(history(page).first).to_be_visible()
    expect(inspector(page)).not_to_contain_text("quantize became quantize")


@pytest.mark.qnn
def test_an_inserted_permute_names_its_neighbours_and_its_partition(open_report, record_case):
    archive = record_case(QNN)
    page = open_report(archive, address(archive, "LayoutTransform", "aten_permute_copy_default_1", nth=-1))
    inserted = "Inserted permute_copy between adaptive_avg_pool2d of head.0 and view_copy of head.1"
    expect(history(page)).to_contain_text([inserted, "lowered_module_0 of QnnBackend"])


def test_a_link_gives_the_same_picture(open_report, record_case):
    archive = record_case(XNNPACK)
    page = open_report(archive, address(archive, "convert_pt2e", "conv2d"))
    page.get_by_role("combobox", name="Colour by").select_option("Precision")
    page.get_by_role("searchbox", name="Find a node").fill("relu")
    expect(history(page).first).to_be_visible()
    page.get_by_role("button", name="Shut every group").click()
    expect(box(canvas(page), "stem", expanded=False)).to_be_visible()
    page.wait_for_url(re.compile("folds="))
    page.get_by_role("button", name="Copy link").click()
    link = page.evaluate("navigator.clipboard.readText()")

    other = open_report(archive, link[link.index("#") :])
    expect(other.get_by_role("combobox", name="Colour by")).to_have_value("Precision")
    expect(other.get_by_role("searchbox", name="Find a node")).to_have_value("relu")
    expect(inspector(other).get_by_role("tab", selected=True)).to_have_text("History")
    expect(canvas(other)).to_have_text(canvas(page).text_content())


@pytest.mark.qnn
def test_a_comparison_leads_with_the_run_that_failed(open_report, record_case, tmp_path):
    compared = observatory.compare(record_case(XNNPACK), record_case("sharded_pass_order"))
    page = open_report(compared.report(tmp_path / "compared.html"))
    expect(region(page, "Findings").first).not_to_contain_text("No errors")
    region(page, "Findings").first.get_by_role(
        "button", name="sharded_pass_order: The pass order lost"
    ).click()
    expect(region(page, "Selected record")).to_contain_text("pass schedule")


def test_in_a_narrow_notebook_the_tree_makes_room_for_a_graph(notebook, record_case):
    notebook.page.set_viewport_size({"width": 900, "height": 900})
    explorer = notebook.explorer(f"import observatory\nobservatory.open({str(record_case(XNNPACK))!r})")
    expect(notebook.page.locator("#filebrowser")).to_be_visible()
    explorer.get_by_role("treeitem", name="convert_pt2e").click()
    expect(explorer.get_by_role("tree")).to_be_hidden()
    room = canvas(explorer).bounding_box()
    assert room["width"] > 400 and room["height"] > 350
    explorer.get_by_role("button", name="Show the tree").click()
    expect(explorer.get_by_role("tree")).to_be_visible()
