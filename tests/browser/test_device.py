import pytest
from playwright.sync_api import expect


def view(page, title):
    return page.get_by_role("region", name=title, exact=True)


@pytest.mark.qnn
def test_a_failed_inference_leads_to_its_error_line(open_report, record_case):
    page = open_report(record_case("device_watchdog"), "#session=0&lens=adb")
    rows = view(page, "Inferences").get_by_role("row").filter(has_text="adb.execute")
    expect(rows).to_have_count(3)
    rows.filter(has_text="failed").click()
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("adb.execute #2")

    output = view(page, "Output")
    expect(output.locator("[aria-current=true]")).to_contain_text("Graph failed in execution with err 1007")
    output.get_by_label("Level").select_option(label="Errors only")
    expect(output.locator(".obs-line")).to_contain_text(["err 1007", "Error 1007", "status 0x1"])
    expect(output).not_to_contain_text("Method loaded")
    expect(view(page, "logcat")).to_contain_text("Fatal signal 6")

    view(page, "Command").get_by_role("button", name="Copy").click()
    assert "./qnn_executor_runner --model_path model.pte" in page.evaluate("navigator.clipboard.readText()")
