"""The operator contract: once an out-of-memory error is dropped, the call holds no memory.

A script that catches the error and tries a smaller batch cannot wait for the garbage collector.
"""

import contextlib
import gc
import itertools
import time
import weakref

import pytest
import torch
from triton.runtime import interpreter

import inbounds
from inbounds._compat import dispatch
from tests.support import CPU, INTERPRETER, METHODS, forget_plans, scatter_method

simulated = pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU really runs out")
EARLIER_CALLS = {"first": 0, "played": 1}


@pytest.fixture(autouse=True)
def seeded_and_poisoned():
    """Overrides the fixture that poisons allocations, and turns the garbage collector off."""
    forget_plans()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def no_kernels(monkeypatch):
    """No allocation depends on a tensor's values, so the interpreter's time can be saved."""
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", lambda *args, **kwargs: None)


@pytest.fixture
def quick_path(monkeypatch):
    """Hides `Allocator` from the operators, which would otherwise go through the dispatcher."""
    monkeypatch.setattr(dispatch, "_count_modes", lambda: 0)


class Allocator(dispatch.DispatchMode):
    """Allows so many operators to make new tensors, and knows which of those are still alive."""

    def __init__(self, allowed):
        super().__init__()
        self.left, self.storages = allowed, []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.is_view or func._schema.is_mutable:
            return func(*args, **(kwargs or {}))
        if self.left == 0:
            raise torch.OutOfMemoryError("simulated")
        self.left -= 1
        result = func(*args, **(kwargs or {}))
        for made in result if isinstance(result, tuple | list) else [result]:
            if isinstance(made, torch.Tensor):
                self.storages.append((func.name(), weakref.ref(made.untyped_storage())))
        return result

    def held(self):
        return [name for name, storage in self.storages if storage() is not None]


def train(function, inputs, twice=False):
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    loss = function(*leaves).sum()
    if twice:
        loss = torch.autograd.grad(loss, leaves[1], create_graph=True)[0].sum()
    loss.backward()


def runs_out(step):
    try:
        step()
    except torch.OutOfMemoryError:
        return True
    return False


def held_after_failures(step, earlier_calls=0, every=1):
    """What is alive after `step` fails at each allocation in turn, and after it then succeeds."""
    held = []
    for allowed in itertools.count(0, every):
        forget_plans()
        for _ in range(earlier_calls):
            step()
        older = torch.ones((), requires_grad=True).clone()
        with Allocator(allowed) as allocator:
            failed = runs_out(step)
        # On the CPU, PyTorch leaves a failed pass's other branches queued until an older node runs.
        older.backward()
        held += [(allowed, name) for name in allocator.held()]
        if not failed:
            assert allowed > 0
            return held


def test_a_reference_cycle_would_be_noticed():
    def keeps_its_error():
        tensor = torch.ones(1)
        try:
            tensor.clone()
        except torch.OutOfMemoryError as error:
            kept = error
            raise kept from None

    assert held_after_failures(keeps_its_error) == [(1, "aten::ones")]


@simulated
@pytest.mark.usefixtures("no_kernels", "quick_path")
@pytest.mark.parametrize("call", EARLIER_CALLS)
def test_the_quick_path_holds_nothing(operator, call):
    function, inputs = operator.on(INTERPRETER), operator.inputs()
    assert held_after_failures(lambda: train(function, inputs), EARLIER_CALLS[call]) == []


@simulated
@pytest.mark.usefixtures("no_kernels", "quick_path")
@pytest.mark.parametrize("method", METHODS)
def test_no_scatter_method_holds_anything_nor_does_a_default_device(operator, method):
    function, inputs = operator.on(INTERPRETER), operator.inputs()
    with scatter_method(method), torch.device("cpu"):
        assert held_after_failures(lambda: train(function, inputs), every=3) == []


@simulated
@pytest.mark.slow
@pytest.mark.usefixtures("no_kernels")
@pytest.mark.parametrize("target", [CPU, INTERPRETER], ids=str)
def test_the_dispatcher_the_reference_and_second_derivatives_hold_nothing(operator, target):
    function, inputs = operator.on(target), operator.inputs()
    assert held_after_failures(lambda: train(function, inputs, twice=True), every=53) == []
    if target == INTERPRETER:
        assert held_after_failures(lambda: train(function, inputs), every=3) == []


@contextlib.contextmanager
def room_for(more_bytes):
    torch.cuda.empty_cache()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + more_bytes) / total)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def allocated_above(before):
    """Autograd's thread for the GPU may let go a moment after the error has reached this one."""
    for _ in range(100):
        if torch.cuda.memory_allocated() <= before:
            break
        time.sleep(0.01)
    return max(torch.cuda.memory_allocated() - before, 0)


@pytest.mark.gpu
def test_a_gpu_that_really_runs_out_gets_all_its_memory_back():
    shapes = (4, 64, 128, 128), (4, 18, 128, 128), (64, 64, 3, 3)
    inputs = [torch.randn(shape, device="cuda") for shape in shapes]

    def step():
        train(lambda *tensors: inbounds.deform_conv2d(*tensors, padding=1), inputs)

    gc.collect()
    for _ in range(3):  # cuBLAS keeps a workspace for each thread from its first use on
        step()
    torch.cuda.reset_peak_memory_stats()
    step()
    peak = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()

    failures, held = 0, {}
    for call, eighths in itertools.product(EARLIER_CALLS, range(1, 9)):
        forget_plans()
        for _ in range(EARLIER_CALLS[call]):
            step()
        before = torch.cuda.memory_allocated()
        with room_for(peak * eighths // 8):
            failures += runs_out(step)
        if extra := allocated_above(before):
            held[call, eighths] = extra
    assert failures >= 3 and held == {}
