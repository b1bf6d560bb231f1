"""The built site, as a reader meets it."""

import json
from pathlib import Path

import pytest
from sphinx_external_toc.parsing import parse_toc_yaml

from tests.site.reader import SCREENS, serve

ROOT = Path(__file__).parents[2]
TOC = parse_toc_yaml(ROOT / "_toc.yml")
PAGES = [name.removesuffix(".md").removesuffix(".ipynb") for name in TOC]


@pytest.fixture(scope="module")
def site():
    with serve(ROOT / "_build" / "html") as served:
        yield served


def recorded_figures(name):
    path = ROOT / f"{name}.ipynb"
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"] if path.exists() else []
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    return sum("image/png" in output.get("data", {}) for output in outputs)


def search(page, term):
    """Search as a reader does, and return the pages found."""
    page.locator(".search-button__button:visible").first.click()
    page.locator("input[type=search]:visible").fill(term)
    page.keyboard.press("Enter")
    page.wait_for_url("**/search.html?*")
    page.locator(".search-summary:not(:empty)").wait_for()
    return page.locator("ul.search a").evaluate_all("links => links.map(a => a.pathname)")


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("name", PAGES)
def test_a_page_has_no_faults(site, tab, name, screen, scheme):
    page = tab(screen, scheme)
    faults = site.faults(page, f"{name}.html")
    assert not faults, json.dumps(faults, indent=2, ensure_ascii=False)
    assert page.locator("html").get_attribute("data-theme") == scheme
    assert page.locator(".cell_output img:visible").count() == recorded_figures(name)


@pytest.mark.parametrize("screen", SCREENS)
def test_the_front_door_leads_to_a_menu_of_every_page(site, tab, screen):
    page = tab(screen)
    page.goto(site.url, wait_until="commit")
    page.wait_for_url(f"{site.url}{PAGES[0]}.html")
    if screen == "phone":
        page.locator(".primary-toggle:visible").click()
    links = page.locator(".bd-docs-nav a.reference")
    listed = links.evaluate_all("links => links.map(a => a.href)")
    assert set(listed) >= {f"{site.url}{name}.html" for name in PAGES[1:]}
    links.last.click()
    page.wait_for_url(listed[-1])


@pytest.mark.parametrize("screen", SCREENS)
def test_search_finds_a_tensor_in_its_chapter_and_in_the_reference(site, tab, screen):
    page = tab(screen)
    assert not (faults := site.faults(page, f"{PAGES[0]}.html")), faults
    found = {Path(path).stem for path in search(page, "offset_mask")}
    assert found >= {"02_dcnv4", "operators"}


def test_search_does_not_find_an_absent_word(site, tab):
    page = tab()
    page.goto(f"{site.url}{PAGES[0]}.html")
    assert search(page, "xylophone") == []


def test_a_figure_opens_at_full_size_on_a_phone(site, tab):
    page = tab("phone")
    page.goto(f"{site.url}{next(filter(recorded_figures, PAGES))}.html")
    page.locator("figure img").first.click()
    page.wait_for_url("**/*.png")
    assert page.evaluate("document.images[0].naturalWidth") > 2 * SCREENS["phone"]["width"]


def test_a_folded_output_opens(site, tab):
    page = tab()
    page.goto(f"{site.url}chapters/01_deform_conv2d.html")
    fold = page.locator("details:has(.cell_output)").first
    assert not fold.locator(".cell_output").is_visible()
    fold.locator("summary").click()
    assert fold.locator(".cell_output").is_visible()
