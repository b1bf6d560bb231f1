"""Running, recording and checking chapters. The book's own checks must be able to fail."""

import os
import shutil
import subprocess
import sys

import nbformat
import pytest

from chapters import lab
from tests.conftest import ROOT
from tools import execute, runs
from tools.chapter import Chapter, code_cells

CHOOSE = """import lab
scripts = lab.Scripts("01_small")
scripts.choose_library(library, "My Library", module="mylib", member="ORIGIN")
print(scripts.run("script.py").log)"""

# Each command would otherwise spend seconds on importing these, for chapters that use none.
STAND_INS = {
    "torch/__init__.py": "class cuda:\n    is_available = lambda: False",
    "matplotlib/__init__.py": "",
    "matplotlib/pyplot.py": "",
    # The real package, but for registering its operators with torch.
    "src/inbounds/__init__.py": f"__path__ = [{str(ROOT / 'src' / 'inbounds')!r}]",
}


class Book:
    """A copy of the book's machinery with one small chapter, and a way to run make in it."""

    def __init__(self, folder):
        self.folder, self.chapter = folder, Chapter(folder / "chapters" / "01_small.ipynb")
        shutil.copytree(ROOT / "tools", folder / "tools")
        self.save("chapters/01_small/script.py", "import mylib; print(mylib.ORIGIN)")
        self.save("chapters/01_small/reconstruction/mylib.py", "ORIGIN = 'ours'")
        self.save("_toc.yml", "chapters:\n  - file: chapters/01_small\n    title: A\n  - file: b\n")
        for name in (
            "Makefile",
            "chapters/lab.py",
            "chapters/conftest.py",
            "chapters/sanitize.cfg",
        ):
            shutil.copy(ROOT / name, folder / name)
        for name, text in STAND_INS.items():
            self.save(name, text)

    def use_real_libraries(self):
        for name in ("torch", "matplotlib", "src"):
            shutil.rmtree(self.folder / name)

    def save(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def write(self, *sources, name="01_small", **metadata):
        cells = [nbformat.v4.new_code_cell(source) for source in sources]
        if sources[0].startswith("library ="):
            cells[0].metadata.tags = ["parameters"]
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel} | metadata)
        nbformat.write(notebook, self.chapter.path.with_stem(name))

    def edit(self, change, digest_again=False):
        notebook = self.chapter.read()
        change(notebook)
        nbformat.write(notebook, self.chapter.path)
        if digest_again:
            notebook.metadata[runs.DIGESTS] = runs.Run(self.chapter, notebook).digests()
            nbformat.write(notebook, self.chapter.path)

    def make(self, *words):
        command = ["make", *words, f"PYTHON={sys.executable}", "WORKERS=0"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(command, cwd=self.folder, env=env, text=True, **pipes)

    def pretend_run(self, *lines):
        """Leave an own run that printed these lines, without starting a kernel."""
        notebook = self.chapter.read()
        notebook.cells[0].outputs = [nbformat.v4.new_output("stream", text="\n".join(lines))]
        notebook.metadata[runs.DIGESTS] = runs.Run(self.chapter, notebook).digests()
        self.save("_build/runs/01_small.ipynb", nbformat.writes(notebook))
        return runs.own_run(self.chapter)

    def shown(self):
        return runs.Run(self.chapter, runs.shown_notebook(self.chapter)).text


@pytest.fixture
def book(tmp_path):
    return Book(tmp_path / "my book")


@pytest.mark.slow
def test_a_run_with_no_gpu_can_be_recorded_and_nbval_fails_on_a_tampered_output(book):
    book.write(
        "import warnings; print(6 * 7, flush=True); warnings.warn('dated'); print(2)",
        "import random; print('took ≈', random.random())",
        f"print('{lab.LEFT_OUT} needs luck.') if 'NBVAL' in open('note').read() else None",
    )
    book.save("chapters/note", "")
    before = book.chapter.path.read_bytes()
    log = book.make("execute").stdout
    assert log.endswith("\n1 of 1 chapters complete\n") and "UserWarning: dated" in log
    assert "encryption" not in log and book.chapter.path.read_bytes() == before

    assert book.make("record").returncode == 0
    assert [output.text for output in book.chapter.read().cells[0].outputs] == ["42\n2\n"]
    shutil.rmtree(book.folder / "_build")
    book.edit(lambda notebook: notebook.cells[0].outputs[0].update(text="43\n"), digest_again=True)
    book.save("chapters/note", "NBVAL")
    checked = book.make("check")
    assert checked.returncode != 0 and "1 failed, 1 passed, 1 skipped" in checked.stdout


@pytest.mark.slow
def test_a_reconstruction_stands_in_and_is_shown_and_checked_but_not_recorded(book):
    book.write('library = "auto"', CHOOSE)
    book.save("mylib.py", "ORIGIN = 'theirs'")  # the checkout is on the path, so it is installed
    assert "using the real My Library" in book.make("execute", "record").stdout
    assert "theirs" in book.shown()

    made = book.make("execute", "record", "LIBRARY=reconstruction")
    assert "1 of 1 chapters complete" in made.stdout
    assert made.returncode != 0 and "not recorded: it ran on our reconstruction" in made.stdout
    assert "ours" in book.shown() and "theirs" in runs.recorded_run(book.chapter).text
    assert "2 passed" in book.make("check").stdout


@pytest.mark.parametrize(
    ("installed", "reason"),
    [(None, "is not installed"), ("raise ImportError('undefined symbol')", "undefined symbol")],
)
def test_a_library_that_is_absent_or_broken_is_replaced_unless_it_was_insisted_on(
    tmp_path, monkeypatch, capsys, installed, reason
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    if installed:
        (tmp_path / "mylib.py").write_text(installed)
    scripts, names = lab.Scripts("01_small"), ("My Library", "mylib", "ops")
    with pytest.raises(ValueError, match='Use "auto"'):
        scripts.choose_library("Real", *names)
    with pytest.raises(RuntimeError, match=reason):
        scripts.choose_library("real", *names)
    assert not scripts.choose_library("auto", *names)
    assert reason in capsys.readouterr().out


def test_a_run_goes_stale_with_its_code_but_not_with_prose_or_line_endings(book):
    book.write("x = 1  # 02_other, lab_used")
    book.save("chapters/lab_used.py", "")
    book.write("y = 1", name="02_other")
    book.save("chapters/02_other/used.py", "a = 1\n")
    assert "not run to its end" in runs.recorded_run(book.chapter).why_incomplete()
    run = book.pretend_run("mine")

    book.edit(lambda notebook: notebook.cells.append(nbformat.v4.new_markdown_cell("New prose.")))
    book.write("z = 1", name="03_unrelated")
    book.save("chapters/03_unrelated/reconstruction/library.py", "")
    book.save("chapters/lab_unused.py", "")
    book.save("chapters/02_other/used.py", "\ufeffa = 1\r\n")
    book.chapter.path.write_bytes(b"\xef\xbb\xbf" + book.chapter.path.read_bytes())
    assert book.shown() == "mine"
    assert runs.shown_notebook(book.chapter).cells[-1].source == "New prose."

    for script in ("01_small/reconstruction/mylib.py", "02_other/used.py", "lab.py", "lab_used.py"):
        path = book.folder / "chapters" / script
        before = path.read_bytes()
        path.write_text("changed = True")
        assert "code cells or scripts have changed" in run.why_incomplete() and not book.shown()
        path.write_bytes(before)
    run.notebook.cells[0].outputs[0].text = "edited"
    assert "outputs have changed" in run.why_incomplete()
    book.edit(lambda notebook: notebook.cells[0].update(source="x = 2"))
    assert "code cells or scripts have changed" in run.why_incomplete()


@pytest.mark.parametrize(
    ("line", "complete", "refusal"),
    [
        ("GPU   none", True, None),
        (f"{lab.NOT_RUN} needs a CUDA GPU.", False, "1 cell could not run (needs a CUDA GPU)"),
        (f"{lab.LEFT_OUT} needs the real X.", True, "left out a part that needs the real X"),
        (f"{lab.RECONSTRUCTED} X, because so.", True, "reconstruction of X"),
        ("at /home/someone/x.py", True, "names a folder"),
    ],
)
def test_which_runs_are_shown_and_which_can_be_recorded(book, capsys, line, complete, refusal):
    book.write("x = 1")
    reason = book.pretend_run(line).why_not_recordable()
    assert reason is None if refusal is None else refusal in reason
    assert book.shown() == (line if complete else "")
    assert runs.summarise([book.chapter]) == 0
    assert capsys.readouterr().out.endswith(f"\n{int(complete)} of 1 chapters complete\n")


@pytest.mark.slow
def test_after_a_failure_make_runs_the_rest_in_order_and_ends_with_an_error(book):
    book.write("x = 1", runs_alone=True)
    book.write("1 / 0", name="02_failing")
    made = book.make("JOBS=4", "MAKE=echo")
    assert made.returncode != 0 and "ZeroDivisionError" in made.stdout
    steps = ("02_failing failed", "Running 01_small", "\nhtml\n")
    assert sorted(steps, key=made.stdout.index) == list(steps)
    last_words = made.stdout.partition("\nhtml\n")[2]
    assert "02_failing: FAILED" in last_words and "1 of 2 chapters complete" in last_words


@pytest.mark.slow
def test_a_cell_that_stalls_is_stopped_and_named(book, capsys, monkeypatch):
    monkeypatch.setattr(execute, "CELL_SECONDS", 1)
    monkeypatch.setenv("JUPYTER_PATH", "")  # so that it is restored
    book.write("import time; time.sleep(600)")
    execute.execute(book.chapter)
    assert "time.sleep(600)" in capsys.readouterr().err
    assert runs.summarise([book.chapter]) == 1


@pytest.mark.slow
def test_a_new_chapter_runs_and_is_recorded_as_it_is(book):
    book.write("x = 1")
    book.use_real_libraries()
    made = book.make("chapter", "execute-02_stale_mask", "record-02_stale_mask", "NAME=Stale mask")
    assert made.returncode == 0, made.stdout
    new = Chapter(book.chapter.path.with_stem("02_stale_mask"))
    assert runs.recorded_run(new).why_not_recordable() is None
    assert new.read().cells[0].source.startswith("# Stale mask")
    assert any(cell.outputs for cell in code_cells(new.read()))
    contents = (book.folder / "_toc.yml").read_text()
    assert "    title: A\n  - file: chapters/02_stale_mask\n  - file: b\n" in contents


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "Give up to 60 letters"),
        ("../up", "Give up to 60 letters"),
        ("a$(shell touch planted)`touch planted`'\"", "$(shell touch planted)"),
        ("small", "01_small.ipynb exists already"),
        ("01_other", "01 is taken by chapters/01_small.ipynb"),
    ],
)
def test_a_bad_name_for_a_chapter_changes_nothing(book, name, cause):
    book.write("x = 1")
    before = set(book.folder.glob("*")) | set(book.folder.glob("chapters/*"))
    made = book.make("chapter", f"NAME={name}")
    assert made.returncode != 0 and cause in made.stdout
    assert set(book.folder.glob("*")) | set(book.folder.glob("chapters/*")) == before
