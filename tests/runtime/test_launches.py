"""The compiled kernels, the cached launch and the replay, as a CUDA driver sees them."""

import re
import subprocess
from pathlib import Path

import pytest
import torch

from inbounds.diagnose import isolate
from tests.support import SOURCES

HERE = Path(__file__).parent

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(torch.cuda.is_available(), reason="the real driver is here"),
]


def on_stub_gpu(folder, *arguments):
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", HERE / "stub_driver.c"]
    subprocess.run([*build, "-o", folder / "libcuda.so.1"], check=True)
    env = {"TRITON_INTERPRET": None, "TRITON_LIBCUDA_PATH": folder, "LD_LIBRARY_PATH": folder}
    outcome = isolate(HERE / "on_stub_gpu.py", *arguments, env=env, timeout=1200)
    assert outcome.kind == "clean", outcome.log
    return outcome.log


def test_every_kernel_compiles_and_replays_and_new_sizes_compile_nothing(tmp_path):
    log = on_stub_gpu(tmp_path, 90, "float32")
    declared = {n for path in SOURCES for n in re.findall(r"@kernel\ndef (\w+)", path.read_text())}
    assert set(re.search("^compiled: (.*)", log, re.MULTILINE)[1].split()) == declared
    assert "recompiled: 0" in log


def test_each_operator_and_method_compiles_and_replays_in_bfloat16_on_an_older_gpu(tmp_path):
    assert "compiled: " in on_stub_gpu(tmp_path, 80, "bfloat16", "brief")
