"""Buttons, drawers and figures, by keyboard and by touch."""

import pytest

CHAPTER = "chapters/02_dcnv4.html"
# Null once the focus comes round again.
RING = """() => {
    const control = document.activeElement;
    if (control.dataset.seen || control === document.body) return null;
    control.dataset.seen = true;
    const { outlineStyle, outlineWidth } = getComputedStyle(control);
    return [control.outerHTML.slice(0, 80), outlineStyle !== "none" && parseFloat(outlineWidth)];
}"""
OPAQUE = "button => getComputedStyle(button).opacity === '1'"


@pytest.fixture
def chapter(site, tab):
    def open_on(screen):
        page = tab(screen)
        page.goto("about:blank")
        page.goto(site.url + CHAPTER)
        return page

    return open_on


def has_focus(locator):
    return locator.evaluate("element => element === document.activeElement")


@pytest.mark.parametrize(("screen", "name"), [("desktop", "book/index.html"), ("phone", CHAPTER)])
def test_every_control_has_a_focus_ring(site, tab, screen, name):
    page = tab(screen)
    page.goto(site.url + name)
    rings = []
    while ring := page.keyboard.press("Tab") or page.evaluate(RING):
        rings.append(ring)
    assert any("primary-toggle" in control for control, _ in rings)
    assert [control for control, width in rings if width < 2] == []


def test_a_copy_button_shows_on_focus_and_keeps_it(chapter):
    page = chapter("desktop")
    button = page.locator(".copybtn:visible").first
    button.focus()
    page.wait_for_function(OPAQUE, arg=button.element_handle())
    page.keyboard.press("Enter")
    assert button.get_attribute("data-tooltip") == "Copied!"
    assert has_focus(button)


def test_a_copy_button_shows_on_a_touch_screen(chapter):
    assert chapter("phone").locator(".copybtn:visible").first.evaluate(OPAQUE)


def test_only_code_that_can_be_run_has_a_copy_button(plant):
    kinds = ["highlight-python", "highlight-console", "highlight-diff", "highlight-text"]
    kinds += ["excerpt highlight-python", "cell_output"]
    block = '<div class="planted {}"><div class="highlight"><pre>x</pre></div></div>'
    page = plant("".join(map(block.format, kinds)))
    with_button = page.locator(".planted:has(.copybtn)")
    assert with_button.evaluate_all("all => all.map(e => e.classList[1])") == kinds[:2]


def test_the_menu_button_keeps_the_focus(chapter):
    page = chapter("desktop")
    button = page.locator(".primary-toggle:visible")
    button.press("Enter")
    assert has_focus(button)


def test_choosing_a_heading_closes_the_drawer_and_goes_there(chapter):
    page = chapter("phone")
    page.locator(".secondary-toggle:visible").tap()
    link = page.locator("dialog[open] a.nav-link:visible").nth(3)
    section = link.get_attribute("href")
    link.tap()
    page.locator(f"{section}:focus").wait_for()
    assert page.locator("dialog[open]").count() == 0
    page.wait_for_function(
        "Math.abs(document.activeElement.getBoundingClientRect().top) < innerHeight / 4"
    )


def test_choosing_the_current_page_closes_the_menu(chapter):
    page = chapter("phone")
    page.locator(".primary-toggle:visible").tap()
    page.locator("dialog[open] a.current").tap()
    assert page.locator("dialog[open]").count() == 0


@pytest.mark.parametrize("menu", ["primary", "secondary"])
def test_escape_returns_from_a_drawer_to_its_button(chapter, menu):
    page = chapter("phone")
    page.locator(f".{menu}-toggle:visible").press("Enter")
    page.locator("dialog[open]").wait_for()
    page.keyboard.press("Escape")
    page.locator(f".{menu}-toggle:focus").wait_for()


@pytest.mark.parametrize("closing", ["button", "Escape"])
def test_a_figure_enlarges_pans_and_closes(chapter, closing):
    page = chapter("phone")
    figure = page.locator("figure a.full-size").first
    figure.tap()
    image = page.get_by_role("dialog", name="Enlarged figure").get_by_role("img")
    assert image.bounding_box()["width"] > 2 * page.viewport_size["width"]

    page.mouse.move(300, 400)
    page.mouse.down()
    page.mouse.move(100, 400, steps=4)
    page.mouse.up()
    assert image.bounding_box()["x"] == pytest.approx(-200, abs=5)
    page.keyboard.press("ArrowRight")
    page.wait_for_function("document.activeElement.scrollLeft > 210")

    if closing == "button":
        page.get_by_role("button", name="Close").tap()
    else:
        page.keyboard.press("Escape")
    assert page.locator("dialog[open]").count() == 0
    assert has_focus(figure)
