"""The probe on Triton itself: over the stub driver, and on a GPU."""

import importlib
import re
import subprocess
from pathlib import Path

import pytest
import torch

import inbounds
from inbounds._compat import triton_build
from inbounds.diagnose import isolate
from inbounds.frontends.cli import main
from inbounds.runtime import empty_kernel, triton_health
from tests.contract.problems import OPERATORS
from tests.support import Target, assert_close, assert_same_bits, evaluate, forget_plans, seeded

HERE = Path(__file__).parent


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="the real driver is here")
def test_each_need_of_tritons_is_named_when_it_is_missing(tmp_path):
    source = HERE.parent / "runtime" / "stub_driver.c"
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source]
    subprocess.run([*build, "-o", tmp_path / "libcuda.so.1"], check=True)
    env = dict.fromkeys(["TRITON_INTERPRET", "TRITON_CACHE_DIR", "CC", "CPATH", "C_INCLUDE_PATH"])
    env |= {"TRITON_LIBCUDA_PATH": tmp_path, "LD_LIBRARY_PATH": tmp_path}
    log = isolate(HERE / "probe_on_stub_gpu.py", tmp_path, env=env).log

    for line in (
        "no compiler: Triton found no C compiler. Install gcc",
        "wrong CC: CC is 'no-such-compiler'",
        "failing compiler: the C compiler, .*false, could not build",
        "no headers: Triton needs Python's header files.*-dev",
        "unwritable home: Triton cannot write to its cache.*TRITON_CACHE_DIR",
        "healthy: None; 1 launches",
        "capturing: None; 0 launches",
        "cached: CC is" if triton_build.BUILDS_EACH_LAUNCHER else "cached: None; 1 launches",
    ):
        assert re.search(f"^{line}", log, re.MULTILINE), log


@pytest.mark.gpu
def test_a_gpu_passes_during_capture_and_under_the_compiler_and_for_the_doctor(capsys):
    x, grid = (torch.rand(1, 2, 2, 2, device="cuda") for _ in range(2))
    expected = inbounds.grid_sample(x, grid, align_corners=True, backend="triton")
    forget_plans()  # a plan that is replayed has no need to ask whether Triton works

    importlib.reload(empty_kernel)  # so that it is loaded during the capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = inbounds.grid_sample(x, grid, align_corners=True)
    graph.replay()
    assert triton_health.tried == {0: None}

    triton_health.tried.clear()
    torch.compiler.reset()
    compiled = torch.compile(inbounds.grid_sample, backend="eager", fullgraph=True)
    assert_same_bits([captured, compiled(x, grid, align_corners=True)], [expected] * 2)
    assert triton_health.tried == {0: None}

    triton_health.tried.clear()
    assert main(["doctor"]) == 0 and "GPU 0: Triton, because" in capsys.readouterr().out


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:inbounds is using plain PyTorch")
@pytest.mark.parametrize("problem", OPERATORS, ids=str)
def test_the_fall_back_can_be_captured(problem, monkeypatch):
    monkeypatch.setattr(triton_build, "cache_folder", lambda: f"{__file__}/cache")
    auto, reference = (problem.on(Target("cuda", backend)) for backend in ("auto", "reference"))
    inputs = problem.inputs(device="cuda")
    grad = seeded(*reference(*inputs).shape).to(inputs[0])
    expected = evaluate(reference, inputs, grad)

    static, graph = [torch.zeros_like(tensor) for tensor in inputs], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = evaluate(auto, static, grad)
    for buffer, tensor in zip(static, inputs, strict=True):
        buffer.copy_(tensor)
    graph.replay()
    assert "cannot write" in triton_health.tried[0].cause
    assert_close(results, expected)
