"""The patch where users put it: autocast, the compiler, checkpointing and exporters."""

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import inbounds
from inbounds.ops.operator import Operator
from tests.patching.network import Network, Warp, gradients
from tests.support import assert_close, assert_same_bits


@pytest.fixture
def x(device):
    return torch.randn(2, 3, 6, 6, device=device)


@pytest.fixture(autouse=True)
def repeatable_convolutions():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def test_a_gradient_scaler_sees_an_overflow_and_then_trains(device, x, routed):
    model = Network().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**40, backoff_factor=2.0**-32)
    changed = []
    with inbounds.patch():
        for _ in range(2):
            before = model.warp.features.weight.clone()
            optimizer.zero_grad()
            with torch.autocast(device, torch.float16):
                loss = model(x).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            changed.append(not before.equal(model.warp.features.weight))
    assert changed == [False, True] and len(routed) == 4


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_bit(device, x, routed, reentrant):
    model, results = Network().to(device), []
    with inbounds.patch():
        for forward in (model, lambda x: checkpoint(model, x, use_reentrant=reentrant)):
            model.zero_grad()
            forward(x.requires_grad_()).square().sum().backward()
            results.append([parameter.grad for parameter in model.parameters()])
    assert_same_bits(*results)
    assert len(routed) == 6


def test_a_compiled_model_follows_the_switch(device, x, tmp_path, monkeypatch):
    """Inductor and its disk cache, which would keep serving whichever graph came first."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    if device == "cpu":  # the interpreter's kernels stand in for CUDA's
        if torch.cuda.is_available():
            pytest.skip("the GPU runs these kernels")
        monkeypatch.setattr(Operator, "uses_triton", lambda *_: True)
    model = Network().to(device)
    compiled, expected = torch.compile(model, fullgraph=True), gradients(model, x)

    def ours_that_run():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace:
            assert_close(gradients(model, x, compiled), expected, roundings=20)
        names = {event.name for event in trace.events() if event.name.startswith("inbounds::")}
        return {name for name in names if name.endswith("_backward")}

    routes = {"inbounds::grid_sample_backward", "inbounds::deform_conv2d_backward"}
    assert not ours_that_run()
    with inbounds.patch():
        assert ours_that_run() == routes
    assert not ours_that_run()


def test_the_compiler_traces_both_routes_whole(device, x):
    model = Network().to(device)
    with inbounds.patch():
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        assert_same_bits(gradients(model, x, compiled)[:1], gradients(model, x)[:1])


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_upstreams_operators(device, x, strict):
    model = Network().to(device)
    with inbounds.patch():
        program = torch.export.export(model, (x,), strict=strict)
    assert "grid_sampler" in str(program) and "torchvision.deform_conv2d" in str(program)
    assert_close([program.module()(x)], [model(x)])


def test_torchscript_and_fx_keep_working(device, x):
    model = Network().to(device)
    expected = model(x)
    with inbounds.patch():
        assert_close([torch.jit.script(model)(x), torch.jit.trace(model, x)(x)], [expected] * 2)
        assert_close([torch.fx.symbolic_trace(model.warp)(x)], [model.warp(x)])


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("direct", [False, True])
def test_onnx_gets_one_grid_sample_node(device, x, tmp_path, monkeypatch, direct, dynamo):
    import onnx
    import onnxruntime

    if direct:
        monkeypatch.setattr("tests.patching.network.grid_sample", inbounds.grid_sample)
    model, path = Warp().to(device).eval(), tmp_path / "warp.onnx"
    with inbounds.patch():
        torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=dynamo, verbose=False)
    assert [node.op_type for node in onnx.load(path).graph.node].count("GridSample") == 1
    (out,) = onnxruntime.InferenceSession(path).run(None, {"x": x.cpu().numpy()})
    np.testing.assert_allclose(out, model(x).detach().cpu(), atol=1e-5)
