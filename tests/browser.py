"""A real Chromium, for tests of pages. Import `browser` and `tab` into the test module."""

import shutil

import pytest

WAIT_MS = 30_000


@pytest.fixture(scope="module")
def browser():
    """For one module, since Playwright keeps an event loop running in this thread, which breaks `asyncio.run`."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium")
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=WAIT_MS)
    with playwright.sync_playwright() as driver:
        started = driver.chromium.launch(executable_path=program, args=["--disable-gpu", "--no-proxy-server"])
        yield started
        started.close()


@pytest.fixture
def tab(browser):
    """A page with storage of its own. A script's error, a dialog or a breach of its policy fails the test."""
    faults = []
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.set_default_timeout(WAIT_MS)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(f"dialog: {dialog.message}"), dialog.dismiss()))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield page
    page.close()
    assert not faults
