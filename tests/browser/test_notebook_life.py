"""What a notebook shows once its kernel has gone, in JupyterLab, and a first look in Notebook 7."""

from playwright.sync_api import expect

from tests.browser.conftest import new_page
from tests.browser.lab import Notebook, serve
from tests.support import toy

BEGIN = f"""
import os, sys
sys.path.insert(0, {str(toy.ROOT)!r})
import observatory
from tests.support import toy
%load_ext observatory
observatory.register_lens(toy.ToyLens);
"""


def test_a_saved_notebook_has_the_last_state_and_no_error(notebook):
    notebook.run(BEGIN)
    notebook.run("toy.work()")
    expect(notebook.explorer("%observatory")).to_contain_text("No errors or warnings")
    notebook.run("toy.work({'code': 'toy.odd', 'title': 'Something odd'});")
    notebook.reopen_on_a_fresh_kernel()
    summary = notebook.page.locator(".observatory-static")
    expect(summary).to_be_visible()
    expect(summary).to_contain_text("1 warning")
    expect(summary).to_contain_text("Something odd")
    complaint = notebook.page.get_by_text("Error displaying widget")
    expect(complaint).to_be_attached()
    expect(complaint).to_be_hidden()


def test_a_dead_kernel_is_told_by_its_widget_and_by_the_next_kernel(notebook):
    notebook.run(BEGIN)
    notebook.run("toy.work()")
    explorer = notebook.explorer("%observatory")
    expect(explorer.locator(".obs-header")).to_contain_text("recording")
    notebook.start("toy.work(lambda: os.kill(os.getpid(), 9))")
    notebook.page.locator(".jp-Dialog button.jp-mod-accept").click()
    expect(explorer.locator(".obs-header")).to_contain_text("stopped")
    explorer.get_by_role("treeitem", name="work #1").click()
    expect(explorer.get_by_role("region", name="Selected record")).to_contain_text(
        "kernel that recorded this has gone"
    )

    notebook.wait_for_the_kernel()
    greeting = notebook.run("%load_ext observatory")
    expect(greeting).to_contain_text("The process died during work #2")
    expect(greeting).to_contain_text("%observatory open .observatory/")


def test_a_kernel_that_was_shut_down_is_not_said_to_be_recording(browser, lab):
    notebook = Notebook(lab, new_page(browser))
    notebook.run(BEGIN)
    notebook.run("toy.work()")
    explorer = notebook.explorer("%observatory")
    expect(explorer.locator(".obs-header")).to_contain_text("recording")
    notebook.command("notebook:shutdown-kernel")
    expect(explorer.locator(".obs-header")).to_contain_text("stopped")
    explorer.get_by_role("tab", name="toy").click()
    expect(explorer.locator(".obs-page")).to_contain_text("kernel that recorded this has gone")
    notebook.page.context.close()


def test_a_page_stays_on_its_run_until_the_newest_is_asked_for(notebook):
    notebook.run(BEGIN + "\n%observatory start")
    notebook.run("toy.work()")
    page = notebook.explorer("%observatory toy")
    notebook.run("toy.work({'code': 'toy.odd', 'title': 'Something odd'});")
    expect(page.locator(".obs-header")).to_contain_text("as of this cell")
    expect(page).to_contain_text("No errors or warnings")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("button", name="Show the newest").click()
    expect(page).to_contain_text("Something odd")
    expect(page.locator("tbody tr")).to_have_count(2)


def test_the_explorer_works_in_notebook_7(browser, tmp_path):
    page = new_page(browser)
    with serve(tmp_path, "notebook") as server:
        notebook = Notebook(server, page)
        notebook.run(BEGIN)
        expect(notebook.run("toy.work({'code': 'toy.odd', 'title': 'Odd'});")).to_contain_text("1 warning")
        explorer = notebook.explorer("%observatory")
        explorer.get_by_role("button", name="Odd").click()
        expect(explorer.get_by_role("region", name="Toy")).to_contain_text("work #1")
        page.context.close()
