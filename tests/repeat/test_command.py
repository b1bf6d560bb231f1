"""`inbounds repeat`, as a user starts it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from inbounds.frontends import cli
from tests.repeat.train import CAUSE_OF_OTHER_LABELS

SCRIPT = "my train.py"


@pytest.fixture
def repeat(tmp_path):
    shutil.copy(Path(__file__).with_name("train.py"), tmp_path / SCRIPT)

    def run(*words):
        command = [sys.executable, "-m", "inbounds", "repeat", *words]
        env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.mark.slow
def test_an_endless_run_is_recorded_and_checked_and_its_files_are_kept(repeat, tmp_path):
    (tmp_path / "last.pt").write_text("a finished experiment")
    options = ("--seed", "3", "--steps", "8", "--save", "run.json")
    status, out, progress = repeat(*options, SCRIPT, "endless", "data")
    assert status == 0 and out.startswith("identical for 8 steps\n"), out + progress
    assert "Run 1: step" in progress and "Run 2: step" in progress

    status, out, _ = repeat("--against", "run.json", SCRIPT, "data")
    assert status == 1 and "ended after 6 steps, and the record has 8" in out
    assert (tmp_path / "last.pt").read_text() == "a finished experiment"
    assert sorted(os.listdir(tmp_path)) == ["last.pt", SCRIPT, "run.json"]


@pytest.mark.slow
def test_the_rank_whose_data_differs_is_named(repeat):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    status, out, log = repeat(
        "--", sys.executable, *torchrun, "--nproc-per-node=2", SCRIPT, "ranks"
    )
    assert status == 1 and out.startswith("different at step 1, in rank 1\n"), out + log
    assert f"{CAUSE_OF_OTHER_LABELS}. " in out


@pytest.mark.parametrize(
    ("source", "words"),
    [("raise SystemExit('no data set')", "exited with 1\n  no data set"), ("", "no optimizer")],
)
def test_what_cannot_be_compared_is_not_called_identical(repeat, tmp_path, source, words):
    (tmp_path / SCRIPT).write_text(source)
    status, out, _ = repeat("--save", "run.json", SCRIPT)
    assert status == 2 and words in out and not (tmp_path / "run.json").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--steps", "0"], "1 or more"),
        (["--seed", "-1"], "whole number"),
        (["--against", "missing.json"], "missing.json"),
        (["--against", __file__], "cannot be used as a record"),
        (["--save", __file__], "would overwrite"),
        (["--save", "no/folder.json"], "cannot write"),
    ],
)
def test_bad_options_are_refused_before_any_run(words, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["repeat", *words, __file__])
    assert message in capsys.readouterr().err
