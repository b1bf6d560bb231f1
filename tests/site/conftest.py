import re
import shutil
from functools import cache

import pytest

from tests.site.reader import ROOT, SCREENS, serve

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
def site():
    with serve(ROOT / "_build" / "html") as served:
        yield served


@pytest.fixture(scope="session")
def tab(browser):
    """One for each screen and colour scheme. Tests share them, since a new one is slow."""

    @cache
    def get(screen, scheme):
        page = browser.new_page(
            viewport=SCREENS[screen],
            color_scheme=scheme,
            has_touch=screen != "desktop",
            permissions=["clipboard-read", "clipboard-write"],
        )
        page.set_default_timeout(20_000)
        return page

    return lambda screen="desktop", scheme="light": get(screen, scheme)


@pytest.fixture
def plant(site, tab):
    """Open a page of the site, with its styles and scripts, whose article is the HTML given."""

    def open_with(html, screen="desktop"):
        original = (site.folder / "book/symptoms.html").read_text(encoding="utf-8")
        body = re.sub(r"(?s)(<article.*?>).*(?=</article>)", lambda tag: tag[1] + html, original)
        page, url = tab(screen), f"{site.url}book/planted.html"
        page.route(url, lambda route: route.fulfill(body=body, content_type="text/html"))
        page.goto(url)
        page.unroute(url)
        return page

    return open_with
