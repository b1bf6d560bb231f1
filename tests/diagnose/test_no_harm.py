"""However a diagnosis of a saving script is stopped, its files are as they were."""

import os
import resource
import signal
import subprocess
import sys
import time

import pytest

from inbounds._base import systems
from inbounds.diagnose import diagnose
from inbounds.diagnose.diagnosis import SKIPPABLE
from tests.diagnose.snapshots import finished_experiment, snapshot

pytestmark = pytest.mark.slow

SAVER = """
import os, shutil, time, torch
from torch.optim.optimizer import _global_optimizer_post_hooks as hooks
assert open("best.pt", "rb").read() == b"the best weights", "this run has seen another's writes"
os.mkdir("output"); shutil.rmtree("runs")
log = open("train.log", "w")
class Slow:
    def __reduce__(self): time.sleep({pause}); return int, ()
while True:
    torch.save([torch.ones(1000), Slow()], "best.pt")
    os.replace("best.pt", "output/last.pt")
    for hook in hooks.values(): hook(None, (), dict())  # a step, without importing the compiler
"""
# The signals go to a real command, so this one spares it the import of torch.
WAITER = """
import os, subprocess, sys, tempfile, time
file = open("best.pt", "wb"); file.write(b"half"); file.flush(); os.remove("train.log")
apart = subprocess.Popen(["sleep", "600"], start_new_session=True)
open(sys.argv[1], "w").write(f"{os.getpid()} {apart.pid} {tempfile.mkdtemp()} ")
time.sleep(600)
"""


@pytest.mark.parametrize(
    ("limits", "pause"),
    [
        ({"steps": 2}, 0),
        ({"seconds": 0.1, "follow": 0.5}, 0),
        ({"timeout": 4, "follow": 0}, 600),
    ],
    ids=str,
)
def test_at_a_limit(script, tmp_path, limits, pause):
    path = script(SAVER.format(pause=pause))
    before = finished_experiment(tmp_path)
    report = diagnose(path, progress=None, skip=list(SKIPPABLE), **limits)
    assert report.exit_code == 0 and f"until `--{next(iter(limits))}" in str(report), report
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGKILL"])
def test_at_a_signal(tmp_path, ending):
    experiment, temporary, told = (tmp_path / name for name in ("experiment", "tmp", "told"))
    experiment.mkdir(), temporary.mkdir(), told.touch()
    (experiment / "train.py").write_text(WAITER)
    before = finished_experiment(experiment)

    process = subprocess.Popen(
        [sys.executable, "-m", "inbounds", "diagnose", "--writable", told, "train.py", told],
        cwd=experiment,
        env={**os.environ, "TMPDIR": str(temporary)},
        start_new_session=True,
        preexec_fn=default_signals,
    )
    while process.poll() is None and not told.read_text():
        time.sleep(0.05)
    *pids, its_temporary = told.read_text().split()
    with open(f"/proc/{pids[0]}/environ") as file:
        workspace = dict(v.split("=", 1) for v in file.read().split("\0") if v)[
            "INBOUNDS_WORKSPACE"
        ]
    os.killpg(process.pid, number := getattr(signal, ending))
    assert process.wait(60) in (128 + number, -number)

    deadline = time.monotonic() + 60  # after SIGKILL it is the janitor that cleans up
    while os.path.exists(workspace) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(os.path.exists, (workspace, its_temporary))) and not os.listdir(temporary)
    assert not any(systems.is_running(int(pid)) for pid in pids)
    assert snapshot(experiment) == before


def default_signals():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


def test_a_script_that_resumes_goes_the_same_way_in_every_run(diagnosis, tmp_path):
    source = """
import os, torch
first = torch.load("state.pt") if os.path.exists("state.pt") else 0
for step in range(first, 4):
    torch.save(step + 1, "state.pt")
    torch.ones(3)[torch.tensor([step])]
"""
    finding = diagnosis(source).finding
    assert finding and (finding.kind, finding.value) == ("bad index", "3")
    assert os.listdir(tmp_path) == ["script.py"]
