"""Each kind of view, in a report."""

import csv

from playwright.sync_api import expect

LENS_PAGE = "#session=0&lens=showcase"
MOST_DRAWN = 200


def view(page, title):
    return page.get_by_role("region", name=title, exact=True)


def downloaded_rows(page, table):
    with page.expect_download() as download:
        table.get_by_role("button", name="Download as CSV").click()
    return list(csv.reader(download.value.path().read_text().splitlines()))


def test_a_long_table_sorts_filters_and_downloads(open_report, showcase):
    page = open_report(showcase, LENS_PAGE)
    table = view(page, "Operators")
    rows = table.locator("tr[data-row]")
    expect(table.get_by_role("status")).to_have_text("10,000 rows")
    assert rows.count() < MOST_DRAWN

    table.get_by_role("button", name="time").click()
    expect(rows.first.locator("td").last).to_have_text("9999")
    table.get_by_role("button", name="time").click()
    expect(rows.first.locator("td").last).to_have_text("0")

    table.get_by_label("Filter rows").fill("OP_123")
    expect(rows).to_have_count(11)
    header, *saved = downloaded_rows(page, table)
    assert header == ["op", "time"]
    assert [name for name, _ in saved] == rows.locator("td:first-child").all_inner_texts()


def test_a_row_leads_to_its_record_and_back_to_the_same_place(open_report, showcase):
    page = open_report(showcase, LENS_PAGE)
    table = view(page, "Operators")
    table.locator(".obs-table").evaluate("table => table.scrollTop = table.scrollHeight")
    table.get_by_role("button", name="op_9999").click()
    expect(view(page, "Selected record").get_by_role("heading", level=3)).to_have_text("settings")

    page.get_by_role("button", name="Back to showcase").click()
    expect(table.get_by_role("button", name="op_9999")).to_be_in_viewport()


def test_csv_disarms_formulas(open_report, showcase):
    page = open_report(showcase, "#session=0&record=3")
    assert downloaded_rows(page, page.locator("[data-view=table]"))[2:] == [["'=HYPERLINK(1)"], ["-2"]]


def test_a_log_of_100_000_lines(open_report, showcase):
    log = view(open_report(showcase, "#session=0&record=1"), "Output")
    lines, current = log.locator(".obs-line"), log.locator("[aria-current=true]")
    expect(current).to_have_text("step 60000 failed")
    expect(current).to_be_in_viewport()
    assert lines.count() < MOST_DRAWN
    log.get_by_role("button", name="Next error").click()
    expect(current).to_have_text("step 90000 failed")

    search = log.get_by_label("Search the log")
    search.fill("STEP 7777")
    expect(log.get_by_role("status")).to_have_text("1 of 11 matches")
    search.press("Shift+Enter")
    expect(current).to_have_text("step 77779 done")
    expect(current.locator("mark")).to_be_in_viewport()

    search.fill("")
    log.locator(".obs-log").evaluate("log => log.scrollTop = log.scrollHeight")
    expect(lines.last).to_have_text("step 100000 done")
    log.get_by_label("Level").select_option(label="Errors only")
    expect(lines).to_have_text(["step 60000 failed", "step 90000 failed"])


def test_a_chart_shows_nan_and_leads_to_records(open_report, showcase):
    page = open_report(showcase, LENS_PAGE)
    chart = view(page, "Latency")
    expect(chart.locator(".obs-strip")).to_have_text(["NaN", "∞"])
    plot = chart.get_by_role("img", name="ms by run")
    for reading in ("ms: 5", "ms: NaN", "ms: 6.5"):
        plot.press("ArrowRight")
        expect(chart.get_by_role("tooltip")).to_contain_text(reading)

    chart.locator(".obs-ring").click(force=True)
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("settings")


def test_a_timeline_nests_zooms_and_leads_to_records(open_report, showcase):
    page = open_report(showcase, LENS_PAGE)
    timeline = view(page, "Calls")
    timeline.scroll_into_view_if_needed()
    outer, inner = (span.bounding_box() for span in timeline.locator(".obs-span rect").all())
    assert inner["y"] > outer["y"]
    expect(timeline.get_by_text("inner")).to_have_count(0)

    page.mouse.move(inner["x"] - 20, inner["y"])
    page.mouse.down()
    page.mouse.move(inner["x"] + 30, inner["y"])
    page.mouse.up()
    timeline.locator(".obs-span").get_by_text("inner").click()
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("settings")


def test_code_is_copied_as_it_is(open_report, showcase):
    page = open_report(showcase, LENS_PAGE)
    view(page, "Command").get_by_role("button", name="Copy").click()
    expect(view(page, "Command")).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "adb shell ./runner --model 'a b.pte'"


def test_a_click_on_a_token_shows_both_sides_candidates(open_report, showcase):
    page = open_report(showcase, LENS_PAGE)
    strip = view(page, "Tokens")
    expect(strip.get_by_role("table", name="float model")).to_contain_text("␣sea75.0%")
    strip.get_by_role("button", name="the", exact=True).click()
    expect(strip.get_by_role("table", name="program")).to_contain_text("␣the80.0%")
    strip.get_by_role("button", name="Open its call").click()
    expect(view(page, "Selected record").get_by_role("heading", level=3)).to_have_text("settings")
