from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from memgym_envs import compare
from memgym_envs.tracks.web.browser import executable

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 390, "height": 844}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable())


@pytest.fixture
def show(browser):
    """Opens a report with no network, and fails on any error or request of the page's."""
    page, troubles = browser.new_page(offline=True), []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda found: troubles.append(str(found)))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or troubles.append(r.url))

    def show(file, *keys, at="", phone=False):
        page.goto("about:blank")
        page.set_viewport_size(PHONE if phone else LAPTOP)
        page.goto(Path(file).as_uri() + at)
        for key in keys:
            page.keyboard.press(key)
        return page

    yield show
    page.close()
    assert troubles == []


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A small sweep, with the episodes that explain it."""
    out = tmp_path_factory.mktemp("bench")
    compare("Test/Echo-v0", ["notes", "summary"], 3, out, budgets=[900, 1400], sample=1)
    return out
