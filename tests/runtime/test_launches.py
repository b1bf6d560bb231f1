"""The compiled kernels, the cached launch and the replay, as a CUDA driver sees them."""

import re
import subprocess
from pathlib import Path

import pytest
import torch

from inbounds.diagnose import isolate
from tests.support import SOURCES

HERE = Path(__file__).parent


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="the real driver is here")
@pytest.mark.parametrize(("capability", "dtype"), [(90, "float32"), (80, "bfloat16")])
def test_every_kernel_compiles_and_replays_and_new_sizes_compile_nothing(
    capability, dtype, tmp_path
):
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", HERE / "stub_driver.c"]
    subprocess.run([*build, "-o", tmp_path / "libcuda.so.1"], check=True)
    env = {"TRITON_INTERPRET": None, "TRITON_LIBCUDA_PATH": tmp_path, "LD_LIBRARY_PATH": tmp_path}
    outcome = isolate(HERE / "on_stub_gpu.py", capability, dtype, env=env, timeout=1200)
    assert outcome.kind == "clean", outcome.log

    declared = {n for path in SOURCES for n in re.findall(r"@kernel\ndef (\w+)", path.read_text())}
    assert set(re.search("^compiled: (.*)", outcome.log, re.MULTILINE)[1].split()) == declared
    assert "recompiled: 0" in outcome.log
