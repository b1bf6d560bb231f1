"""Whole programs, written after public reports, under `inbounds run --deterministic`."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.patching.test_run import RUN

CASES = Path(__file__).with_name("cases")
pytestmark = pytest.mark.slow


def output_of(name, **variables):
    command = [*RUN, "--deterministic", CASES / f"{name}.py"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["alexnet_finetune", "compiled_oscillator", "half_rotation"])
def test_two_runs_end_with_the_same_hash(name):
    first, second = output_of(name), output_of(name)
    assert "HASH=" in first and first == second


def test_a_large_half_precision_image_is_rotated_on_the_cpu():
    assert "not finite: 0 " in output_of("half_rotation", CUDA_VISIBLE_DEVICES="")
