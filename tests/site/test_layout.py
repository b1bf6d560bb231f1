"""Tables and code, on a phone and on a laptop."""

import pytest

CODE = '<div class="highlight-python"><div class="highlight"><pre>{}</pre></div></div>'
VERDICT = '<div class="admonition important"><p class="admonition-title">Verdict</p>{}</div>'
DROPDOWN = """<details class="sd-sphinx-override sd-dropdown sd-card">
    <summary class="sd-summary-title sd-card-header">A script</summary>
    <div class="sd-summary-content sd-card-body">{}</div>
</details>"""
OUTPUT = '<div class="cell"><div class="cell_output"><div class="output {}">{}</div></div></div>'
PLACES = {
    "text": CODE,
    "admonition": VERDICT.format(CODE),
    "dropdown": DROPDOWN.format(CODE),
    "dropdown in an admonition": VERDICT.format(DROPDOWN.format(CODE)),
    "output": OUTPUT.format("stream", CODE),
}
LINES = """block => {
    block.closest("details")?.setAttribute("open", "");
    const range = document.createRange();
    range.selectNodeContents(block);
    return new Set([...range.getClientRects()].map(piece => piece.top)).size;
}"""


def assert_stacked(page):
    table = page.locator("article table:visible").first
    names = [text.strip() for text in table.get_by_role("columnheader").all_text_contents()]
    cells = table.get_by_role("row").nth(1).get_by_role("cell")
    assert len(names) == cells.count() > 1
    bottom = float("-inf")
    for name, cell in zip(names, cells.all(), strict=True):
        assert name in cell.evaluate("cell => getComputedStyle(cell, '::before').content")
        box = cell.bounding_box()
        assert box["y"] >= bottom - 1 and box["x"] + box["width"] <= page.viewport_size["width"]
        bottom = box["y"] + box["height"]


@pytest.mark.parametrize("name", ["symptoms", "speed", "differences"])
def test_a_phone_shows_every_cell_under_its_columns_name(site, tab, name):
    page = tab("phone")
    page.goto(f"{site.url}book/{name}.html")
    assert_stacked(page)


def test_a_notebooks_table_stacks_too_though_it_has_no_thead(plant):
    table = f"<table><tr><th>Tensor<th>Remedy<tr><td>offset<td>{'w' * 90}</table>"
    assert_stacked(plant(OUTPUT.format("text_html", table), "phone"))


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_100_columns_fit_a_laptop_and_more_wrap(plant, place):
    page = plant(place.format("m" * 100) + place.format("m" * 150))
    assert [block.evaluate(LINES) for block in page.locator("article pre").all()] == [1, 2]


def test_the_keyboard_scrolls_code_in_a_dropdown_on_a_phone(plant):
    page = plant(PLACES["dropdown"].format("m" * 88), "phone")
    page.get_by_text("A script").press("Enter")
    page.get_by_text("Scroll sideways").wait_for()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    page.wait_for_function("document.activeElement.scrollLeft > 0")


def test_a_cue_goes_when_its_box_no_longer_scrolls(plant):
    page = plant(CODE.format("m" * 60), "phone")
    cue, upright = page.get_by_text("Scroll sideways"), page.viewport_size
    cue.wait_for()
    try:
        page.set_viewport_size({"width": upright["height"], "height": upright["width"]})
        cue.wait_for(state="detached")
    finally:
        page.set_viewport_size(upright)
