import shutil
from contextlib import ExitStack

import pytest

from tests.viewer.processes import run_viewer


@pytest.fixture(scope="module")
def start_viewer():
    """Yield a function that starts `lfnf-view` and returns the address that it prints."""
    with ExitStack() as cleanup:
        yield lambda *flags: cleanup.enter_context(run_viewer(*flags))


@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=chromium, args=["--disable-site-isolation-trials", "--process-per-site"]
        )


@pytest.fixture(scope="package")
def shared_page(browser):
    """One page for all tests, as a new window costs more than most of them."""
    with browser.new_page(has_touch=True) as page:
        page.set_default_timeout(60_000)
        yield page


@pytest.fixture
def page(shared_page):
    """A page that must raise no error, request nothing elsewhere and end without a message."""
    page, errors = shared_page, []

    def record_error(error):
        errors.append(error)

    def check_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:", "data:", "blob:")):
            errors.append(request.url)

    page.set_viewport_size({"width": 900, "height": 760})
    page.on("pageerror", record_error)
    page.on("request", check_request)
    yield page
    messages = page.locator("#message").filter(visible=True).all_inner_texts()
    page.remove_listener("pageerror", record_error)
    page.remove_listener("request", check_request)
    page.unroute_all()
    page.context.set_offline(False)
    if page.url.startswith("http"):  # the next test may open the same address, and must load it
        page.goto("about:blank")
    assert not errors
    assert not messages
