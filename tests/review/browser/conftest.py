"""The pages in Chromium, or in the Firefox that SENTINODE_FIREFOX names."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000


@pytest.fixture(scope="package")
def browser():
    firefox, chromium = os.environ.get("SENTINODE_FIREFOX"), shutil.which("chromium")
    if not (firefox or chromium):
        pytest.skip("needs chromium on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        if firefox:
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=firefox)
        else:
            yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Afterwards it checks that no script failed, and that nothing was asked of another host."""
    context = browser.new_context(viewport={"width": 1280, "height": 720})
    context.set_default_timeout(PATIENCE_MS)
    errors, urls = [], []
    context.on("weberror", lambda error: errors.append(error.error.stack))
    context.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    context.on("request", lambda request: urls.append(request.url))
    page = context.new_page()
    page.on("dialog", lambda dialog: dialog.accept())
    yield page
    context.close()
    assert not errors
    assert [url for url in urls if not re.match(r"data:|http://127\.0\.0\.1:", url)] == []
