"""What "auto" comes to: Triton where it works, and what INBOUNDS_BACKEND says."""

import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional

import inbounds
from inbounds._compat import triton_build
from inbounds.runtime import triton_health
from inbounds.runtime.backends import uses_triton
from tests.contract.problems import OPERATORS
from tests.support import Target, assert_close, assert_same_bits, evaluate, plan_caches

BROKEN = RuntimeError("Triton Error [CUDA]: device kernel image is invalid")


@pytest.fixture
def warned():
    """Call it for the warnings about Triton so far. Python's own filter hides no repeats."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: [str(w.message) for w in caught if "inbounds is using" in str(w.message)]


@pytest.fixture
def no_kernels(monkeypatch):
    for cache in plan_caches():
        monkeypatch.setattr(cache, "function", lambda *_: pytest.fail("Triton was used"))


def takes_triton(device, backend="auto"):
    return uses_triton(backend, [torch.ones(1, device=device)])


def sample(x):
    return functional.grid_sample(x, x / 2, align_corners=True)


def test_a_healthy_triton_is_tried_once_and_in_silence(machine, warned):
    assert takes_triton(machine.device) and takes_triton(machine.device)
    assert machine.launch.call_count == 1 and warned() == []


@pytest.mark.parametrize(
    ("fault", "cause", "remedy"),
    [
        ("absent", "Triton is not installed", "Install the version"),
        ("import", "could not be imported (ModuleNotFoundError", "Install the version"),
        ("old GPU", "compute capability 6.1", "newer GPU"),
        ("cache", "cannot write to its cache", "TRITON_CACHE_DIR"),
        ("launch", "kernel image is invalid", "INBOUNDS_BACKEND=triton"),
    ],
)
def test_one_warning_has_the_cause_and_the_remedy(
    machine, warned, monkeypatch, fault, cause, remedy
):
    if fault == "absent":
        monkeypatch.setattr(triton_health, "HAS_TRITON", False)
    elif fault == "import":
        monkeypatch.delitem(sys.modules, "inbounds._compat.triton_build")
        monkeypatch.setitem(sys.modules, "triton", None)
    elif fault == "old GPU":
        machine.cuda.get_device_capability = lambda device: (6, 1)
    elif fault == "cache":
        monkeypatch.setattr(triton_build, "cache_folder", lambda: f"{__file__}/cache")
    else:
        machine.launch.side_effect = BROKEN
    assert not takes_triton(machine.device) and not takes_triton(machine.device)
    (message,) = warned()
    assert cause in message and remedy in message


def test_every_operator_falls_back(machine, warned, no_kernels):
    machine.launch.side_effect = BROKEN
    for problem in OPERATORS:
        inputs = problem.inputs(device=machine.device)
        auto, reference = (problem.on(Target(machine.device, b)) for b in ("auto", "reference"))
        assert_same_bits(evaluate(auto, inputs), evaluate(reference, inputs))
    assert machine.launch.call_count == len(warned()) == 1


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_switch_falls_back(machine, warned, no_kernels, compiled):
    machine.launch.side_effect = BROKEN
    inputs = [torch.randn(1, 2, 2, 2, device=machine.device)]
    expected = evaluate(sample, inputs)
    with inbounds.patch() as patch:
        function = torch.compile(sample, backend="eager", fullgraph=True) if compiled else sample
        assert_close(evaluate(function, inputs), expected)
    assert patch.calls["grid_sample"] > 0 and machine.launch.call_count == len(warned()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("case", ["healthy", "broken", "reference"])
def test_the_compiler_traces_the_choice_whole_and_once(machine, warned, monkeypatch, case):
    def backend(graph, example_inputs):
        graphs.append(graph.code)
        return graph

    machine.launch.side_effect = BROKEN if case == "broken" else None
    if case == "reference":
        monkeypatch.setenv("INBOUNDS_BACKEND", case)
    graphs, x = [], torch.zeros(1, 2, 2, 2, device=machine.device)
    torch.compiler.reset()
    compiled = torch.compile(inbounds.grid_sample, backend=backend, fullgraph=True)
    assert compiled(x + 1, x).all() and compiled(x + 1, x).all()
    (code,) = graphs
    assert ("inbounds.grid_sample" in code) == (case == "healthy")
    assert len(warned()) == (case == "broken")


def test_each_gpu_is_judged_alone_and_a_shared_cause_warns_once(machine, warned):
    machine.cuda.device_count = lambda: 3
    machine.cuda.get_device_capability = lambda device: (6, 1) if device == 0 else (7, 0)
    assert [triton_health.works_on(gpu) for gpu in (0, 1)] == [False, True]
    triton_health.tried.clear()
    machine.launch.side_effect = BROKEN
    assert not triton_health.works_on(1) and not triton_health.works_on(2)
    assert len(warned()) == 2


def test_threads_share_one_try_and_one_warning(machine, warned):
    def fail_slowly():
        time.sleep(0.05)
        raise BROKEN

    machine.launch.side_effect = fail_slowly
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(triton_health.works_on, [0] * 4))
    assert machine.launch.call_count == len(warned()) == 1


def test_a_full_gpu_is_no_verdict_on_triton(machine, warned):
    machine.launch.side_effect = [RuntimeError("Triton Error [CUDA]: out of memory"), None]
    with pytest.raises(RuntimeError, match="out of memory"):
        takes_triton(machine.device)
    assert takes_triton(machine.device) and warned() == []


def test_a_fake_tensor_on_a_gpu_that_is_not_here_keeps_the_operator(machine):
    assert triton_health.works_on(5) and not machine.launch.called


def test_the_variable_chooses_with_no_try_and_an_argument_overrules_it(machine, monkeypatch):
    monkeypatch.setenv("INBOUNDS_BACKEND", "reference")
    assert not takes_triton(machine.device) and takes_triton(machine.device, "triton")
    monkeypatch.setenv("INBOUNDS_BACKEND", "triton")
    assert takes_triton(machine.device) and not takes_triton(machine.device, "reference")
    assert not takes_triton("meta")  # which is not CUDA
    with (
        torch.autograd.forward_ad.dual_level(),
        pytest.raises(inbounds.ArgumentError, match="INBOUNDS_BACKEND is 'triton', which supports"),
    ):
        takes_triton(machine.device)
    assert not machine.launch.called
    for same_as_unset in ("", "auto"):
        monkeypatch.setenv("INBOUNDS_BACKEND", same_as_unset)
        assert takes_triton(machine.device) and machine.launch.called


def test_a_bad_value_is_named_on_any_device(monkeypatch):
    monkeypatch.setenv("INBOUNDS_BACKEND", "Triton")
    with pytest.raises(inbounds.ArgumentError, match=r"INBOUNDS_BACKEND is 'Triton'.*'reference'"):
        takes_triton("cpu")


def test_the_compilers_cache_tag_follows_the_variable_and_the_verdict(machine, monkeypatch):
    """Both can change after the switch is on, which `inbounds run` does as torch is imported."""
    config = torch.compiler.config
    before = config.cache_key_tag
    with inbounds.patch():
        tags = [config.cache_key_tag]
        assert triton_health.works_on(0) and config.cache_key_tag == tags[0]
        triton_health.tried[0] = triton_health.Obstacle("a cause", "A remedy")
        tags.append(config.cache_key_tag)
        for value in ("reference", "triton", "bad"):
            monkeypatch.setenv("INBOUNDS_BACKEND", value)
            tags.append(config.cache_key_tag)
        config.cache_key_tag = tags[0]  # as a library does that saves the tag and puts it back
    assert len(set(tags)) == 5 and config.cache_key_tag == before
