"""Which pages a pasted text leads to."""

import pytest

from tests.site import errors
from tests.site.errors import DESCRIPTIONS, DISGUISES, TRACEBACKS

RANK = """texts => texts.map(
    text => rankSymptoms(text, SYMPTOM_INDEX).matches.map(match => match.read[0].url)
)"""


@pytest.fixture(scope="module")
def page(site, tab):
    page = tab()
    page.goto(f"{site.url}book/symptoms.html")
    return page


def first_pages(page, texts):
    ranked = page.evaluate(RANK, list(texts.values()))
    return {name: pages[0] if pages else None for name, pages in zip(texts, ranked, strict=True)}


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_a_traceback_leads_to_its_page(page, disguise):
    texts = {name: disguise(text) for name, (text, _) in TRACEBACKS.items()}
    assert first_pages(page, texts) == {name: first for name, (_, first) in TRACEBACKS.items()}


def test_a_description_leads_to_its_page(page):
    assert first_pages(page, {text: text for text in DESCRIPTIONS}) == DESCRIPTIONS


@pytest.mark.parametrize(
    ("text", "pages"),
    [
        (
            errors.ILLEGAL,
            [errors.YOUR_OWN, errors.DEFORM, errors.DCNV4, errors.ASH, errors.LARGE_BATCH],
        ),
        (TRACEBACKS["dcnv4"][0], [errors.DCNV4, errors.YOUR_OWN]),
        (errors.MISALIGNED, [errors.VIEW]),
        (errors.refusal("adaptive_avg_pool2d_backward_cuda"), [errors.REPEAT]),
        (errors.refusal("grid_sampler_2d_backward_cuda"), [errors.GRID_SAMPLE]),
        (
            errors.refusal("grid_sampler_2d_backward_cuda") + errors.refusal("cumsum_cuda_kernel"),
            [errors.GRID_SAMPLE, errors.REPEAT],
        ),
        (
            "does not have a deterministic implementation",
            [errors.GRID_SAMPLE, errors.SWITCH, errors.REPEAT],
        ),
    ],
    ids=["bare", "named", "footer", "another operator", "grid_sample", "both", "no operator"],
)
def test_every_candidate_is_listed_and_no_other(page, text, pages):
    assert page.evaluate(RANK, [text]) == [pages]


def test_each_message_that_the_index_shows_finds_its_own_row(page):
    missed = page.evaluate("""() => SYMPTOM_INDEX.symptoms
        .filter(({see}) => !rankSymptoms(see, SYMPTOM_INDEX).matches.some(m => m.see === see))
        .map(({see}) => see)""")
    assert missed == []


@pytest.mark.parametrize(
    "line", ["torch.distributed.elastic.multiprocessing", "BatchNorm2d(affine=True)", "warp 3"]
)
def test_words_that_any_log_may_hold_do_not_move_a_segmentation_fault(page, line):
    error = "Segmentation fault (core dumped)"
    bare, in_a_log = page.evaluate(RANK, [error, f"{line}\n{error}"])
    assert in_a_log == bare
