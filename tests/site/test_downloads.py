"""What the site offers works outside the checkout."""

import ast
import html
import re
import shlex
import shutil
import sys
import tarfile
from importlib import metadata

import pytest

from chapters import lab
from tests.site.home import Home
from tests.site.reader import ROOT
from tools.chapter import all_chapters, code_cells, read_notebook
from tools.site.downloads import SOURCE, WHEEL

SITE = ROOT / "_build" / "html"
each_chapter = pytest.mark.parametrize("chapter", all_chapters(), ids=lambda chapter: chapter.name)


def text_of(page):
    return html.unescape(re.sub("<.*?>", "", (SITE / page).read_text(encoding="utf-8")))


def unpack(chapter, folder):
    page = (SITE / "chapters" / f"{chapter.name}.html").read_text(encoding="utf-8")
    link = re.search(r'href="([^"]*\.zip)"', page)[1]
    shutil.unpack_archive(SITE / "chapters" / link, folder)
    return folder / chapter.name


def imported(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


@each_chapter
def test_an_archive_runs_after_the_one_install_that_it_states(chapter, tmp_path):
    home = Home(tmp_path)
    folder = unpack(chapter, home.folder)
    install = re.search("pip install .*", (folder / "README.md").read_text())[0]
    assert install in text_of(f"chapters/{chapter.name}.html")

    *words, editor = shlex.split(install)
    assert editor == "jupyterlab"  # the test runs the notebook without it
    home.python("-m", *words, cwd=chapter.name)
    printed = home.run_notebook(chapter.path.name, cwd=chapter.name)
    assert printed.startswith("GPU")
    if lab.DEVICE == "cuda":
        assert lab.NOT_RUN not in printed


@each_chapter
def test_that_install_brings_all_that_the_archive_imports(chapter, tmp_path):
    folder = unpack(chapter, tmp_path)
    (wheel,) = metadata.distributions(path=[str(folder / WHEEL)])
    required = {re.match(r"\w+", line)[0] for line in wheel.requires}
    own = {path.stem for path in folder.rglob("*")}

    sources = [path.read_text(encoding="utf-8") for path in folder.rglob("*.py")]
    sources += [cell.source for cell in code_cells(read_notebook(folder / chapter.path.name))]
    needed = {name for code in sources for name in imported(code)}
    assert "torch" in needed
    assert needed <= {"inbounds", *required, *own, *sys.stdlib_module_names}


@each_chapter
def test_an_archives_notebook_has_no_markup_that_jupyter_cannot_show(chapter, tmp_path):
    cells = read_notebook(unpack(chapter, tmp_path) / chapter.path.name).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert "> **Verdict**" in prose and "<summary>Answer</summary>" in prose
    assert not re.findall(r"```\{|\]\((?!https?:|#)", prose)


@each_chapter
def test_all_the_code_that_a_chapter_runs_can_be_read_on_the_site(chapter):
    listed, page = text_of("book/code.html"), text_of(f"chapters/{chapter.name}.html")
    for script in (chapter.helper, *chapter.scripts()):
        assert script.read_text(encoding="utf-8").strip() in listed, script
    for cell in code_cells(chapter.read()):
        assert cell.source in page


def test_the_source_archive_is_the_whole_project():
    with tarfile.open(SITE / "downloads" / SOURCE) as archive:
        packed = {name.partition("/")[2] for name in archive.getnames()}
    wanted = {"Makefile", "requirements.txt", "_config.yml", "_toc.yml", "book/symptoms.toml"}
    wanted |= {"src/inbounds/diagnose/probe/guard.c", "benchmarks/results.json", "tools/execute.py"}
    for chapter in all_chapters():
        wanted |= {str(path.relative_to(ROOT)) for path in (chapter.path, *chapter.scripts())}
    assert wanted <= packed
    assert not [name for name in packed if name.startswith(("_build", ".venv")) or ".pyc" in name]


def test_no_notebook_is_offered_without_its_scripts():
    assert not list(SITE.rglob("*.ipynb"))
