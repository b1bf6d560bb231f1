"""A site that is built with an address, from a source archive in which a reader has made a run."""

import os
import shutil
import subprocess
import sys

import nbformat
import pytest
import yaml
from sphinx.errors import ConfigError

from chapters import lab
from tests.site.home import Home
from tests.site.reader import ROOT, serve
from tools import runs
from tools.chapter import Chapter, code_cells
from tools.site import address
from tools.site.downloads import SOURCE

pytestmark = pytest.mark.xdist_group("published")
PRINTED = f"GPU   Reader's <b>GPU</b>\n{lab.RECONSTRUCTED} DCNv4, because so.\n"


def leave_run(path, printed):
    chapter = Chapter(path)
    notebook = chapter.read()
    first = next(cell for cell in code_cells(notebook) if cell.outputs)
    first.outputs = [nbformat.v4.new_output("stream", text=printed)]
    notebook.metadata[runs.DIGESTS] = runs.Run(chapter, notebook).digests()
    chapter.own_run_path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, chapter.own_run_path)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source archive")
    shutil.unpack_archive(ROOT / "_build/html/downloads" / SOURCE, folder, filter="data")
    (root,) = folder.iterdir()
    leave_run(root / "chapters/02_dcnv4.ipynb", PRINTED)
    leave_run(root / "chapters/04_grid_sample.ipynb", f"{lab.NOT_RUN} needs a CUDA GPU.\n")
    with serve(root / "_build" / "html") as site:
        env = os.environ | {"BOOK_URL": site.url, "BOOK_REPOSITORY": "someone/their-book"}
        command = ["make", "html", f"PYTHON={sys.executable}"]
        built = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
        assert built.returncode == 0, built.stdout + built.stderr
        yield site


def test_each_page_says_whose_run_it_shows(published, tab):
    def article(name):
        tab().goto(f"{published.url}{name}.html")
        return tab().locator("article").inner_text().replace("’", "'")

    own = article("chapters/02_dcnv4")
    assert "your own run, on Reader's <b>GPU</b>, using our reconstruction of DCNv4" in own
    assert PRINTED.strip() in own and "This run uses the real" not in own
    assert "the book's recorded run" in article("chapters/01_deform_conv2d")
    partial = article("chapters/04_grid_sample")
    assert "Your own is not shown, because 1 cell could not run" in partial
    assert "\n1 of " in article("book/index")


def test_the_buttons_lead_to_the_sites_own_repository(published, site, tab):
    page, name = tab(), "chapters/02_dcnv4.html"
    assert not published.faults(page, name)
    assert page.locator("a[href='https://github.com/someone/their-book']:visible").count() == 1
    colab = page.get_by_role("link", name="Open in Colab").get_attribute("href")
    assert colab.endswith("/github/someone/their-book/blob/colab-notebooks/02_dcnv4.ipynb")

    page.goto(site.url + name)  # built with no address
    assert page.locator("a[href*=colab], .btn-source-repository-button").count() == 0


def test_a_notebook_for_colab_fetches_what_it_needs_from_the_site(published, tmp_path):
    home = Home(tmp_path)
    shutil.copy(published.folder.parent / "colab" / "04_grid_sample.ipynb", home.folder)
    assert "give 1 integer sum" in home.run_notebook("04_grid_sample.ipynb")


def test_the_workflow_gives_the_build_its_address_and_fills_the_branch():
    jobs = yaml.safe_load((ROOT / ".github/workflows/pages.yml").read_text())["jobs"]
    (build,) = [step for step in jobs["build"]["steps"] if step.get("run") == "make html"]
    assert set(build["env"]) == {"BOOK_URL", "BOOK_REPOSITORY"}
    assert jobs["colab"]["steps"][-1]["run"].strip().endswith(f"/{address.COLAB_BRANCH}")


def test_an_address_that_is_not_one_is_refused(monkeypatch):
    monkeypatch.setenv("BOOK_URL", 'https://a.example/"><script>')
    with pytest.raises(ConfigError, match="BOOK_URL is"):
        address.site_url()
