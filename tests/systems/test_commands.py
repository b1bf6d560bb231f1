"""The commands on this system as it is, and on Linux with another system's calls alone.

The second kind shows that nothing of POSIX or Linux is needed. It says nothing of how paths,
processes or PyTorch behave on the real system.
"""

import importlib.util
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.systems import pretend

pytestmark = pytest.mark.slow
simulated = pytest.mark.skipif(sys.platform != "linux", reason="it is simulated on Linux")
needs_our_dcnv4 = pytest.mark.skipif(
    importlib.util.find_spec("DCNv4") is not None,
    reason="the real DCNv4 is installed, and does not import with the GPU hidden",
)

TRAIN = """
import sys
import torch
import inbounds
from DCNv4 import DCNv4

torch.manual_seed(0)
layer = DCNv4(16, group=1)
optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
for _ in range(3):
    layer(torch.randn(1, 16, 16), (4, 4)).sum().backward()
    optimizer.step()
print(type(layer).__module__, torch.are_deterministic_algorithms_enabled(), sys.argv[1:])
sys.exit(len(sys.argv[1:]))
"""


@pytest.fixture(
    params=["here", *(pytest.param(name, marks=simulated) for name in ("win32", "darwin"))]
)
def command(request, tmp_path):
    """Runs `inbounds` with these words, on a script of this source."""
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    if request.param != "here":
        # A `.pth` file is read in every process, before the package's own `sitecustomize`.
        base = {"userbase": str(tmp_path / "user")}
        folder = tmp_path / sysconfig.get_path("purelib", "posix_user", base)
        folder.mkdir(parents=True)
        source = f"{Path(pretend.__file__).read_text()}\nto_be({request.param!r})"
        line = f"import sys; exec({source!r}, {{'__name__': 'pretend'}})"
        (folder / "pretend.pth").write_text(line)
        pretend.windows_programs(tmp_path)
        env |= {"PYTHONUSERBASE": base["userbase"], "PATH": f"{tmp_path}:{env['PATH']}"}
        env["PYTHONPATH"] += f":{sysconfig.get_path('purelib')}"

    def run(source, *words):
        (tmp_path / "my script.py").write_text(source)
        # A virtual environment's interpreter reads no user's `.pth` file.
        python = sys.executable if request.param == "here" else sys._base_executable
        argv = [python, "-m", "inbounds", *words]
        done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    run.has_overlay = request.param == "here" and sys.platform == "linux"
    return run


@needs_our_dcnv4
def test_run_switches_the_operators_and_passes_the_status_on(command):
    status, log = command(TRAIN, "run", "--deterministic", "my script.py", "a b", "c")
    assert status == 2 and "inbounds.ops.dcnv4.module True ['a b', 'c']" in log, log


@needs_our_dcnv4
def test_repeat_compares_two_runs(command):
    status, log = command(TRAIN, "repeat", "my script.py")
    assert status == 0 and "identical for 3 steps" in log, log
    assert ("That needs Linux" in log) != command.has_overlay, log


def test_diagnose_names_a_tensor_and_says_what_it_could_not_check(command):
    source = "import torch\nlabels = torch.tensor([1, 7])\ntorch.nn.Embedding(4, 3)(labels)"
    status, log = command(source, "diagnose", "my script.py")
    assert status == 1 and "BAD INDEX: `labels`" in log and "Unchecked wrong device" in log, log


@needs_our_dcnv4
def test_an_endless_run_is_stopped(command):
    source = TRAIN.replace("range(3)", "range(10**9)")
    status, log = command(source, "repeat", "--steps", "2", "my script.py")
    assert status == 0 and "identical for 2 steps" in log, log
