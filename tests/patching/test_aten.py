"""Rows for ATen operators, on the key of each device."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional

import inbounds
from inbounds._compat import compiler, library
from inbounds.patching.rows import AtenRoute
from tests.patching.helpers import in_a_thread


@pytest.fixture
def x(device):
    return torch.arange(3.0, device=device)


@pytest.fixture
def row(device):
    """Makes a row for this device."""
    return lambda *args, **columns: AtenRoute(*args, dispatch_key=device.upper(), **columns)


def sevens(x, *args, **kwargs):
    return torch.full_like(x, 7)


def sums(x):
    return x.cumsum(0).tolist()


@pytest.mark.filterwarnings("error")
def test_the_condition_chooses_between_ours_and_the_original(table, row, x):
    table(row("scan", "aten::cumsum", ours=sevens, when=lambda x, dim, dtype=None: dtype is None))
    with inbounds.patch() as patch:
        assert sums(x) == [7, 7, 7] and patch.patched == ("aten::cumsum",)
        wide = x.cumsum(0, dtype=torch.float64)
        assert wide.tolist() == [0, 1, 3] and wide.dtype == torch.float64
    assert sums(x) == [0, 1, 3] and patch.calls["scan"] == 1


@pytest.mark.parametrize("public", [False, True])
def test_undo_takes_the_kernel_out_of_the_dispatcher(table, row, x, monkeypatch, public):
    if public:
        monkeypatch.setattr(library, "_destroy", None)
    table(row("scan", "aten::cumsum", ours=sevens))
    before = torch._C._dispatch_dump("aten::cumsum")
    patch = inbounds.patch()
    for _ in range(2):
        with patch:
            assert sums(x) == [7, 7, 7]
        assert torch._C._dispatch_dump("aten::cumsum") == before and sums(x) == [0, 1, 3]


def test_autograd_reaches_a_backward_operator(table, row, device):
    def ours(grad, input):
        return torch.full_like(input, grad.sum())

    target = "aten::_adaptive_avg_pool2d_backward"
    table(row("pool", target, ours=ours, when=lambda grad, input: input.shape[-1] == 4))
    with inbounds.patch() as patch:
        for width, expected in [(4, 4.0), (2, 0.5)]:
            image = torch.ones(1, 1, 4, width, device=device, requires_grad=True)
            functional.adaptive_avg_pool2d(image, 2).sum().backward()
            assert image.grad.unique().tolist() == [expected]
    assert patch.calls["pool"] == 1


def test_a_routed_forward_keeps_pytorchs_derivative_and_torchscript_reaches_it(table, row, x):
    table(row("exp", "aten::exp2", ours=sevens))
    scripted = torch.jit.CompilationUnit("def f(x):\n    return x.exp2()\n").f
    with inbounds.patch():
        (slope,) = torch.autograd.grad(x.requires_grad_().exp2().sum(), x)
        assert scripted(x).tolist() == [7, 7, 7]
    torch.testing.assert_close(slope, sevens(x) * torch.tensor(2.0).log())


def test_an_overload_with_several_outputs(table, row, x):
    table(row("median", "aten::median.dim", ours=lambda x, dim: (x.max(), x.argmax())))
    with inbounds.patch():
        assert (x.median(0).values, x.median(0).indices, x.median()) == (2, 2, 1)


def test_ours_can_call_the_original_and_can_raise(table, row, x):
    def ours(x, dim):
        if x.numel() == 1:
            raise inbounds.ArgumentError("too short")
        return x.cumsum(dim) + 10

    table(row("scan", "aten::cumsum", ours=ours))
    with inbounds.patch() as patch:
        with pytest.raises(inbounds.ArgumentError, match="too short"):
            sums(x[:1])
        assert sums(x) == [10, 11, 13]
    assert patch.calls["scan"] == 2


def test_it_stacks_on_another_override_and_gives_that_back(table, row, x, device):
    table(row("scan", "aten::cumsum", ours=sevens, when=lambda x, dim: len(x) == 3))
    with library.overriding("aten::cumsum", device.upper(), lambda keyset, x, dim: -x):
        with inbounds.patch():
            assert (sums(x), sums(x[1:])) == ([7, 7, 7], [-1, -2])
        assert sums(x) == [0, -1, -2]


def test_a_call_under_way_affects_no_other_thread_and_survives_undo(table, row, x):
    inside, undone = threading.Event(), threading.Event()

    def ours(x, dim):
        if len(x) == 2:
            inside.set()
            assert undone.wait(60)
        return x.cumsum(dim) + 10

    table(row("scan", "aten::cumsum", ours=ours))
    with ThreadPoolExecutor(1) as pool:
        try:
            with inbounds.patch() as patch:
                slow = pool.submit(sums, x[1:])
                assert inside.wait(60) and sums(x) == in_a_thread(sums, x) == [10, 11, 13]
        finally:
            undone.set()
        assert slow.result() == [11, 13] and patch.calls["scan"] == 3


def test_an_operator_is_routed_when_its_library_defines_it(table, row, x, packages):
    source = """
import torch
owner = torch.library.Library("late", "FRAGMENT")
owner.define("same(Tensor x) -> Tensor")
for key in ("CPU", "CUDA"):
    owner.impl("same", torch.clone, key)
"""
    packages("library.py", source)
    table(row("same", "late::same", ours=sevens, library="library"))
    with inbounds.patch() as patch:
        assert patch.patched == ()
        from library import owner

        assert torch.ops.late.same(x).tolist() == [7, 7, 7]
    assert torch.ops.late.same(x).equal(x)
    owner._destroy()


def test_a_missing_operator_is_an_error_unless_the_row_is_optional(table, row, x):
    table(row("scan", "aten::cumsum", ours=sevens), row("gone", "aten::gone", ours=sevens))
    with pytest.raises(RuntimeError, match="skip='gone'"):
        inbounds.patch()
    assert sums(x) == [0, 1, 3]
    table(row("gone", "aten::gone", ours=sevens, optional=True))
    with inbounds.patch() as patch:
        assert patch.patched == ()


@pytest.mark.slow
@pytest.mark.parametrize("public", [False, True])
def test_dynamo_does_not_compile_the_kernel(table, row, x, monkeypatch, public):
    """It watches every Python frame under a compiled function, those that C++ calls included."""
    if public:
        monkeypatch.setattr(compiler, "_set_strategy", None)
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    @torch.compiler.disable(recursive=False)
    def eager(x):
        return x.cumsum(0)

    table(row("scan", "aten::cumsum", ours=lambda x, dim: x + 7))
    with inbounds.patch() as patch:
        compiled = torch.compile(lambda x: eager(x), backend=backend)
        assert [compiled(x).tolist() for _ in range(3)] == [[7, 8, 9]] * 3
    assert not graphs and patch.calls["scan"] == 3


@pytest.mark.slow
def test_a_compiled_graph_reaches_it_and_an_exported_one_does_not_hold_it(table, row, x):
    class Scan(torch.nn.Module):
        def forward(self, x):
            return x.cumsum(0)

    table(row("scan", "aten::cumsum", ours=sevens))
    with inbounds.patch() as patch:
        compiled = torch.compile(Scan(), backend="aot_eager", fullgraph=True)
        assert [compiled(x).tolist() for _ in range(2)] == [[7, 7, 7]] * 2
        program = torch.export.export(Scan(), (x,))
    assert program.module()(x).tolist() == [0, 1, 3] and patch.calls["scan"] == 2
