"""Each routed operator against the original, on the same device with the flag off."""

import re

import pytest
import torch

import inbounds
from inbounds._compat.backend_flags import deterministic_algorithms
from inbounds.patching.repeatable import REPEATABLE
from inbounds.patching.rows import AtenRoute
from tests.aten.calls import CALLS, input_for
from tests.support import assert_close, assert_same_bits, evaluate, seeded

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")


def each(condition=lambda call: True):
    chosen = {name: call for name, call in CALLS.items() if condition(call)}
    return pytest.mark.parametrize("call", chosen.values(), ids=chosen)


def full_name(call):
    return call.target if "::" in call.target else f"aten::{call.target}"


def assert_same_layout(results, expected):
    for got, want in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert all(
            length == 1 or ours == theirs
            for length, ours, theirs in zip(got.shape, got.stride(), want.stride(), strict=True)
        ), (got.stride(), want.stride())


def test_every_operator_has_a_call():
    elsewhere = {"aten::_ctc_loss", "aten::cudnn_grid_sampler_backward"}
    elsewhere |= {f"torchvision::{p}roi_{kind}" for p in ("", "ps_") for kind in ("align", "pool")}
    operators = {row.target for row in REPEATABLE if isinstance(row, AtenRoute)}
    assert operators - elsewhere == set(map(full_name, CALLS.values()))


@each()
def test_values_and_gradients(call, device, repeatable, reached):
    x = input_for(call, device)
    exact, stock = evaluate(call.function, [x.double()]), evaluate(call.function, [x])
    with repeatable():
        results = evaluate(call.function, [x])
    assert full_name(call) in reached
    assert_close(results, exact, roundings=2)
    if device == "cuda":
        assert_same_layout(results, stock)


@each(lambda call: len(call.shape) >= 4)
def test_channels_last_in_float64(call, device, repeatable):
    def channels_last(tensor):
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() >= 4 else tensor

    x = channels_last(input_for(call, device, torch.float64))
    grad = channels_last(seeded(*call.function(x).shape))
    stock = evaluate(call.function, [x], grad)
    with repeatable():
        results = evaluate(call.function, [x], grad)
    assert_close(results, stock)
    if device == "cuda":
        assert_same_layout(results, stock)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
class TestOnAGPU:
    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
    @each(lambda call: call.halves)
    def test_half_precision(self, call, dtype, device, repeatable):
        x = input_for(call, device, dtype)
        exact = evaluate(call.function, [x.double()])
        with repeatable():
            results = evaluate(call.function, [x])
        assert [result.dtype for result in results] == [dtype] * 2
        assert_close(results, exact, roundings=4)

    @each(lambda call: call.halves)
    def test_autocast(self, call, device, repeatable):
        x = input_for(call, device, torch.float16)
        with torch.autocast(device):
            stock = evaluate(call.function, [x])
            with repeatable():
                assert_same_layout(evaluate(call.function, [x]), stock)

    @each(lambda call: call.twice)
    def test_second_derivatives(self, call, device, repeatable):
        def gradient(x):
            return torch.autograd.grad(call.function(x).square().sum(), x, create_graph=True)[0]

        x = input_for(call, device, torch.float64)
        stock = evaluate(gradient, [x])
        with repeatable():
            assert_close(evaluate(gradient, [x]), stock, roundings=10)

    @each(lambda call: call.capturable)
    def test_in_a_cuda_graph(self, call, device, repeatable):
        x, graph = input_for(call, device), torch.cuda.CUDAGraph()
        grad = torch.randn_like(call.function(x))
        with repeatable():
            evaluate(call.function, [x], grad)
            with torch.cuda.graph(graph):
                results = evaluate(call.function, [x], grad)
            x.neg_(), grad.normal_()
            graph.replay()
            assert_same_bits(results, evaluate(call.function, [x], grad))

    # With stock PyTorch too, the compiler's gradient of "mean 3d" is wrong, because of ceil_mode,
    # and that of cumprod is a loop with a step for each element.
    @each(lambda call: call != CALLS["mean 3d"] and not re.search("out|cumprod", call.target))
    def test_compiled(self, call, device):
        x = input_for(call, device)
        exact = evaluate(call.function, [x.double()])
        with inbounds.deterministic():
            assert_close(evaluate(torch.compile(call.function), [x]), exact, roundings=2)

    @each()
    def test_without_triton(self, call, device, monkeypatch):
        monkeypatch.setenv("INBOUNDS_BACKEND", "reference")
        x = input_for(call, device)
        exact = evaluate(call.function, [x.double()])
        with inbounds.deterministic():
            assert_close(evaluate(call.function, [x]), exact, roundings=2)


@pytest.mark.parametrize("name", ["bilinear", "cross-entropy", "scatter_add", "roi_pool"])
def test_nothing_is_routed_without_the_flag(name, device, repeatable, reached):
    with repeatable():
        torch.set_deterministic_debug_mode("default")
        evaluate(CALLS[name].function, [input_for(CALLS[name], device)])
    assert not reached


@pytest.mark.parametrize("name", ["unpool 2d", "unpool 3d"])
def test_what_raises_on_the_cpu_too_is_routed_there(name):
    call = CALLS[name]
    stock = evaluate(call.function, [input_for(call, "cpu")])
    with inbounds.patch() as patch, deterministic_algorithms():
        assert_same_bits(evaluate(call.function, [input_for(call, "cpu")]), stock)
        assert torch.zeros(3).put_(torch.tensor([1, 1]), torch.tensor([4.0, 5])).tolist() == [
            0,
            5,
            0,
        ]
    assert patch.calls["pool"] == patch.calls["index"] == 1
