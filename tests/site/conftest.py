import shutil
from functools import cache

import pytest

from tests.site.reader import SCREENS

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # the browser is offline
]


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture(scope="session")
def tab(browser):
    """One for each screen and colour scheme. Tests share them, since a new one is slow."""

    @cache
    def get(screen, scheme):
        page = browser.new_page(viewport=SCREENS[screen], color_scheme=scheme)
        page.set_default_timeout(20_000)
        return page

    return lambda screen="desktop", scheme="light": get(screen, scheme)
