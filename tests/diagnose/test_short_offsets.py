"""A CPU call that dies on a large half-precision tensor is not blamed on a valid position."""

import pytest

pytestmark = pytest.mark.slow

# An operator of PyTorch's, given a kernel that dies when we say so.
SOURCE = """
import ctypes, warnings, torch
warnings.simplefilter("ignore")
def sample(image, grid, *options):
    if {dies}:
        ctypes.string_at(0)
    return image.new_zeros(1)
library = torch.library.Library("aten", "IMPL")
library.impl("grid_sampler_2d", sample, "CPU")
image, grid = torch.ones(1, 1, {height}, 128).half(), torch.ones(1, {points}, 1, 2).half()
torch.grid_sampler_2d(image, grid, 0, 0, True)
"""
IN_HALF = "image.dtype == torch.float16 and grid.max() == 1"


@pytest.mark.parametrize(("points", "sure"), [(1, True), (20_000, False)])
def test_the_large_tensor_is_named_and_it_is_sure_if_no_other_is_large(diagnosis, points, sure):
    finding = diagnosis(SOURCE.format(dies=IN_HALF, height=257, points=points)).finding
    assert (finding.kind, finding.tensor.label) == ("16-bit overflow", "`image`")
    assert finding.sure == sure and "32,896 elements" in finding.what


@pytest.mark.parametrize(
    ("dies", "height"), [(IN_HALF, 256), ("grid.max() == 1", 257)], ids=["small", "in float32 too"]
)
def test_any_other_death_is_left_to_the_search_for_an_index(diagnosis, dies, height):
    finding = diagnosis(SOURCE.format(dies=dies, height=height, points=1)).finding
    assert (finding.kind, finding.tensor.label) == ("bad index", "`grid`")
