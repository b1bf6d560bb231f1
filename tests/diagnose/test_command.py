"""`inbounds diagnose`, in fresh processes as a user starts it, and the arguments it refuses."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

import inbounds
from inbounds.diagnose import Report, diagnose
from inbounds.frontends import cli
from tests.conftest import ROOT
from tests.diagnose.endless import FOREVER, alive

COMMAND = [sys.executable, "-m", "inbounds", "diagnose"]
LISTING_IMPORTS = [sys.executable, "-X", "importtime"]
NO_GPU = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}


def imported(done):
    """The modules that a process under `LISTING_IMPORTS` loaded with an import statement."""
    return re.findall(r"^import time:.*\| +(\S+)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", "import inbounds, inbounds.diagnose"],
        ["-c", "from inbounds.diagnose import Report, diagnose, isolate"],
        ["-m", "inbounds", "--help"],
        ["-m", "inbounds", "--version"],
        ["-m", "inbounds", "diagnose", "--help"],
        ["-m", "inbounds", "run", "--help"],
    ],
    ids=" ".join,
)
def test_torch_is_not_imported(arguments):
    done = subprocess.run([*LISTING_IMPORTS, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "inbounds" in imported(done) and "torch" not in imported(done)


@pytest.mark.slow
def test_the_command_names_a_bad_label_in_a_module_and_writes_the_same_as_json(tmp_path):
    (tmp_path / "train.py").write_text("""
import sys, torch
assert sys.argv[1:] == ["--json", "a b; $(c)"]
batch = {"labels\\x1b": torch.tensor([[1, -100, 2], [0, -1, 1]])}
torch.nn.functional.cross_entropy(torch.randn(2, 3, 3), *batch.values())
""")
    done = subprocess.run(
        [
            *LISTING_IMPORTS,
            "-m",
            "inbounds",
            "diagnose",
            "--json",
            "report.json",
            "-m",
            "train",
            "--json",
            "a b; $(c)",
        ],
        cwd=tmp_path,
        env=NO_GPU,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "several times" in done.stderr, done.stdout + done.stderr
    report = Report.from_json((tmp_path / "report.json").read_text())
    finding = report.finding
    assert (finding.kind, finding.position, finding.value) == ("bad index", (1, 1), "-1")
    assert finding.tensor.names == ("batch['labels\\x1b']",) and finding.tensor.made_at.line == 4
    assert str(report).split()[:3] == done.stdout.split()[:3] and "train.py:5" in done.stdout
    assert "no CUDA GPU" in " ".join(done.stdout.split())
    assert "inbounds.diagnose.detectors.bad_index.messages" in imported(done)
    assert "torch" not in imported(done)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_process(tmp_path, ending):
    script, pids = tmp_path / "forever.py", tmp_path / "pids"
    script.write_text(FOREVER)
    pids.touch()
    process = subprocess.Popen(
        [*COMMAND, "--seconds", "600", "--writable", pids, script, pids],
        env=NO_GPU,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while process.poll() is None and not (pids.exists() and pids.read_text()):
        time.sleep(0.1)
    process.send_signal(ending)
    assert process.wait(60) == 128 + ending and not alive(pids)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["missing.py"], "no such file"),
        ([str(ROOT / "pyproject.toml")], "a data file"),
        (["--follow", "-1", __file__], "`follow` is -1"),
        (["--writable", "no/such/folder", __file__], "does not exist"),
        (["--seconds", "0", __file__], "`seconds` is 0"),
        (["--steps", "-1", __file__], "`steps` is -1"),
        (["--json", "no/such/folder.json", __file__], "cannot write"),
        (["--json", __file__, "argument"], "would overwrite"),
    ],
)
def test_bad_arguments_exit_with_2_before_any_run(capsys, monkeypatch, arguments, message):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit, match="2"):
        cli.main(["diagnose", *arguments])
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--json", "--seconds", "--steps", "--timeout", "--skip"])
def test_an_option_after_the_script_is_mentioned_unless_given_before_too(
    capsys, monkeypatch, tmp_path, option
):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    word = f"{option}={'drift' if option == '--skip' else 7}"
    for before in ([], [word]):
        with pytest.raises(SystemExit):
            cli.main(["diagnose", *before, "missing.py", word, "--target=1"])
        mentioned = re.findall(r"(\S+) goes to the script", capsys.readouterr().err)
        assert mentioned == ([] if before else [option])


def test_an_unknown_detector_or_format_is_refused():
    with pytest.raises(inbounds.ArgumentError, match="`skip` is 'leaks'"):
        diagnose(__file__, skip=["leaks"])
    with pytest.raises(ValueError, match="its format is 99"):
        Report.from_json(json.dumps({"format": 99}))
