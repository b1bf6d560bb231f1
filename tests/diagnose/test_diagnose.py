"""`diagnose` and its command on ordinary CPU scripts: limits, endings and the report."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import inbounds
from inbounds.diagnose import Report, diagnose
from inbounds.frontends import cli
from tests.conftest import ROOT

COMMAND = [sys.executable, "-m", "inbounds", "diagnose"]
NO_GPU = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
FOREVER = """
import itertools, os, subprocess, sys, numpy, torch
apart = subprocess.Popen(["sleep", "600"], start_new_session=True)
class Noise(torch.utils.data.IterableDataset):
    def __iter__(self):
        open(sys.argv[1], "a").write(f"{os.getppid()} {os.getpid()} {apart.pid} ")
        return (torch.randn(3) for _ in itertools.count())
model = torch.nn.Linear(3, 1)
optimizer = torch.optim.Adam(model.parameters())
for x in torch.utils.data.DataLoader(Noise(), batch_size=2, num_workers=1):
    model(x * numpy.random.rand()).sum().backward()
    optimizer.step()
"""


def alive(pids):
    def is_running(pid):
        status = Path(f"/proc/{pid}/stat")
        return status.exists() and status.read_text().rpartition(")")[2].split()[0] not in "ZX"

    for _ in range(50):  # a killed process takes a moment to go
        if not (left := [pid for pid in pids.read_text().split() if is_running(pid)]):
            break
        time.sleep(0.1)
    return left


def test_the_command_names_a_bad_label_in_a_module_and_writes_the_same_as_json(tmp_path):
    (tmp_path / "train.py").write_text("""
import sys, torch
assert sys.argv[1:] == ["--json", "a b; $(c)"]
batch = {"labels\\x1b": torch.tensor([[1, -100, 2], [0, -1, 1]])}
torch.nn.functional.cross_entropy(torch.randn(2, 3, 3), *batch.values())
""")
    done = subprocess.run(
        [*COMMAND, "--json", "report.json", "-m", "train", "--json", "a b; $(c)"],
        cwd=tmp_path, env=NO_GPU, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == 1 and "several times" in done.stderr, done.stdout + done.stderr
    report = Report.from_json((tmp_path / "report.json").read_text())
    finding = report.finding
    assert (finding.kind, finding.position, finding.value) == ("bad index", (1, 1), "-1")
    assert finding.tensor.names == ("batch['labels\\x1b']",) and finding.tensor.made_at.line == 4
    assert str(report).split()[:3] == done.stdout.split()[:3] and "train.py:5" in done.stdout
    assert "no CUDA GPU" in done.stdout


@pytest.mark.parametrize("limit", [{"steps": 3}, {"seconds": 1.5, "skip": ["drift"]}], ids=str)
def test_an_endless_unseeded_script_stops_at_its_limit(diagnosis, tmp_path, limit):
    (pids := tmp_path / "pids").touch()
    report = diagnosis(FOREVER, pids, **limit)
    name, value = next(iter(limit.items()))
    assert report.exit_code == 0 and f"until `--{name} {value}`" in str(report), report
    assert not alive(pids)
    if "skip" not in limit:
        assert "aten::uniform_ at" in report.notes[1] and "`numpy.random`" in report.notes[1]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_process(tmp_path, ending):
    script, pids = tmp_path / "forever.py", tmp_path / "pids"
    script.write_text(FOREVER)
    process = subprocess.Popen(
        [*COMMAND, "--seconds", "600", script, pids], env=NO_GPU,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )  # fmt: skip
    while process.poll() is None and not (pids.exists() and pids.read_text()):
        time.sleep(0.1)
    process.send_signal(ending)
    assert process.wait(60) == 128 + ending and not alive(pids)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("import torch\ntorch.ones(2) @ torch.ones(3)", "inconsistent tensor size"),
        ("import sys, torch\ntorch.ones(2)\nsys.exit('\\x1b[2Jno data')", "\\x1b[2Jno data"),
    ],
)
def test_a_script_that_cannot_run_is_no_finding(diagnosis, source, error):
    report = diagnosis(source, skip=["drift"])
    assert report.exit_code == 2 and error in " ".join(str(report).split()), report


def test_an_ordinary_error_is_shown_at_the_users_line_and_without_our_frames(diagnosis):
    source = "import torch\nmodel = torch.nn.Linear(9, 2)\nmodel(torch.ones(1, 4))"
    text = str(diagnosis(source, skip=["drift"]))
    assert text.startswith("THE SCRIPT FAILED FOR ANOTHER REASON") and "mat1 and mat2" in text
    assert "at script.py:3: model(" in text and "probe" not in text, text


def test_an_error_that_the_script_catches_is_its_own_business(diagnosis):
    source = "import torch\ntry: torch.ones(2)[torch.tensor([5])]\nexcept IndexError: pass"
    assert diagnosis(source, skip=["drift"]).exit_code == 0


def test_unusual_but_healthy_code_is_left_intact_and_blind_spots_are_named(diagnosis):
    report = diagnosis("""
import pickle, threading, multiprocessing, numpy, torch
torch.manual_seed(0); numpy.random.seed(0)
@torch.library.custom_op("user::noise", mutates_args=())
def noise(x: torch.Tensor) -> torch.Tensor: return x + numpy.random.rand()
noise(torch.ones(2))
assert torch.eye(2).to_sparse().mul_(2).sum() == 4
torch.func.jvp(lambda x: x * torch.ones(2), (torch.ones(2),), (torch.ones(2),))
pickle.dumps(numpy.random.seed)
for worker in (threading.Thread, multiprocessing.Process): worker(target=lambda: None).start()
torch.compile(torch.sin)
""")
    assert report.exit_code == 0 and report.checks[3].status == "clear", report
    for word in ("threads", "other processes", "torch.compile", "sparse"):
        assert any(word in note for note in report.notes), report


def test_the_time_limit_waits_for_a_checkpoint(diagnosis, tmp_path):
    source = """
import time, torch
class Slow:
    def __reduce__(self): time.sleep(0.3); torch.ones(1); return int, ()
torch.save([torch.ones(1), Slow()], "last.pt")
torch.ones(1)
"""
    assert "until `--seconds" in str(diagnosis(source, seconds=0.1, skip=["drift"]))
    assert torch.load(tmp_path / "last.pt", weights_only=False)[1] == 0


def test_a_failure_that_does_not_come_back_is_not_called_clear(diagnosis):
    source = """
import os, torch
first = not os.path.exists("seen"); open("seen", "w")
try: torch.ones(2)[torch.tensor([5 * first])]
except IndexError as error: raise error from error
"""
    report = diagnosis(source, skip=["drift"])
    assert report.exit_code == 2 and report.checks[2].status == "not checked", report


def test_a_script_without_pytorch_calls_is_not_called_clear(diagnosis):
    report = diagnosis("print('hello')")
    assert {check.status for check in report.checks} == {"not checked"} and len(report.runs) == 1
    assert str(report).startswith("NOTHING CHECKED")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["missing.py"], "no such file"),
        ([str(ROOT / "chapters/02_dcnv4.ipynb")], "%%writefile"),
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
