"""The built site, as a reader meets it."""

import json

import pytest

from tests.site.reader import PAGES, ROOT

VIEWS = [("desktop", "light"), ("desktop", "dark"), ("phone", "light"), ("small phone", "dark")]


def recorded_figures(name):
    path = ROOT / f"{name}.ipynb"
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"] if path.exists() else []
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize(("screen", "scheme"), VIEWS)
@pytest.mark.parametrize("name", PAGES)
def test_a_page_has_no_faults(site, tab, name, screen, scheme):
    page = tab(screen, scheme)
    faults = site.faults(page, f"{name}.html")
    assert not faults, json.dumps(faults, indent=2, ensure_ascii=False)
    assert page.locator("html").get_attribute("data-theme") == scheme
    assert page.locator(".cell_output img:visible").count() == recorded_figures(name)


@pytest.mark.parametrize("screen", ["desktop", "phone"])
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


def test_a_folded_output_opens(site, tab):
    page = tab()
    page.goto(f"{site.url}chapters/01_deform_conv2d.html")
    fold = page.locator("details:has(.cell_output)").first
    assert not fold.locator(".cell_output").is_visible()
    fold.locator("summary").click()
    assert fold.locator(".cell_output").is_visible()
