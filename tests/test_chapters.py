"""What every committed chapter must be, and that the README's figures are the measured ones."""

import re

import pytest

from chapters import lab
from inbounds.diagnose.render import chapters as pointers
from tests.conftest import ROOT
from tools import runs
from tools.chapter import all_chapters
from tools.site import tables

each_chapter = pytest.mark.parametrize("chapter", all_chapters(), ids=lambda chapter: chapter.name)


@each_chapter
def test_it_is_a_whole_run_on_the_real_library_with_no_machine_paths(chapter):
    assert runs.recorded_run(chapter).why_not_recordable() is None


@each_chapter
def test_its_verdict_has_something_to_paste(chapter):
    verdict = chapter.read().cells[0].source
    assert "{admonition} Verdict" in verdict and re.search(":class: fix|```console", verdict)


@each_chapter
def test_it_ends_with_exercises_whose_answers_are_folded_and_checked(chapter):
    cells = chapter.read().cells
    start = next(i for i, cell in enumerate(cells) if "## Exercises" in cell.source)
    questions, checks = cells[start::2], cells[start + 1 :: 2]
    assert len(questions) == len(checks) and len(checks) in (2, 3)
    assert all("```{dropdown} Answer" in cell.source for cell in questions)
    assert all("hide-cell" in cell.metadata.tags and "assert" in cell.source for cell in checks)


def test_each_page_that_a_finding_points_to_exists_under_that_title():
    for pointer in (text for name, text in vars(pointers).items() if name.isupper()):
        title, path = re.fullmatch(r"(.*) \((.*)\)", pointer).groups()
        assert f"# {title}" in (ROOT / path).read_text(encoding="utf-8"), pointer


def test_paths_are_cut_and_links_are_kept():
    log = 'File "/home/a/lib/python3.12/x.py", see https://pytorch.org/docs/a.html or src/a/b.cuh'
    assert lab.without_paths(log) == log.replace("/home/a/lib/python3.12/", "")


@pytest.mark.parametrize("headline", ["speed-headline", "training-headline"])
def test_the_readme_quotes_the_measured_figures(headline):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert " ".join(tables.written(headline).split()) in " ".join(readme.split())
