"""Exporters and TorchScript keep upstream's operators, and only in their own thread."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import inbounds
from inbounds._compat import compiler
from inbounds.runtime.exporting import for_onnx, is_exported
from tests.patching.helpers import in_a_thread, sample
from tests.patching.network import Network, Warp
from tests.support import assert_close, recent_torch


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_upstreams_operators(device, x, strict):
    model = Network().to(device)
    with inbounds.patch() as patch:
        program = torch.export.export(model, (x,), strict=strict)
    assert "grid_sampler" in str(program) and "torchvision.deform_conv2d" in str(program)
    assert_close([program.module()(x)], [model(x)])
    assert patch.calls.total() == 0


def test_torchscript_and_fx_keep_working(device, x):
    model = Network().to(device)
    expected = model(x)
    with inbounds.patch():
        assert_close([torch.jit.script(model)(x), torch.jit.trace(model, x)(x)], [expected] * 2)
        assert_close([torch.fx.symbolic_trace(model.warp)(x)], [model.warp(x)])


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("direct", [False, True])
@recent_torch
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


@pytest.mark.slow
@pytest.mark.parametrize(("strict", "public"), [(False, False), (True, False), (False, True)])
@recent_torch
def test_an_export_leaves_the_switch_on_in_other_threads(device, monkeypatch, strict, public):
    monkeypatch.setattr(compiler, "_HAS_EXPORTING_FLAG", not public)
    elsewhere = []

    @torch.compiler.assume_constant_result
    def meanwhile():
        elsewhere.append(in_a_thread(is_exported))
        in_a_thread(sample, device)
        return True

    def forward(x):
        meanwhile()
        return functional.grid_sample(x, x, align_corners=True) if is_exported() else x

    x = torch.ones(1, 2, 2, 2, device=device)
    with inbounds.patch() as patch:
        program = torch.export.export(Calling(forward), (x,), strict=strict)
    assert "grid_sampler" in str(program) and elsewhere and not any(elsewhere)
    assert patch.calls["grid_sample"] == len(elsewhere)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["compiled", "cond"])
@recent_torch
def test_code_that_was_compiled_before_knows_that_it_is_exported(how):
    def branch(x):
        return x + 1 if is_exported() else x + 2

    def conditional(x):
        return torch.cond(x.sum() >= 0, branch, torch.neg, (x,))

    model = Calling(conditional if how == "cond" else torch.compile(branch, backend="eager"))
    x = torch.zeros(1)
    assert (model(x), torch.export.export(model, (x,)).module()(x), model(x)) == (2, 1, 2)


@pytest.mark.slow
@recent_torch
def test_dynamos_own_exporter_counts_as_one():
    x = torch.zeros(1)
    graph, _ = torch._dynamo.export(lambda x: x + 1 if is_exported() else x + 2)(x)
    assert graph(x) == 1


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [False, True])
@recent_torch
def test_an_onnx_export_is_not_seen_by_a_trace_in_another_thread(tmp_path, dynamo):
    seen = set()

    def note(x, thread):
        seen.add((thread, is_exported(), for_onnx()))
        return x + 1

    def trace():
        torch.jit.trace(lambda x: note(x, "tracing"), torch.ones(1), check_trace=False)

    def forward(x):
        in_a_thread(note, 0, "eager")
        in_a_thread(trace)
        return note(x, "exporting")

    model, path = Calling(forward).eval(), tmp_path / "model.onnx"
    torch.onnx.export(model, (torch.ones(1),), path, dynamo=dynamo, verbose=False)
    assert seen == {("eager", False, False), ("tracing", True, False), ("exporting", True, True)}
