"""The operator contract: a default device changes neither a result nor the way that a call takes.

The default here is "meta", where a tensor that is misplaced has no values and cannot go unnoticed.
"""

import contextlib

import pytest
import torch
from torch.overrides import BaseTorchFunctionMode
from triton.runtime import interpreter

import inbounds
from inbounds._compat.dispatch import has_only_a_default_device
from tests.contract.problems import REGISTERED
from tests.support import (
    CPU,
    INTERPRETER,
    TRITON_TARGETS,
    assert_same_bits,
    evaluate,
    forget_plans,
    seeded,
)


@contextlib.contextmanager
def set_default_device(device):
    torch.set_default_device(device)
    try:
        yield
    finally:
        torch.set_default_device(None)


@pytest.fixture
def dispatched(monkeypatch):
    """The registered ops that are called, which the quick path would have skipped."""
    calls = []

    def watch(owner, name):
        op = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(op.name()) or op(*args))

    for registered in REGISTERED.values():
        watch(registered, "forward_op")
        if registered.derivatives is not None:
            watch(registered.derivatives, "backward_op")
    return calls


def only_check_devices(executor, *args, **kwargs):
    """In place of the interpreter's launch, which is slow and would not mind another device."""
    assert all(value.is_cpu for value in (*args, *kwargs.values()) if torch.is_tensor(value))


@pytest.mark.parametrize("target", [CPU, *TRITON_TARGETS], ids=str)
def test_every_call_is_quick_and_puts_its_tensors_beside_its_inputs(
    operator, target, dispatched, monkeypatch
):
    if target == INTERPRETER:
        monkeypatch.setattr(interpreter.GridExecutor, "__call__", only_check_devices)
    function, inputs = operator.on(target, 1), operator.inputs(1, device=target.device)
    grad = seeded(*function(*inputs).shape).to(inputs[0])
    expected = evaluate(function, inputs, grad)
    forget_plans()
    for default in (set_default_device, torch.device, set_default_device):  # the last plays a plan
        with default("meta"):
            results = evaluate(function, inputs, grad)
            assert torch.empty(0).is_meta
        assert {result.device for result in results} == {inputs[0].device}
        if target != INTERPRETER:
            assert_same_bits(results, expected)
    assert dispatched == []


def test_another_mode_still_sees_the_operator_and_an_error_leaves_the_default_on(dispatched):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.ones(1, 1, 1, 2, device=device)
    with torch.device("meta"):
        with BaseTorchFunctionMode():
            assert not has_only_a_default_device()
            inbounds.grid_sample(x, x, align_corners=True, backend="triton")
        with pytest.raises(inbounds.ArgumentError):
            inbounds.grid_sample(x, x[0], align_corners=True, backend="triton")
        assert has_only_a_default_device()
    assert dispatched == ["inbounds::grid_sample"]


def test_a_sparse_grid_that_names_its_device_is_built_filled_and_loaded_there():
    points = torch.rand(5, 3) - 0.5
    with torch.device("meta"):
        grid, copy = (inbounds.BoundedSparseDenseGrid(3, 64, 2, 2, 4, device="cpu") for _ in "12")
        grid.dense_init_()
        copy.load_state_dict(grid.state_dict())
        features, mask = copy(points)
    assert mask.all() and all(t.is_cpu for t in (features, *copy.parameters(), *copy.buffers()))
