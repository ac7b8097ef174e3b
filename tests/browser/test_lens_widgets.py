"""Each lens's own widget, in real JupyterLab, on real recordings."""

import pytest
from playwright.sync_api import expect


@pytest.fixture
def show(notebook, record_case):
    def widget(case, lens):
        archive = str(record_case(case))
        return notebook.explorer(
            f"import observatory\n(widget := observatory.open({archive!r}).view({lens!r}))"
        )

    return widget


def view(widget, title):
    return widget.get_by_role("region", name=title).first


def opened(widget):
    return view(widget, "Selected record")


@pytest.mark.qnn
def test_restoring_a_dropped_constraint_asks_the_real_solver(show):
    schedule = view(show("sharded_pass_order", "passes"), "Schedule")
    passes = schedule.get_by_role("option")
    expect(schedule.get_by_role("alert")).to_contain_text("must be last")
    expect(schedule.locator(".obs-arc-dropped.obs-arc-off")).to_have_count(1)
    expect(passes.last).not_to_have_accessible_name("ResolveDebugHandle")

    schedule.get_by_role("option", name="TagQuantIO").click()
    detail = schedule.get_by_role("complementary", name="Selected pass")
    expect(detail).to_contain_text("By default it would wait for LayoutTransform")
    switch = detail.get_by_role("switch", name="LayoutTransform before TagQuantIO")
    switch.check()
    expect(schedule).to_contain_text("the order is valid")
    expect(passes.last).to_have_accessible_name("ResolveDebugHandle")

    schedule.get_by_role("button", name="Reset").click()
    expect(switch).not_to_be_checked()
    expect(schedule.get_by_role("alert")).to_contain_text("must be last")


@pytest.mark.qnn
def test_a_report_has_no_solver_so_its_switches_are_locked(open_report, record_case):
    page = open_report(record_case("sharded_pass_order"), "#session=0&lens=passes")
    expect(page.get_by_role("switch", name="LayoutTransform before TagQuantIO")).to_be_disabled()


def test_passes_that_changed_nothing_can_be_hidden(show):
    widget = show("matmul_not_delegated", "passes")
    order = view(widget, "Every pass")
    unchanged = order.get_by_role("option").filter(has_text="no change")
    expect(unchanged.first).to_be_visible()
    order.get_by_label("Hide unchanged").check()
    expect(unchanged).to_have_count(0)

    changed = order.get_by_role("option").first
    changed.click()
    order.get_by_role("button", name="Open this pass").click()
    expect(opened(widget).locator(".obs-record-title h3")).to_have_text(changed.get_attribute("aria-label"))


@pytest.mark.qnn
def test_registry_joins_keys_to_managers_to_users(show):
    widget = show("two_specs", "registry")
    expect(widget.locator("[data-code='registry.shared-manager']")).to_contain_text("precision")
    expect(view(widget, "Options that differ").get_by_role("row").last).to_contain_text("kHtpFp16")
    flow = widget.locator("[data-view=flow]")
    expect(flow.locator(".obs-flow-board > svg .obs-tone-warning").first).to_be_visible()
    flow.get_by_role("button", name="decode").first.click()
    expect(view(opened(widget), "Options")).to_contain_text("kHtpQuantized")


def test_capture_lists_exports_and_only_its_own_findings(show):
    widget = show("train_mode_dropout", "capture")
    expect(widget.locator("[data-code^='capture.']").first).to_contain_text("train mode")
    expect(widget.get_by_role("tree")).to_have_count(0)
    view(widget, "Exports").locator("tbody").get_by_role("button").first.click()
    expect(opened(widget)).to_contain_text("torch.export.export")
    widget.get_by_role("button", name="Close the record").click()
    expect(opened(widget)).to_have_count(0)


def test_delegation_gives_the_reason_and_leads_to_the_node(show, notebook):
    row = view(show("matmul_not_delegated", "delegation"), "Left on the CPU").locator("tbody tr").first
    expect(row).to_contain_text("static param")
    row.click()
    expect(row).to_have_attribute("aria-current", "true")
    assert "mm" in notebook.value("widget.selection")["node"]


def test_program_draws_the_memory_plan(show):
    widget = show("matmul_not_delegated", "program")
    expect(view(widget, "is made of")).to_contain_text("delegate")
    expect(view(widget, "Findings")).to_contain_text("No errors or warnings from the program lens")
    plan = view(widget, "Memory plan")
    plan.locator(".obs-span.obs-toned rect").last.hover(force=True)
    expect(plan.get_by_role("tooltip")).to_contain_text("bytes")


@pytest.mark.qnn
def test_hazards_gives_the_rule_and_leads_to_the_layer(show, notebook):
    widget = show("dilated_conv", "hazards")
    expect(view(widget, "Rule")).to_contain_text("Workaround")
    widget.get_by_role("button", name="may hang").click()
    expect(opened(widget).get_by_role("tab", name="Graph", selected=True)).to_be_visible()
    assert "conv" in notebook.value("widget.selection")["node"]


def test_accuracy_draws_its_charts_and_keeps_them_through_a_change_of_theme(show, notebook):
    widget = show("per_tensor_depthwise_weights", "accuracy")
    for theme in ("JupyterLab Dark", "JupyterLab Light"):
        notebook.set_theme(theme)
        for title in ("Accuracy of forward", "Error along the depth"):
            expect(view(widget, title).locator(".obs-plot > svg")).to_be_visible()
    expect(widget).not_to_contain_text("could not be drawn")
    expect(widget).to_contain_text("That is a result of this warning: One scale for all weights")


def test_quantization_lists_each_tensor(show):
    widget = show("per_tensor_depthwise_weights", "quantization")
    expect(view(widget, "Tensors")).to_contain_text("per tensor symmetric")
    expect(widget).not_to_contain_text("could not be drawn")


def test_a_comparison_opens_on_what_differs(notebook, record_case):
    archives = [str(record_case(case)) for case in ("matmul_not_delegated", "train_mode_dropout")]
    widget = notebook.explorer(f"import observatory\nobservatory.compare(*{archives!r})")
    expect(view(widget, "What differs")).to_be_visible()
