"""Reading one graph, in the report and in JupyterLab."""

import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from tests.browser.graphs import (
    RESNET,
    TANGLE,
    TRANSFORMER,
    address,
    box,
    canvas,
    find,
    inspector,
    offset,
    selected,
)


@pytest.fixture
def show(open_report, record_case):
    return lambda case, *place, **options: open_report(
        record_case(case), address(record_case(case), *place), **options
    )


@pytest.mark.qnn
def test_groups_open_in_place_and_quantization_rides_on_badges(show):
    page = show(RESNET, "convert_pt2e")
    graph = canvas(page)
    expect(graph.get_by_role("button", expanded=False)).to_have_text(
        [re.compile(name) for name in ("layer1", "layer2", "layer3", "layer4", "global_pool")]
    )
    expect(graph.get_by_text("1×3×32×32 f32")).to_be_visible()

    was = offset(box(graph, "layer1").get_by_text("layer1", exact=True).last, graph)[1]
    box(graph, "layer1").click()
    assert offset(box(graph, "layer1").get_by_text("layer1", exact=True).last, graph)[1] == pytest.approx(
        was, abs=2
    )
    box(graph, "layer1.0").click()
    convolution = box(graph, "conv2d conv2")
    expect(convolution).to_contain_text("W 64×64×3×3 i8 +1")
    expect(box(graph, re.compile("quantize"))).to_have_count(0)
    convolution.get_by_text("Q u8", exact=True).click()
    expect(inspector(page)).to_contain_text(re.compile(r"Quantizeduint8 scale=[\d.]+ zero_point=\d+"))

    page.get_by_role("checkbox", name="Raw").check()
    expect(selected(graph)).to_have_accessible_name(re.compile("^dequantize_per_tensor"))
    page.get_by_role("checkbox", name="Raw").uncheck()
    page.get_by_role("button", name="Shut every group").click()
    expect(convolution).to_have_count(0)


@pytest.mark.qnn
def test_search_finds_by_module_op_and_shape_inside_a_delegate(show):
    page = show(RESNET, "to_executorch", dark=True)
    find(page, "layer3 convolution 1x256")
    expect(page.get_by_role("listbox", name="Matches").get_by_role("option")).to_have_count(5)
    page.keyboard.press("Enter")
    expect(page.get_by_text("2 of 5 matches")).to_be_visible()
    expect(selected(canvas(page))).to_have_accessible_name("convolution conv2")
    assert abs(offset(selected(canvas(page)), canvas(page))[1]) < 10
    for words in ("layer3.0.conv2 (Conv2d)", "x = self.conv2(x)", "stride[1, 1]", "InsideQnnBackend"):
        expect(inspector(page)).to_contain_text(words)
    assert "node=lowered_module_0%2Faten_convolution" in page.url

    find(page, "[1, 25]")
    expect(page.get_by_text("0 matches")).to_be_visible()


def test_tangles_are_drawn_as_stubs_parts_bodies_and_chunks(show):
    page = show(TANGLE, "torch.export.export")
    graph = canvas(page)
    expect(graph.get_by_role("button", name=re.compile("^shared"))).to_have_text(
        [re.compile(f"part {n} of 2") for n in (1, 2)]
    )
    box(graph, "layers").click()
    expect(graph.locator(".obs-graph-stub")).to_have_text([re.compile("mask$")] * 5)

    find(page, "sqrt")
    for group in ("cond", "false_graph_0"):
        expect(box(graph, group, expanded=True)).to_be_visible()
    expect(box(graph, "true_graph_0", expanded=False)).to_be_visible()
    find(page, "cos_59")
    expect(selected(graph)).to_be_in_viewport()
    expect(box(graph, re.compile(r"^nodes \d+"), expanded=False).first).to_contain_text(
        re.compile(r"\d+ (sin|cos)")
    )


def test_the_keyboard_follows_the_data_and_opens_groups(show):
    page = show(TRANSFORMER, "torch.export.export", "x")
    graph = canvas(page)
    graph.press("ArrowDown")
    expect(selected(graph)).to_have_accessible_name("linear stem")
    graph.press("ArrowDown")
    expect(selected(graph)).to_have_accessible_name("layer_norm norm1")
    graph.press("Backspace")
    expect(box(graph, "mix.0", expanded=False)).to_be_visible()
    graph.press("Enter")
    expect(box(graph, "mix.0", expanded=True)).to_be_visible()
    graph.press("Escape")
    expect(inspector(page)).to_have_count(0)
    graph.press("/")
    expect(page.get_by_role("searchbox", name="Find a node")).to_be_focused()


def test_panning_zooming_the_minimap_full_screen_and_saving(show):
    page = show(TRANSFORMER, "to_executorch")
    graph = canvas(page)
    first, last = box(graph, "x"), box(graph, "output")
    expect(first).to_be_in_viewport()
    before = first.bounding_box()
    first.hover()
    page.mouse.down()
    page.mouse.move(before["x"] + before["width"] / 2 - 60, before["y"] + before["height"] / 2, steps=3)
    page.mouse.up()
    assert first.bounding_box()["x"] == pytest.approx(before["x"] - 60, abs=2)
    expect(selected(graph)).to_have_count(0)

    page.get_by_role("button", name="Zoom in").click()
    assert first.bounding_box()["width"] > 1.2 * before["width"]
    expect(last).not_to_be_in_viewport()
    minimap = page.get_by_role("img", name="Minimap")
    minimap.click(position={"x": 10, "y": minimap.bounding_box()["height"] - 2})
    expect(last).to_be_in_viewport()
    page.get_by_role("button", name="Fit the whole graph").click()
    expect(first).to_be_in_viewport()
    expect(minimap).to_have_count(0)

    with page.expect_download() as saved:
        page.get_by_role("button", name="Save as SVG").click()
    text = saved.value.path().read_text()
    labels = {each.text for each in ElementTree.fromstring(text).findall(".//{*}text")}
    assert {"x", "XnnpackBackend", "1×12×16 f32", "output"} <= labels
    assert "var(" not in text

    page.get_by_role("button", name="Graph in full screen").click()
    expect(page.locator(".obs-graph:fullscreen")).to_be_visible()


def test_an_overlay_has_a_legend_and_sums_up_on_shut_groups(show):
    page = show(TRANSFORMER, "to_executorch")
    legend = page.get_by_role("group", name="Legend")
    expect(legend).to_contain_text("conv, matmul 8")
    page.get_by_label("Colour by").select_option("Delegate")
    expect(legend.get_by_role("button")).to_have_text(
        [re.compile(r"XnnpackBackend \d+"), re.compile(r"CPU \d+")]
    )
    expect(box(canvas(page), "native_layer_norm norm1").get_by_text("CPU", exact=True)).to_be_visible()
    on_the_cpu = legend.get_by_role("button", name="CPU").inner_text().split()[-1]
    box(canvas(page), "mix.0").click()
    expect(
        box(canvas(page), "mix.0", expanded=False).get_by_text(f"{on_the_cpu} CPU", exact=True)
    ).to_be_visible()


def test_a_finding_leads_to_its_node_and_shows_there(open_report, record_case):
    page = open_report(record_case("var_mean_not_core_aten"))
    page.locator(".obs-finding-title").first.click()
    expect(selected(canvas(page)).get_by_role("img", name="error")).to_be_visible()
    expect(inspector(page)).to_contain_text("is not a core ATen operator")


def test_select_from_python_centres_a_node_and_the_notebook_still_scrolls(notebook, record_case):
    opening = f"import observatory\nwidget = observatory.open({str(record_case(TRANSFORMER))!r})[-1].view()"
    explorer = notebook.explorer(f"{opening}\nwidget")
    notebook.run("print('\\n' * 60); widget.select('to_executorch', node='mix.0.mlp.1')")
    graph = canvas(explorer)
    expect(selected(graph)).to_have_accessible_name("gelu mlp.1")
    assert abs(offset(selected(graph), graph)[1]) < 10

    page = graph.page
    graph.hover()
    top, node = graph.bounding_box()["y"], offset(selected(graph), graph)
    page.mouse.wheel(0, 60)
    page.wait_for_function(
        "([it, top]) => it.getBoundingClientRect().y < top - 30", arg=[graph.element_handle(), top]
    )
    assert offset(selected(graph), graph) == pytest.approx(node, abs=1)

    box(graph, "linear mlp.2").click()
    expect(inspector(explorer)).to_contain_text("mix.0.mlp.2")
    assert re.search(r"lowered_module_\d/aten_linear", notebook.value("widget.selection['node']"))
