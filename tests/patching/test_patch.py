"""What `patch()` routes, what it leaves, and that it leaves no trace."""

import importlib
import importlib.util
import inspect
import pickle
import sys
from types import SimpleNamespace

import pytest
import torch
import torchvision
from torch.nn import functional

import inbounds
from inbounds.patching import routes
from tests.patching.network import Network, gradients
from tests.support import assert_close, assert_same_bits

FUNCTIONS = (functional.grid_sample, torchvision.ops.deform_conv2d)


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """Hides any real DCNv4 and ash. Files written through it can be imported instead."""

    def is_upstream(name):
        return name.partition(".")[0] in ("DCNv4", "ash")

    for name in list(filter(is_upstream, sys.modules)):
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])

    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
        importlib.invalidate_caches()

    yield write
    for name in list(filter(is_upstream, sys.modules)):
        del sys.modules[name]


def test_a_model_built_earlier_is_routed_and_agrees(device, routed):
    model, x = Network().to(device).double(), torch.randn(2, 3, 6, 6, device=device).double()
    expected = gradients(model, x)
    with inbounds.patch():
        assert_close(gradients(model, x), expected)
    model(x)
    assert routed == ["grid_sample", "deform_conv2d"]


def test_cpu_calls_stay_upstream(routed):
    model, x = Network(), torch.randn(2, 3, 6, 6)
    expected = gradients(model, x)
    with inbounds.patch():
        assert_same_bits(gradients(model, x), expected)
    assert not routed


@pytest.mark.gpu
def test_a_stray_offset_gets_our_error():
    layer = torchvision.ops.DeformConv2d(1, 1, 3).cuda()
    with inbounds.patch(), pytest.raises(inbounds.ArgumentError, match="`offset` is on cpu"):
        layer(torch.ones(1, 1, 3, 3, device="cuda"), torch.ones(1, 18, 1, 1))


def test_it_nests_and_is_undone_completely():
    def state():
        functions = [(f.__code__, dict(vars(f))) for f in FUNCTIONS]
        return functions, list(sys.meta_path), torch.compiler.config.cache_key_tag

    before, signature = state(), list(inspect.signature(functional.grid_sample).parameters)
    outer = inbounds.patch()
    with pytest.raises(KeyError), inbounds.patch() as inner:
        assert inner.patched == outer.patched and "grid_sample" in repr(inner)
        assert list(inspect.signature(functional.grid_sample).parameters) == signature
        assert pickle.loads(pickle.dumps(functional.grid_sample)) is FUNCTIONS[0]
        raise KeyError
    inner.undo()
    assert outer.patched[:2] == (
        "torch.nn.functional.grid_sample",
        "torchvision.ops.deform_conv.deform_conv2d",
    )
    outer.undo()
    assert state() == before and outer.patched == ()


def test_a_function_that_something_else_replaced_is_refused(monkeypatch):
    code = functional.grid_sample.__code__
    monkeypatch.setattr("torchvision.ops.deform_conv.deform_conv2d", lambda *args: None)
    with pytest.raises(RuntimeError, match="cannot patch it"):
        inbounds.patch()
    assert functional.grid_sample.__code__ is code


def test_where_dcnv4_is_not_installed_its_import_paths_give_ours(packages):
    packages("DCNv4/README.md", "A checkout that was never built.")
    with inbounds.patch() as patch:
        import DCNv4
        from DCNv4.functions.dcnv4_func import DCNv4Function
        from DCNv4.modules.dcnv4 import DCNv4 as Layer

        assert DCNv4.DCNv4 is Layer is inbounds.DCNv4 and DCNv4Function is inbounds.DCNv4Function
        assert "DCNv4 (stand-in)" in patch.patched
        with pytest.raises(ImportError, match="has no `FlashDeformAttn`"):
            from DCNv4 import FlashDeformAttn  # noqa: F401
    assert importlib.util.find_spec("DCNv4").origin is None and "DCNv4" not in sys.modules


@pytest.mark.parametrize("imported_first", [False, True])
def test_an_installed_dcnv4_is_routed(packages, routed, imported_first):
    packages("DCNv4/__init__.py", "from .functions.dcnv4_func import DCNv4Function")
    source = "import torch\nclass DCNv4Function(torch.autograd.Function): pass"
    packages("DCNv4/functions/dcnv4_func.py", source)
    if imported_first:
        importlib.import_module("DCNv4")
    arguments = (torch.ones(1, 2, 2, 4), torch.ones(1, 2, 2, 32), 3, 3, *[1] * 7, 4, 1.0, 256, 0)
    with inbounds.patch() as patch:
        function = importlib.import_module("DCNv4").DCNv4Function
        function.apply(*arguments)
        assert "DCNv4.DCNv4Function.apply" in patch.patched and routed == ["dcnv4"]
    with pytest.raises(NotImplementedError):
        function.apply(*arguments)


def test_torch_ash_gets_the_integer_split(packages):
    packages("ash/grid.py", "class SparseDenseGrid:\n    def query(self, x): return 'theirs'")
    with inbounds.patch():
        grid = importlib.import_module("ash.grid").SparseDenseGrid()
        assert type(grid).query is routes.ash_query
        grid.grid_dim, grid._linearize_cell_coords = 8, lambda cells: cells
        grid.engine = SimpleNamespace(find=lambda blocks: (blocks, torch.tensor(True)))
        x = torch.tensor([[-1e-7, 8.0, -8.25], [torch.nan, 0, 0], [0, 3e10, 0]], requires_grad=True)
        blocks, cells, offsets, found = grid.query(x)
    assert (blocks[0].tolist(), cells[0].tolist()) == ([-1, 1, -2], [7, 0, 7])
    assert found.tolist() == [True, False, False] and offsets.isfinite().all()
    assert torch.autograd.grad(offsets.sum(), x)[0].sum(1).tolist() == [3, 0, 0]
    assert grid.query(x) == "theirs"


@pytest.mark.gpu
def test_the_real_torch_ash_answers_the_point_that_crashed_it():
    ash = pytest.importorskip("ash")
    grid = ash.UnBoundedSparseDenseGrid(3, 256, 1, 8, 0.01, torch.device("cuda"))
    grid.spatial_init_(torch.zeros(256, 3, device="cuda"), dilation=1, bidirectional=True)
    grid.embeddings.data.normal_()
    points = torch.tensor([[0.013, 0.013, -1e-9], [0.013, 0.013, 0.0]], device="cuda")
    with inbounds.patch():
        (below, on), mask = grid(points, interpolation="linear")
    assert mask.all() and on != 0 and torch.allclose(below, on, atol=1e-5)
