"""One Chromium and one JupyterLab for all the browser tests."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import observatory
from tests.browser.lab import Notebook, serve

# Generous, as it is only ever waited out by a test that fails.
TIMEOUT_MS = 30_000
expect.set_options(timeout=TIMEOUT_MS)


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.browser)


def chromium_path():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    return path or pytest.skip("Chromium is not on PATH")


# Playwright holds the thread's event loop, so it must be gone before tests outside this package run.
@pytest.fixture(scope="package")
def browser():
    path = chromium_path()
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path)
        yield chromium
        chromium.close()


def new_page(browser, **options):
    context = browser.new_context(
        viewport={"width": 1280, "height": 900}, permissions=["clipboard-read", "clipboard-write"], **options
    )
    context.set_default_timeout(TIMEOUT_MS)
    return context.new_page()


@pytest.fixture(scope="package")
def report_of(tmp_path_factory):
    """`report_of(archive)` is the path of its HTML report, written once. An HTML file is its own report."""
    written = {}

    def report(path):
        if path.suffix == ".html":
            return path
        if path not in written:
            written[path] = tmp_path_factory.mktemp("report") / f"{path.stem}.html"
            observatory.open(path).report(written[path])
        return written[path]

    return report


@pytest.fixture
def open_report(browser, report_of):
    """`open_report(archive or HTML file, "#session=0&record=3")` is a page that shows the report.

    Any console error, dialog or request for anything but the file itself fails the test.
    """
    pages, complaints = [], []

    def open_page(path, fragment="", *, dark=False):
        url = report_of(Path(path)).as_uri()
        page = new_page(browser, color_scheme="dark" if dark else "light", offline=True)
        pages.append(page)
        page.on("pageerror", lambda error: complaints.append(f"exception: {error.stack}"))
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("dialog", lambda dialog: (complaints.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        own = (url, "blob:", "data:")
        page.on("request", lambda request: request.url.startswith(own) or complaints.append(request.url))
        page.goto(url + fragment)
        page.locator(".obs-header").wait_for()
        return page

    yield open_page
    for page in pages:
        page.context.close()
    assert complaints == []


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("lab")) as server:
        yield server


@pytest.fixture(scope="module")
def notebook(browser, lab):
    """A notebook in real JupyterLab. The tests of a module share it, as a kernel is slow to load torch."""
    page = new_page(browser)
    yield Notebook(lab, page)
    page.context.close()
    lab.stop_kernels()


@pytest.fixture(scope="package")
def showcase(tmp_path_factory):
    """The report that `showcase.py` writes. `compared.html` lies beside it."""
    folder = tmp_path_factory.mktemp("showcase")
    subprocess.run([sys.executable, Path(__file__).with_name("showcase.py"), folder], check=True)
    return folder / "showcase.html"
