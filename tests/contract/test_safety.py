"""The operator contract on a GPU: the same bits every time, and no access out of bounds."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from inbounds.diagnose import isolate
from tests.scripts.awkward import crowded_cases
from tests.support import GPU, METHODS, SCRIPTS, assert_same_bits, evaluate, scatter_method

pytestmark = pytest.mark.gpu


def assert_repeats(function, inputs):
    first = evaluate(function, inputs)
    for _ in range(100):
        assert_same_bits(evaluate(function, inputs), first)


@pytest.mark.parametrize("method", METHODS)
def test_100_runs_give_the_same_bits(problem, method):
    with scatter_method(method):
        assert_repeats(problem.on(GPU, 16), problem.inputs(16, device="cuda"))


@pytest.mark.parametrize("index", range(6))
def test_100_runs_on_crowded_pixels_give_the_same_bits(index):
    assert_repeats(*list(crowded_cases())[index])


def test_fresh_processes_agree_bit_for_bit_and_run_clean_under_guard_pages():
    def run(guard):
        return isolate(SCRIPTS / "awkward.py", guard=guard, env={"CUDA_LAUNCH_BLOCKING": "1"})

    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(run, [None, "after", "before"]))
    for outcome in outcomes:
        assert outcome.kind == "clean", outcome.log
    assert len({re.search("digest of .*", outcome.log).group() for outcome in outcomes}) == 1


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
def test_compute_sanitizer_finds_nothing():
    tool = ["compute-sanitizer", "--error-exitcode=9", "--launch-timeout=120"]
    done = subprocess.run(
        [*tool, sys.executable, SCRIPTS / "awkward.py"],
        env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    assert "digest of" in done.stdout and "ERROR SUMMARY: 0 errors" in done.stdout
