"""The switch under torch.compile."""

from types import SimpleNamespace

import pytest
import torch
import torchvision

import inbounds
from inbounds._compat import compiler
from inbounds._compat.cache_tag import cache_tag_suffix
from inbounds._compat.probe import found
from tests.patching.examples import dcnv4_layer
from tests.patching.helpers import in_a_thread
from tests.patching.network import Network, gradients
from tests.support import assert_close, assert_same_bits, compiled_operators, recent_torch


def tag():
    return torch.compiler.config.cache_key_tag


@recent_torch
def test_the_cache_tag_holds_in_every_thread_and_names_the_routes():
    tags = [tag()]
    for only in (None, "grid_sample", "deform_conv2d"):
        patch = in_a_thread(inbounds.patch, only)
        tags.append(tag())
        assert in_a_thread(tag) == tags[-1]
        patch.undo()
        assert tag() == in_a_thread(tag) == tags[0]
    assert len(set(tags)) == 4
    with inbounds.patch(only="deform_conv2d"), inbounds.patch(skip="deform_conv2d"):
        assert tag() == tags[1]


@recent_torch
def test_the_users_own_tag_and_ours_both_count():
    config = torch.compiler.config
    with config.patch(cache_key_tag="before"):
        with inbounds.patch():
            ours = tag().removeprefix("before")
            with config.patch(cache_key_tag="inside"):
                assert ours and tag() == f"inside{ours}"
            config.cache_key_tag += "-after"
        assert tag() == "before-after"


@recent_torch
def test_a_tag_that_is_an_ordinary_attribute_gets_the_suffix_too(monkeypatch):
    monkeypatch.setattr(torch.compiler, "config", SimpleNamespace(cache_key_tag="theirs"))
    with cache_tag_suffix(lambda: "ours"):
        assert in_a_thread(tag).startswith("theirs+inbounds-")
    assert tag() == "theirs"


@pytest.mark.slow
@recent_torch
def test_a_compiled_model_follows_the_switch(device, x, tmp_path, monkeypatch):
    """Inductor and its disk cache, which would keep serving whichever graph came first."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    options = {}
    if device == "cpu":  # the interpreter's kernels stand in for CUDA's
        if torch.cuda.is_available():
            pytest.skip("the GPU runs these kernels")
        monkeypatch.setattr("inbounds.runtime.operator.uses_triton", lambda *_: True)
        # The same caches, but no minute of waiting for the C++ compiler.
        options = {"fallback_by_default": True, "selective_decompose": True, "cpp.vec_isa_ok": True}
    model = Network().to(device)
    compiled, expected = torch.compile(model, fullgraph=True, options=options), gradients(model, x)

    def ours_that_run():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace:
            assert_close(gradients(model, x, compiled), expected, roundings=20)
        names = {event.name for event in trace.events() if event.name.startswith("inbounds::")}
        return {name.removesuffix("_backward") for name in names if name.endswith("_backward")}

    assert not ours_that_run()
    # Dynamo's graph is the same as before, so only the tag keeps the two apart.
    with in_a_thread(inbounds.patch, "grid_sample"):
        assert ours_that_run() == {"inbounds::grid_sample"}
        with inbounds.patch():
            assert ours_that_run() == {"inbounds::grid_sample", "inbounds::deform_conv2d"}
    assert not ours_that_run()


@pytest.mark.slow
def test_the_compiler_traces_both_routes_whole_and_once(device, x):
    model = Network().to(device)
    with inbounds.patch() as patch:
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        out = gradients(model, x, compiled)[:1]
        assert set(+patch.calls) == {"grid_sample", "deform_conv2d"}
        assert_same_bits(out, gradients(model, x)[:1])
        counted = patch.calls
        with inbounds.patch(), torch._dynamo.config.patch(error_on_recompile=True):
            compiled(x)
        assert patch.calls == counted


@pytest.mark.slow
def test_the_compiler_is_shown_no_scatter_of_a_routed_reference(device, x, monkeypatch):
    """Dynamo keeps PyTorch's `grid_sample` whole, so only the tracer after it sees ours."""
    monkeypatch.setenv("INBOUNDS_BACKEND", "reference")
    model = Network().to(device)
    with inbounds.patch():
        names = compiled_operators(model, lambda compiled: gradients(model, x, compiled))
    assert names.count("inbounds.put_rows.default") == 2
    assert not [name for name in names if "scatter_add" in name or "index_put" in name]


@pytest.mark.slow
def test_the_compiler_traces_a_call_that_stays_upstream_whole(routed):
    def convolve(x, offset, stride):
        return torchvision.ops.deform_conv2d(x, offset, x, stride=[stride, stride], padding=0)

    inputs = torch.randn(2, 2, 3, 3), torch.randn(2, 18, 1, 1), 2
    with inbounds.patch() as patch:
        compiled = torch.compile(convolve, fullgraph=True, dynamic=True, backend="eager")
        out = compiled(*inputs)
    assert_same_bits([out], [convolve(*inputs)])
    assert not routed and patch.calls.total() == 0


@pytest.mark.slow
@pytest.mark.parametrize("is_list", [False, True])
def test_the_compiler_traces_roi_align_whole_in_deterministic_mode(device, is_list):
    x, boxes = torch.randn(1, 2, 5, 5, device=device), torch.tensor([[0.0, 0, 0, 3, 3]]).to(device)
    arguments = (x, [boxes[:, 1:]] if is_list else boxes, 2)
    expected = torchvision.ops.roi_align(*arguments)
    with inbounds.deterministic():
        compiled = torch.compile(
            lambda *a: torchvision.ops.roi_align(*a), fullgraph=True, backend="eager"
        )
        assert_close([compiled(*arguments)], [expected])


@pytest.mark.slow
def test_the_compiler_traces_the_stand_in_whole(device, packages):
    compiled = torch.compile(
        lambda *a: inbounds.dcnv4(*a, groups=1), fullgraph=True, backend="eager"
    )
    inputs = torch.randn(1, 2, 2, 4, device=device), torch.randn(1, 2, 2, 27, device=device)
    expected = compiled(*inputs)
    with inbounds.patch() as patch:
        dcnv4_layer(device)
        assert_same_bits([compiled(*inputs), compiled(*inputs)], [expected] * 2)
    assert patch.calls["dcnv4"] == 2  # the layer's call, and one trace


@pytest.mark.slow
@pytest.mark.parametrize("public", [False, True])
def test_a_graph_break(monkeypatch, public):
    def function(x):
        x = x + 1
        compiler.graph_break("the reason")
        return x * 2

    graphs, x = [], torch.ones(())
    torch.compiler.reset()
    if public:
        monkeypatch.setattr(compiler, "_graph_break", None)
    else:
        with pytest.raises(RuntimeError, match="the reason"):
            torch.compile(function, backend="eager", fullgraph=True)(x)
    compiled = torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph)
    assert compiled(x) == function(x) == 4 and len(graphs) == 2


@recent_torch
def test_this_torch_has_every_private_name_of_the_compiler_and_the_library():
    inbounds.patch().undo()
    prefixes = ("torch.compiler", "torch._dynamo", "torch._C._dynamo", "torch.library")
    ours = [there for name, there in found.items() if name.startswith(prefixes)]
    assert ours and all(ours), found
