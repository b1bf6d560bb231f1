"""Every row of the table of routes, and what is particular to each library."""

import importlib
import importlib.util
import sys
from dataclasses import replace

import pytest
import torch
import torchvision

import inbounds
from inbounds.patching.conditions import on_cuda
from inbounds.patching.repeatable import REPEATABLE
from inbounds.patching.routes import ROUTES
from inbounds.patching.rows import AtenRoute, ModuleRoute
from tests.conftest import ROOT
from tests.patching.examples import ASH, DCNV4, EXAMPLES, dcnv4_function
from tests.patching.network import Network, gradients
from tests.support import assert_close, assert_same_bits

ALWAYS = [route for route in ROUTES if route not in REPEATABLE]  # tests/aten has the others


@pytest.fixture(params=ALWAYS, ids=lambda route: route.target)
def route(request):
    return request.param


@pytest.fixture
def example(route, packages, device, table):
    if isinstance(route, AtenRoute) and device == "cpu":
        table(*[replace(row, dispatch_key="CPU") if row is route else row for row in ROUTES])
    for path, text in EXAMPLES[route.target].files.items():
        packages(path, text)
    return EXAMPLES[route.target]


def test_each_row_has_an_example_and_a_target_of_its_own():
    assert sorted(route.target for route in ALWAYS) == sorted(EXAMPLES)


@pytest.mark.parametrize("name", sorted({route.name for route in ROUTES}))
def test_the_manual_names_each_route(name):
    assert f'`"{name}"`' in (ROOT / "book" / "use.md").read_text(encoding="utf-8")


def test_a_row_takes_its_call_and_counts_it(route, example, device):
    with inbounds.patch(only=route.name) as patch:
        example.call(device)
        assert example.label in patch.patched
    assert dict(patch.calls) == {route.name: 1}


def test_a_row_that_is_skipped_or_undone_takes_nothing(route, example, device, routed):
    with inbounds.patch() as earlier:
        example.call(device)
    routed.clear()
    with inbounds.patch(skip=route.name) as patch:
        if isinstance(route, ModuleRoute):
            with pytest.raises(ImportError):
                example.call(device)
        else:
            example.call(device)
        assert example.label not in patch.patched
    assert not routed and patch.calls.total() == 0 and earlier.calls.total() == 1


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
    with inbounds.patch() as patch:
        assert_same_bits(gradients(model, x), expected)
    assert not routed and patch.calls.total() == 0


def test_one_cuda_tensor_in_any_place_makes_a_call_ours():
    class OnCuda(torch.Tensor):
        is_cuda = True

    host, cuda = torch.ones(1), torch.ones(1).as_subclass(OnCuda)
    assert on_cuda(cuda, host) and on_cuda(host, None, (1, 1), cuda) and on_cuda(host, mask=cuda)
    assert not on_cuda(host, "zeros", None, (1, 1), mask=host)


@pytest.mark.gpu
def test_a_stray_offset_gets_our_error():
    layer = torchvision.ops.DeformConv2d(1, 1, 3).cuda()
    with inbounds.patch(), pytest.raises(inbounds.ArgumentError, match="`offset` is on cpu"):
        layer(torch.ones(1, 1, 3, 3, device="cuda"), torch.ones(1, 18, 1, 1))


def test_where_dcnv4_is_not_installed_its_import_paths_give_ours(packages):
    packages("DCNv4/README.md", "A checkout that was never built.")
    code = inbounds.dcnv4.__code__
    with inbounds.patch():
        import DCNv4
        from DCNv4.functions.dcnv4_func import DCNv4Function
        from DCNv4.modules.dcnv4 import DCNv4 as Layer

        assert DCNv4.DCNv4 is Layer is inbounds.DCNv4 and DCNv4Function is inbounds.DCNv4Function
        assert DCNv4.modules.flash_deform_attn.FlashDeformAttn is inbounds.FlashDeformAttn
        assert DCNv4.functions.FlashDeformAttnFunction is DCNv4.FlashDeformAttnFunction
        assert DCNv4.ext.dcnv4_forward and not hasattr(DCNv4, "anything_else")
    assert importlib.util.find_spec("DCNv4").origin is None and "DCNv4" not in sys.modules
    assert inbounds.dcnv4.__code__ is code


def test_what_a_stand_in_lacks_is_named(table, packages):
    table(ModuleRoute("library", "library", modules={"library": {}}, lacks=("Ray*",)))
    with inbounds.patch(), pytest.raises(ImportError, match="has no `RayCaster`"):
        from library import RayCaster  # noqa: F401


@pytest.mark.parametrize("imported_first", [False, True])
def test_an_installed_dcnv4_is_routed(packages, routed, imported_first):
    for path, text in DCNV4.items():
        packages(path, text)
    if imported_first:
        importlib.import_module("DCNv4")
    with inbounds.patch(only=["grid_sample", "deform_conv2d", "dcnv4"]) as patch:
        dcnv4_function("cpu")
        assert repr(patch) == (
            "inbounds patches: torch.nn.functional.grid_sample, "
            "torchvision.ops.deform_conv.deform_conv2d, DCNv4.DCNv4Function.apply"
        )
    assert dcnv4_function("cpu") == "theirs" and routed == ["dcnv4"]
    assert repr(patch) == "inbounds patches: none"


def test_torch_ash_gets_the_integer_split(packages):
    for path, text in ASH.items():
        packages(path, text)
    x = torch.tensor([[-1e-7, 8.0, -8.25], [torch.nan, 0, 0], [0, 3e10, 0]], requires_grad=True)
    with inbounds.patch():
        grid = importlib.import_module("ash.grid").SparseDenseGrid()
        blocks, cells, offsets, found = grid.query(x)
    assert (blocks[0].tolist(), cells[0].tolist()) == ([-1, 1, -2], [7, 0, 7])
    assert (blocks.dtype, cells.dtype, offsets.dtype) == (torch.int32, torch.int32, x.dtype)
    assert found.tolist() == [True, False, False] and offsets.isfinite().all()
    assert torch.autograd.grad(offsets.sum(), x)[0].sum(1).tolist() == [3, 0, 0]
    assert grid.query(x) == "theirs"


def test_another_package_called_ash_is_left_alone(packages):
    packages("ash/__init__.py", "")
    packages("ash/grid.py", "")
    with inbounds.patch(only="sparse_grid") as patch:
        importlib.import_module("ash.grid")
        assert patch.patched == ()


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
