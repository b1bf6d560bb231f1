"""The error box and the search page, used as a reader uses them."""

import time
from pathlib import Path

import pytest

from tests.site import errors
from tests.site.reader import CHECKS, PAGES, listening

LABEL = "Your error message, traceback or symptom"


def paste(page, field, text):
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    field.focus()
    page.keyboard.press("ControlOrMeta+V")


def ask(page, text):
    """Paste into the box, and return what its live region says."""
    paste(page, page.get_by_label(LABEL), text)
    return page.locator(".answer [role=status]:not(:empty)").inner_text()


def search(page, query):
    """Search as a reader does, and return the pages that the theme found."""
    page.locator(".search-button__button:visible").first.click()
    paste(page, page.locator("input[type=search]:visible"), query)
    page.keyboard.press("Enter")
    page.wait_for_url("**/search.html?*")
    page.locator(".search-summary:not(:empty)").wait_for(state="attached")
    return page.locator("ul.search a").evaluate_all("links => links.map(a => a.pathname)")


def answers(page):
    return page.locator(".answer-page a:visible").evaluate_all("links => links.map(a => a.href)")


@pytest.fixture
def page(site, tab):
    page = tab()
    page.goto("about:blank")  # or the browser may restore the last test's text
    page.goto(f"{site.url}book/symptoms.html")
    return page


@pytest.mark.parametrize(
    ("name", "screen", "scheme"),
    [("index", "phone", "dark"), ("symptoms", "desktop", "light")],
)
def test_an_ambiguous_error_lists_its_causes_legibly(site, tab, name, screen, scheme):
    page = tab(screen, scheme)
    page.goto(f"{site.url}book/{name}.html")
    assert ask(page, errors.ILLEGAL).startswith("5 possible causes")
    card = page.locator(".answer li", has_text="DCNv4").inner_text()
    assert "some batch sizes" in card and "illegal memory access" in card
    assert page.evaluate(CHECKS) == []


def test_only_real_evidence_names_a_closest_page(page):
    assert "possible causes" in ask(page, f"It sometimes crashes:\n{errors.ILLEGAL}")
    page.get_by_role("button", name="Clear").click()
    assert "The closest is" in ask(page, errors.TRACEBACKS["dcnv4"][0])


def test_the_keyboard_reaches_the_chapter_from_a_file_with_no_server(site, tab):
    page = tab()
    page.goto((site.folder / "book/index.html").as_uri())
    page.get_by_label(LABEL).fill(errors.TRACEBACKS["ash"][0])
    page.locator(".answer li", has_text="ash/grid_query").wait_for()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url((site.folder / errors.ASH).as_uri())


def test_every_link_of_every_answer_leads_somewhere(site, page):
    urls = page.evaluate("""() => [...SYMPTOM_INDEX.symptoms, SYMPTOM_INDEX.otherwise]
        .flatMap(entry => entry.read.map(link => link.url))""")
    assert errors.SWITCH in urls
    assert [url for url in urls if not site.resolves(site.url + url)] == []


def test_the_tables_list_the_symptoms_that_the_box_ranks(page):
    rows = page.locator("table.symptoms tbody td:first-child").all_inner_texts()
    symptoms = page.evaluate("SYMPTOM_INDEX.symptoms")
    assert rows and sorted(rows) == sorted(entry["see"].replace("`", "") for entry in symptoms)


def test_an_error_that_the_book_lacks_gets_a_next_step_and_no_chapter(site, page):
    assert ask(page, errors.OUT_OF_MEMORY).startswith("Nothing in the book matches")
    links = page.locator(".answer a").evaluate_all("links => links.map(a => a.href)")
    assert links == [f"{site.url}book/diagnose.html", site.url + errors.METHOD]


def test_one_of_pytorchs_refusals_is_given_its_cure(page):
    ask(page, errors.refusal("ctc_loss_backward_gpu"))
    card = page.locator(".answer li").inner_text()
    assert "inbounds run --deterministic" in card and "ctc_loss_backward_gpu" in card


def test_pasted_text_stays_text_and_stays_in_the_page(page):
    address, requests = page.url, []
    page.wait_for_load_state("networkidle")
    with listening(page, request=lambda request: requests.append(request.url)):
        ask(page, "same loss? No: runs <img src=x> (.*[ $& differ")
    assert "<img src=x> (.*[ $&" in page.locator(".answer q").first.inner_text()
    assert page.locator(".answer img").count() == 0
    # The browser fetches the icon when it finds the time.
    others = [url for url in requests if not url.endswith("/_static/favicon.svg")]
    assert (others, page.url) == ([], address)


def test_an_error_in_the_middle_of_a_huge_log_is_found_quickly(site, page):
    steps = "".join(f"[rank0]: step {step} of this run, loss 0.{step}\n" for step in range(60_000))
    start = time.monotonic()
    ask(page, f"{steps}{errors.TRACEBACKS['dcnv4'][0]}\n{steps}")
    assert time.monotonic() - start < 8
    assert answers(page)[0] == site.url + errors.DCNV4
    assert len(page.get_by_label(LABEL).input_value()) < len(steps)
    assert page.get_by_text("Only its end is shown").is_visible()


def test_clear_empties_the_box_and_its_answer(page):
    ask(page, errors.ASSERT)
    page.get_by_role("button", name="Clear").click()
    assert page.locator(".answer").inner_text().strip() == ""
    assert page.locator("textarea:focus").input_value() == ""


def test_the_answer_is_still_there_after_going_back(site, page):
    ask(page, errors.MISALIGNED)
    page.locator(".answer-page a").click()
    page.wait_for_url(site.url + errors.VIEW)
    page.go_back()
    page.locator(".answer-page a").wait_for()
    assert answers(page) == [site.url + errors.VIEW]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        (errors.ILLEGAL, errors.YOUR_OWN),
        (errors.CUBLAS, errors.DEFORM),
        ("device-side assert triggered", errors.YOUR_OWN),
        ("misaligned address", errors.VIEW),
        ("does not have a deterministic implementation", errors.GRID_SAMPLE),
        ("my xylophone works on CPU but not on GPU", errors.DEFORM),
    ],
    ids=["four lines", "cuBLAS", "assert", "misaligned", "deterministic", "description"],
)
def test_search_falls_back_to_the_symptoms(site, page, query, first):
    search(page, query)
    assert answers(page)[0] == site.url + first
    assert not page.get_by_text("did not match any documents").is_visible()


@pytest.mark.parametrize("screen", ["desktop", "phone"])
def test_search_finds_a_tensor_in_its_chapter_and_in_the_reference(site, tab, screen):
    page = tab(screen)
    page.goto(f"{site.url}{PAGES[0]}.html")
    found = {Path(path).stem for path in search(page, "offset_mask")}
    assert found >= {"02_dcnv4", "operators"}
    assert page.locator(".answer").count() == 0


def test_a_search_for_an_absent_word_gets_a_next_step(page):
    assert search(page, "xylophone") == []
    assert "inbounds diagnose" in page.locator(".answer-otherwise").inner_text()


def test_a_search_for_an_uncovered_error_says_so(page):
    search(page, "CUDA out of memory")
    assert "does not cover “out of memory”" in page.locator(".answer").inner_text()
