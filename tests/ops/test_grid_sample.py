import itertools
from functools import partial

import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import inbounds
from tests.support import (
    DEVICES,
    INTERPRETER,
    METHODS,
    TARGETS,
    assert_close,
    assert_same_bits,
    evaluate,
    scatter_method,
    seeded,
)

MODES = [(2, "bilinear"), (2, "nearest"), (2, "bicubic"), (3, "bilinear"), (3, "nearest")]


def ours(target, **options):
    return partial(
        inbounds.grid_sample, **{"align_corners": True} | options, backend=target.backend
    )


@pytest.mark.slow
@pytest.mark.parametrize("align_corners", [True, False])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("axes", "mode"), MODES)
def test_every_option_matches_pytorch(target, axes, mode, padding_mode, align_corners):
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    shape = (1, *[1] * (axes - 1), 32, axes)
    # Half the points are on pixels, ties and borders. Some are several images away.
    grid = torch.cat([(seeded(*shape) * 12).round() / 8, (seeded(*shape) * 1000).round() / 512], -2)
    for size in ((3, 4, 5), (2, 2, 1)):
        inputs = [seeded(1, 2, *size[-axes:]), grid]
        got = evaluate(ours(target, **options), [t.to(target.device, torch.float) for t in inputs])
        assert_close(got, evaluate(partial(functional.grid_sample, **options), inputs))


@pytest.mark.parametrize("device", DEVICES)
def test_nearest_breaks_ties_as_pytorch_does(device):
    for side in (6, 10, 14, 22, 100):  # halving an image puts every sample on a tie, or nearly
        image = torch.randn(1, 1, side, side, device=device)
        identity = torch.eye(2, 3, device=device).unsqueeze(0)
        grid = functional.affine_grid(identity, [1, 1, side // 2, side // 2], align_corners=False)
        functions = (inbounds.grid_sample, functional.grid_sample)
        assert torch.equal(*(f(image, grid, "nearest", align_corners=False) for f in functions))


@pytest.mark.parametrize("device", DEVICES)
def test_autocast_gives_pytorchs_dtype(device):
    for dtypes in itertools.product((torch.bfloat16, torch.float32), repeat=2):
        tensors = [torch.zeros(1, 2, 2, 2, dtype=dtype, device=device) for dtype in dtypes]
        with torch.autocast(device, torch.bfloat16):
            functions = (inbounds.grid_sample, functional.grid_sample)
            got, want = (f(*tensors, align_corners=False).dtype for f in functions)
        assert got == want, dtypes


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("method", METHODS)
def test_autocast_acts_as_a_cast_of_the_image_and_keeps_no_copy(target, method):
    def sample(*tensors):
        return inbounds.grid_sample(*tensors, align_corners=True, backend=target.backend)

    image = seeded(2, 3, 4, 5).to(target.device, torch.half)
    grid = seeded(2, 3, 3, 2).to(target.device, torch.float32)
    with scatter_method(method):
        want = evaluate(lambda image, grid: sample(image.float(), grid), [image, grid])
        with torch.autocast(target.device, torch.half):
            assert_same_bits(evaluate(sample, [image, grid]), want)
            out = sample(image.requires_grad_(), grid)
    assert target.backend != "triton" or out.grad_fn.saved_tensors[0] is image


def test_align_corners_defaults_to_false_with_a_warning():
    image, grid = torch.randn(1, 1, 3, 3), torch.rand(1, 2, 2, 2)
    with pytest.warns(UserWarning, match="align_corners"):
        out = inbounds.grid_sample(image, grid)
    assert_same_bits([out], [inbounds.grid_sample(image, grid, align_corners=False)])


@pytest.mark.parametrize(
    ("image", "grid", "options", "message"),
    [
        ((1, 4, 4), (1, 2, 2, 2), {}, r"`input` has shape \(1, 4, 4\)"),
        ((2, 1, 4, 4), (1, 2, 2, 2), {}, r"`grid` has shape \(1, 2, 2, 2\), but \(2, 2, 2, 2\)"),
        ((1, 1, 4, 4), (1, 2, 2, 2, 3), {}, r"\(N, H_out, W_out, 2\) was expected"),
        ((1, 1, 0, 4), (1, 2, 2, 2), {}, "at least one pixel"),
        ((1, 1, 4, 4, 4), (1, 2, 2, 2, 3), {"mode": "bicubic"}, "'bicubic', which needs images"),
        ((1, 1, 4, 4), (1, 2, 2, 2), {"mode": "linear"}, "`mode` is 'linear'"),
        ((1, 1, 4, 4), (1, 2, 2, 2), {"padding_mode": "wrap"}, "`padding_mode` is 'wrap'"),
    ],
)
def test_bad_arguments(target, image, grid, options, message):
    with pytest.raises(inbounds.ArgumentError, match=message):
        ours(target, **options)(*(torch.zeros(s, device=target.device) for s in (image, grid)))


def test_an_array_is_not_a_tensor():
    with pytest.raises(TypeError, match="`grid` is of type ndarray"):
        inbounds.grid_sample(torch.zeros(1, 1, 2, 2), torch.zeros(1, 1, 1, 2).numpy())


@pytest.mark.parametrize(
    ("image", "grid"), [((2, 0, 3, 3), (2, 2, 2, 2)), ((2, 1, 3, 3), (2, 0, 2, 2))]
)
def test_no_channels_or_no_samples(target, image, grid):
    inputs = [torch.ones(shape, device=target.device) for shape in (image, grid)]
    out, *gradients = evaluate(ours(target), inputs)
    assert out.shape == (*image[:2], *grid[1:3])
    assert_same_bits(gradients, [torch.zeros_like(tensor) for tensor in inputs])


def test_coordinates_millions_of_images_away_give_zeros(target):
    image = torch.rand(1, 1, 480, 640, device=target.device)
    grid = torch.tensor([[[[-1e7, 6.8e7], [6.8e7, 6.8e7]]]], device=target.device)
    assert not any(r.any() for r in evaluate(ours(target, align_corners=False), [image, grid]))


@pytest.mark.slow
def test_a_batch_of_65536(target):
    if target == INTERPRETER:
        pytest.skip("too slow in the interpreter")
    inputs = [seeded(65536, 1, 16, 16), (seeded(65536, 1, 3, 2) * 200).round() / 512]
    got = evaluate(ours(target), [tensor.to(target.device, torch.float32) for tensor in inputs])
    assert_close(got, evaluate(partial(functional.grid_sample, align_corners=True), inputs))


def test_float16_is_the_float32_result_rounded_once(target):
    image = torch.rand(1, 3, 192, 192, device=target.device).half()
    identity = torch.eye(2, 3, device=target.device).unsqueeze(0)
    grid = functional.affine_grid(identity, [1, 3, 112, 112], align_corners=True).half()
    assert_same_bits(
        [ours(target)(image, grid)], [ours(target)(image.float(), grid.float()).half()]
    )


class Largest(TorchDispatchMode):
    """The most bytes behind any tensor that an operation returned."""

    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        results = func(*args, **(kwargs or {}))
        for result in torch.utils._pytree.tree_leaves(results):
            if isinstance(result, torch.Tensor):
                self.size = max(self.size, result.untyped_storage().nbytes())
        return results


def test_the_grids_gradient_does_no_work_of_the_images_size(target):
    """A trillion pixels, all the same one in memory: anything image-sized could not finish."""
    image = torch.ones(1, 1, 1, 1, device=target.device).expand(1, 1, 2**20 + 1, 2**20 + 1)
    grid = (torch.randint(-32, 32, (1, 2, 2, 2), device=target.device) / 64).requires_grad_()
    with Largest() as largest:
        out = ours(target)(image, grid)
        out.sum().backward()
    assert largest.size < 1000 and out.allclose(torch.ones_like(out)) and not grid.grad.any()


@pytest.mark.gpu
@pytest.mark.xdist_group("most of the memory")
def test_the_corners_of_an_image_with_more_than_2_to_the_31_pixels():
    image = torch.zeros(1, 1, 32769, 65536, device="cuda")
    corners = image[0, 0, ::32768, ::65535]
    corners.copy_(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
    grid = torch.tensor([[[[-1.0, -1], [1, -1]], [[-1, 1], [1, 1]]]], device="cuda")
    out = inbounds.grid_sample(image.requires_grad_(), grid, align_corners=True)
    (gradient,) = torch.autograd.grad(out, image, out.detach())
    assert out[0, 0].equal(corners) and gradient.equal(image)


def test_errors_advise_what_would_work():
    image = torch.zeros(2, 3, 4, 4)
    with pytest.raises(inbounds.ArgumentError, match=r"but \(2, 9, 10, 2\) was expected"):
        inbounds.grid_sample(image, torch.zeros(2, 2, 9, 10), align_corners=True)
    for shape, advice in (((9, 10, 2), "unsqueeze"), ((1, 2, 9, 10, 2), r"Reshape it\.$")):
        with pytest.raises(inbounds.ArgumentError, match=advice):
            inbounds.grid_sample(image, torch.zeros(shape), align_corners=True)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("ratio", [1e8, 1e12, 1e30])
def test_four_rows_of_large_gradients_cost_the_far_rows_no_accuracy(mode, ratio):
    steps = (torch.arange(513.0) + 0.25) / 256 - 1  # exact in float32, and so are the positions
    grid = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)[None].cuda()
    inputs, grad = [torch.zeros(1, 3, 513, 513).cuda(), grid], seeded(1, 3, 513, 513).float()
    grad[:, :, :4] *= ratio
    options = {"mode": mode, "align_corners": True}
    got = evaluate(partial(inbounds.grid_sample, **options), inputs, grad)[1]
    want = evaluate(partial(functional.grid_sample, **options), [t.double() for t in inputs], grad)
    errors = (got - want[1]).norm(dim=3) / want[1].norm(dim=3)
    assert errors[..., :4].max() < 1e-6 and errors[..., 4 + 64 :].max() < 1e-6
