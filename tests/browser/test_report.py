"""The explorer as an offline page: findings, the tree, links and sessions."""

from playwright.sync_api import expect

from tests.browser.showcase import HOSTILE

VIEW_KINDS = ("facts", "table", "log", "code", "chart", "timeline", "order", "flow", "tokens")


def selected(page):
    return page.get_by_role("treeitem", selected=True)


def test_a_finding_says_where_and_leads_there(open_report, showcase):
    page = open_report(showcase)
    findings = page.get_by_role("region", name="Findings")
    warning = findings.locator("[data-code='showcase.slow']")
    expect(warning).to_contain_text("net.py:16")
    expect(warning.locator("p code")).to_have_text("fuse()")
    expect(findings).not_to_contain_text("Only an aside")
    findings.get_by_role("button", name="note").click()
    expect(findings).to_contain_text("Only an aside")

    warning.get_by_role("button", name=HOSTILE).click()
    expect(selected(page)).to_contain_text("named")


def test_the_tree_by_keyboard_and_filter(open_report, showcase):
    page = open_report(showcase)
    tree = page.get_by_role("tree")
    run = tree.get_by_role("treeitem").last
    expect(run).to_contain_text("150 ")
    expect(run).to_have_attribute("aria-expanded", "false")
    for key in ("End", "ArrowRight", "ArrowRight", "ArrowDown"):
        tree.press(key)
    expect(selected(page)).to_have_accessible_name("run 1")
    expect(tree).to_contain_text("not listed")
    for key in ("ArrowLeft", "ArrowLeft"):
        tree.press(key)
    expect(run).to_have_attribute("aria-expanded", "false")

    page.get_by_label("Filter records").fill("run 149")
    expect(tree.get_by_role("treeitem")).to_have_count(3)
    page.get_by_label("Filter records").press("Enter")
    expect(page.get_by_role("heading", name="run 149")).to_be_visible()


def test_a_copied_link_opens_the_same_record_and_back_works(open_report, showcase):
    page = open_report(showcase)
    page.get_by_role("treeitem", name="settings").click()
    page.get_by_role("treeitem").last.click()
    page.get_by_role("treeitem", name="run 7", exact=True).click()
    page.get_by_role("button", name="Copy link").click()
    expect(page.get_by_text("Copied")).to_be_visible()
    link = page.evaluate("navigator.clipboard.readText()")
    assert link == page.url

    expect(selected(open_report(showcase, link[link.index("#") :]))).to_have_accessible_name("run 7")
    page.go_back()
    expect(selected(page)).to_have_accessible_name("settings")


def test_a_record_that_the_report_left_out_says_so(open_report, showcase):
    page = open_report(showcase, "#session=0&record=80")
    expect(page.get_by_role("region", name="Selected record")).to_contain_text("This report leaves this out")


def test_hostile_text_stays_text(open_report, showcase):
    page = open_report(showcase, "#session=0&record=3")
    for kind in VIEW_KINDS:
        expect(
            page.locator(f"[data-view={kind}] > :not(h4, p)").filter(has_text=HOSTILE).first
        ).to_be_visible()
    for place in (".obs-header", ".obs-findings", ".obs-tree", ".obs-record-title"):
        expect(page.locator(place)).to_contain_text(HOSTILE)
    expect(page.locator("img, b")).to_have_count(0)


def test_it_fills_the_window_and_follows_the_colour_scheme(open_report, showcase):
    page = open_report(showcase, dark=True)
    explorer = page.locator(".observatory")
    assert explorer.bounding_box() == {"x": 0, "y": 0, **page.viewport_size}
    expect(explorer).to_have_css("background-color", "rgb(21, 23, 26)")
    page.emulate_media(color_scheme="light")
    expect(explorer).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_comparison_opens_first_and_each_session_has_its_tree(open_report, showcase):
    page = open_report(showcase.with_name("compared.html"))
    expect(page.get_by_role("tab", selected=True)).to_have_text("comparison")
    expect(page.get_by_role("region", name="What differs")).to_contain_text("Graphs of second")
    expect(page.get_by_role("treeitem", name="loop")).to_be_visible()
    page.get_by_role("combobox", name="Session").select_option(index=1)
    expect(page.get_by_role("treeitem", name="loop")).to_have_count(0)
    expect(page.get_by_role("tab", selected=True)).to_have_text("comparison")
