"""`diagnose` on ordinary CPU scripts: limits, endings and the report."""

import pytest
import torch

from tests.diagnose.endless import FOREVER, alive

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "limit", [{"steps": 3}, {"seconds": 1.5, "skip": ["drift"], "follow": 0}], ids=str
)
def test_an_endless_unseeded_script_stops_at_its_limit(diagnosis, tmp_path, limit):
    (pids := tmp_path / "pids").touch()
    report = diagnosis(FOREVER, pids, writable=[pids], **limit)
    name, value = next(iter(limit.items()))
    assert report.exit_code == 0 and f"until `--{name} {value}`" in str(report), report
    assert not alive(pids) and (pids.read_text() or name == "seconds")
    if "skip" not in limit:
        assert "aten::uniform_ at" in report.notes[1] and "`numpy.random`" in report.notes[1]


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("import torch\ntorch.ones(2) @ torch.ones(3)", "inconsistent tensor size"),
        (
            "import sys, torch\ntorch.ones(2)\nsys.exit('\\x1b[2Jno data\\x07')",
            "Error no data\\x07",
        ),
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


@pytest.mark.parametrize("source", ["x = (1,", "compile('x = (1,', 'imported.py', 'exec')"])
def test_a_syntax_error_is_shown_once_with_its_place(diagnosis, source):
    text = " ".join(str(diagnosis(source, skip=["drift"])).split())
    assert text.count("was never closed") == 1 and ".py, line 1)" in text, text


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
    assert report.exit_code == 0 and report.checks[-1].status == "clear", report
    for word in ("torch.compile", "sparse"):
        assert any(word in note for note in report.notes), report


def test_the_time_limit_waits_for_a_checkpoint_that_is_really_written(diagnosis, tmp_path):
    source = """
import time, torch
class Slow:
    def __reduce__(self): time.sleep(0.3); torch.ones(1); return int, ()
torch.save([torch.ones(1), Slow()], "last.pt")
torch.ones(1)
"""
    report = diagnosis(source, seconds=0.1, skip=["drift"], follow=0, writable=[tmp_path])
    assert "until `--seconds" in str(report)
    assert torch.load(tmp_path / "last.pt", weights_only=False)[1] == 0


def test_a_failure_that_does_not_come_back_is_not_called_clear(diagnosis, tmp_path):
    source = """
import os, torch
first = not os.path.exists("seen"); open("seen", "w")
try: torch.ones(2)[torch.tensor([5 * first])]
except IndexError as error: raise error from error
"""
    report = diagnosis(source, skip=["drift"], writable=[tmp_path])
    statuses = {check.detector: check.status for check in report.checks}
    assert report.exit_code == 2 and statuses["bad index"] == "not checked", report
    assert any("went another way: it did not fail" in note for note in report.notes), report


def test_a_script_without_pytorch_calls_is_not_called_clear(diagnosis):
    report = diagnosis("print('hello')")
    assert {check.status for check in report.checks} == {"not checked"} and len(report.runs) == 1
    assert str(report).startswith("NOTHING CHECKED")


def test_the_scripts_process_loads_none_of_the_parents_code(diagnosis):
    report = diagnosis("""
import sys, torch
torch.ones(1)
ours = [name for name in sys.modules if name.startswith("inbounds.diagnose.")]
assert ours and not [name for name in ours if ".driver" in name or name.endswith(".explain")]
""")
    assert report.exit_code == 0 and report.checks[-1].status == "clear", report
