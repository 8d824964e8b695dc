import shutil

import pytest

from gpuval.report.html import write_html
from tests.support import missing

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not program:
        missing("Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a page from disk, and fails the test if it logs an error or asks for anything else."""
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    page.set_default_timeout(20_000)
    complaints, requests = [], []
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("console", lambda message: complaints.append(message.text) if message.type == "error" else None)
    page.on("request", lambda request: requests.append(request.url))

    def visit(path, fragment=""):
        page.goto("about:blank")  # or an address that differs only after the # would load nothing
        page.goto(path.as_uri() + fragment)
        return page

    yield visit
    page.close()
    assert complaints == []
    assert [url for url in requests if not url.split("#")[0].endswith("/index.html")] == []


@pytest.fixture
def report(visit, tmp_path):
    """Opens the page for some results, once it shows one."""

    def report(results, fragment="", **options):
        page = visit(write_html(tmp_path, results, **options), fragment)
        page.locator("#detail > *").first.wait_for()
        return page

    return report
