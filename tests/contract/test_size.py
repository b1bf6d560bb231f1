"""The operator contract: tensors with more than 2^31 elements."""

from functools import partial

import pytest
import torch

import inbounds
from tests.support import assert_close, evaluate

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("most of the memory")]

SAMPLE = partial(inbounds.grid_sample, align_corners=True)
# The function, one image's data and coordinates, and their spread.
CASES = {
    "grid_sample, rounds": (SAMPLE, (1, 512, 512), (8, 8, 2), 0.5),
    "grid_sample, fixed point": (SAMPLE, (2, 512, 512), (40, 40, 2), 0.5),
    "grid_sample, sorting": (SAMPLE, (64, 128, 128), (40, 40, 2), 0.5),
    "deform_conv2d": (
        lambda x, offset: inbounds.deform_conv2d(x, offset, x.new_ones(8, 64, 3, 3) / 32, stride=8),
        (64, 128, 128), (18, 16, 16), 2.0,
    ),
    "dcnv4": (partial(inbounds.dcnv4, groups=1), (64, 64, 256), (64, 64, 32), 2.0),
}  # fmt: skip


@pytest.fixture(autouse=True)
def room():
    if torch.cuda.get_device_properties().total_memory < 40e9:
        pytest.skip("needs a GPU with 40 GB")
    yield
    torch.cuda.empty_cache()


@pytest.mark.parametrize("name", CASES)
def test_the_last_image_of_a_huge_batch_is_as_it_is_alone(name):
    function, *shapes, spread = CASES[name]
    batch = 2**31 // torch.Size(shapes[0]).numel() + 1
    inputs = [torch.randn(batch, *shape, device="cuda", dtype=torch.half) for shape in shapes]
    inputs[1] *= spread
    grad = torch.randn_like(function(*inputs))
    last = [result[-1:].clone() for result in evaluate(function, inputs, grad)]
    assert all(result.any() for result in last)
    assert_close(last, evaluate(function, [t[-1:] for t in inputs], grad[-1:]), roundings=3)


def test_the_last_block_of_a_huge_sparse_grid_is_as_it_is_alone():
    points = torch.rand(2000, 3, device="cuda") * 7
    features = torch.randn(512, 16, device="cuda")

    def last_block(blocks):
        grid = inbounds.SparseDenseGrid(3, blocks, 16, 8, "cuda")
        grid.spatial_init_(torch.arange(blocks, device="cuda").view(-1, 1).expand(-1, 3) * -8.0, 0)
        grid.embeddings.data[-1] = features
        out, _ = grid(points, "linear")
        out.square().sum().backward()
        return [out.detach(), grid.embeddings.grad[-1].clone()]

    results = last_block(2**31 // (512 * 16) + 1)
    assert all(result.any() for result in results)
    assert_close(results, last_block(1))
