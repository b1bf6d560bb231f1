"""`pytest --inbounds`, on the simulated GPU and on a real one."""

import os
import re
import subprocess
import sys

import pytest

from tests.diagnose.examples import PRELUDE

pytestmark = pytest.mark.slow

SUITE = """
import pytest
def test_before(): read(8)
def test_overrun(): read(4)
def test_plain_failure(): assert 1 == 2
@pytest.mark.skip
def test_skipped(): pass
def test_last(): read(8)
"""
SIMULATED = PRELUDE + "def read(size): device.shift(torch.ones(size), sizes(8, 8, 0, 0))"
REAL = """
import torch, triton, triton.language as tl
@triton.jit
def copy(source, target):
    tl.store(target + tl.arange(0, 8), tl.load(source + tl.arange(0, 8)))
def read(size): copy[(1,)](torch.ones(size, device="cuda"), torch.ones(8, device="cuda"))
"""
OUTCOMES = {
    "test_before": "PASSED",
    "test_overrun": "FAILED",
    "test_plain_failure": "FAILED",
    "test_skipped": "SKIPPED",
    "test_last": "PASSED",
}


def run_pytest(folder, source, *options, env=()):
    (folder / "test_it.py").write_text(source)
    variables = {**os.environ, **dict(env), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "pytest_inbounds", "-v", *options]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    outcomes = dict(re.findall(r"^test_it.py::(\w+) ([A-Z]+)", done.stdout, re.MULTILINE))
    return done.returncode, outcomes, done.stdout + done.stderr


def test_the_test_that_overruns_is_blamed_and_the_rest_still_run(tmp_path, simulated_gpu):
    env = {**simulated_gpu, "CUDA_VISIBLE_DEVICES": ""}
    dying = "def test_dying(): import os; os.abort()\n"
    status, outcomes, log = run_pytest(tmp_path, SIMULATED + SUITE + dying, "--inbounds", env=env)
    assert (status, outcomes) == (1, {**OUTCOMES, "test_dying": "FAILED"}), log
    assert "inbounds diagnose -m pytest test_it.py::test_overrun" in log and "SIGABRT" in log
    assert "assert 1 == 2" in log


@pytest.mark.gpu
def test_on_a_gpu_an_overrun_fails_only_with_the_flag(tmp_path):
    status, outcomes, log = run_pytest(tmp_path, REAL + SUITE, "--inbounds")
    assert (status, outcomes) == (1, OUTCOMES) and "illegal memory access" in log, log
    assert run_pytest(tmp_path, REAL + SUITE)[1] == {**OUTCOMES, "test_overrun": "PASSED"}


def test_without_the_flag_nothing_is_imported(tmp_path):
    source = "import sys\ndef test_it(): assert not {'inbounds', 'torch'} & set(sys.modules)"
    status, outcomes, log = run_pytest(tmp_path, source)
    assert (status, outcomes) == (0, {"test_it": "PASSED"}), log


def test_without_a_gpu_the_flag_is_refused(tmp_path):
    env = {"CUDA_VISIBLE_DEVICES": ""}
    status, outcomes, log = run_pytest(tmp_path, "def test_it(): pass", "--inbounds", env=env)
    assert (status, outcomes) == (4, {}) and "a CUDA GPU" in log, log
