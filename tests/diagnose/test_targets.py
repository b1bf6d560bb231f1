"""Every kind of target, the hints for mistaken ones, and `%%diagnose`."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from inbounds._base.targets import Target
from inbounds.diagnose import diagnose
from inbounds.diagnose.diagnosis import SKIPPABLE
from inbounds.frontends import cli
from inbounds.frontends import diagnose as command


def save_notebook(path, *sources, language="python"):
    cells = [{"cell_type": "markdown", "source": ["# Title"]}]
    cells += [{"cell_type": "code", "source": s.splitlines(keepends=True)} for s in sources]
    book = {"cells": cells, "metadata": {"kernelspec": {"language": language}}}
    Path(path).write_text(json.dumps(book, indent=1), encoding="utf-8-sig", newline="\r\n")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    for folder in ("app", "empty"):
        Path(folder).mkdir()
    for name in ("my script.py", "app/__main__.py", "bare"):
        source = "import sys\nprint(__name__, *sys.argv[1:])\n"
        Path(name).write_text(source, encoding="utf-8-sig", newline="\r\n")
    Path("train.sh").write_text('echo __main__ "$@"\n')
    Path("launch").write_text("#!/usr/bin/env bash\n")
    Path("config.yaml").write_text("rate: 1\n")
    Path("cut.ipynb").write_text('{"cells": [')
    save_notebook("r.ipynb", "x <- 1", language="R")
    save_notebook("a book.ipynb", "import asyncio, sys", "await asyncio.sleep(0)", source)


@pytest.mark.parametrize(
    "words",
    [
        ["my script.py"],
        ["--", "my script.py"],
        ["bare"],
        ["app"],
        ["-m", "app"],
        ["a book.ipynb"],
        ["--", "sh", "train.sh"],
        ["--", "python", "my script.py"],
    ],
    ids=" ".join,
)
def test_each_kind_runs_with_its_arguments(project, monkeypatch, words):
    def execute(parser, options):
        return command.targets.target(parser, options)

    monkeypatch.setattr(command, "execute", execute)
    target = cli.main(["diagnose", *words, "a b", "--x"])
    assert subprocess.check_output(target.argv, text=True) == "__main__ a b --x\n"


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["train.sh", "1"], "Use `-- bash train.sh 1`"),
        (["launch"], "a shell script"),
        (["--", "./train.sh"], "use `-- bash ./train.sh`"),
        (["sh", "train.sh"], "`-- sh train.sh`"),
        (["--", "A=1", "sh"], "`-- env A=1 sh`"),
        (["--", "sh train.sh"], "Leave out the quotes"),
        (["config.yaml"], "a data file"),
        (["empty"], "no __main__.py"),
        (["my script"], "Did you mean my script.py?"),
        (["app.train"], "`-m app.train`"),
        (["-m", "app/__main__.py"], "Leave -m out"),
        (["cut.ipynb"], "not a whole notebook"),
        (["r.ipynb"], "a notebook in R"),
    ],
    ids=str,
)
def test_a_mistaken_target_gets_a_hint(project, capsys, words, hint):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["diagnose", *words])
    assert hint in capsys.readouterr().err


def test_a_notebook_runs_in_its_own_folder_and_its_errors_name_the_cell(project):
    save_notebook("app/x.ipynb", "import os; print(os.listdir())", "\n1 / 0")
    done = subprocess.run(Target.script("app/x.ipynb").argv, capture_output=True, text=True)
    assert "__main__.py" in done.stdout and 'x.ipynb cell 3", line 2' in done.stderr


@pytest.mark.slow
def test_a_notebook_with_magics_is_diagnosed_by_cell_and_line(project, built_once):
    making = "%%time\nrows = torch.tensor([1, 5])\ndisplay(rows)"
    first = "%matplotlib inline\nimport torch\n!echo written > new.txt"
    save_notebook("x.ipynb", first, making, "\n%env A=1\ntorch.ones(3)[rows]")
    report = diagnose("x.ipynb", progress=None, skip=list(SKIPPABLE))
    assert report.finding and report.finding.tensor.names == ("rows",), report
    assert "made at x.ipynb cell 3:2: rows =" in str(report) and not Path("new.txt").exists()
    assert "at x.ipynb cell 4:3: torch.ones(3)[rows]" in str(report)


SESSION = """
import sys
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
for cell in sys.argv[1:]:
    shell.run_cell(cell, store_history=True)
print("torch" in sys.modules)
"""


@pytest.mark.slow
def test_the_magic_runs_the_earlier_cells_too_and_leaves_the_kernel_alone(project):
    cells = [
        "%load_ext inbounds",
        "size = 3",
        "size = 100; raise KeyError",
        "%%diagnose --steps 0\npass",
        "%%diagnose\nimport torch\nrows = torch.tensor([3])\ntorch.ones(size)[rows]",
    ]
    done = subprocess.run([sys.executable, "-c", SESSION, *cells], capture_output=True, text=True)
    log = done.stdout + done.stderr
    assert "UsageError: `steps` is 0" in log and "begins with In[1], In[2]." in log, log
    assert "BAD INDEX: `rows`" in log and "at In[5]:4: torch.ones(size)[rows]" in log, log
    assert done.stdout.endswith("False\n")


def test_an_error_that_a_magic_only_shows_ends_the_notebook(project):
    Path("fails.py").write_text("{}['key']")
    cells = ("%%capture kept\nprint(1)", "print(kept.stdout)", "%run fails.py", "print('more')")
    save_notebook("x.ipynb", *cells)
    done = subprocess.run(Target.script("x.ipynb").argv, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "1\n\n") and "KeyError: 'key'" in done.stderr
