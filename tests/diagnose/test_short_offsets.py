"""A CPU call that goes astray in a large half-precision tensor is not blamed on a symptom."""

import pytest

from inbounds.diagnose.diagnosis import SKIPPABLE
from tests.diagnose.examples import skip_unless_half_offsets_wrap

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


# PyTorch's own kernel. What lies before the image is the script's, and full of NaN.
SURVIVES = """
import torch, torch.nn.functional as F
image = torch.full((2, 3, 512, 256), torch.nan, dtype=torch.{dtype})[1:, :, {part}].fill_(1)
grid = torch.tensor([[[[0, -1], [0, {y}]]]], dtype=image.dtype)
weight = torch.ones(1, requires_grad=True)
sampled = F.grid_sample(image, grid, "{mode}", align_corners=True)
{then}
"""
TRAINS = "(sampled * weight).sum().backward()"


@pytest.mark.parametrize(
    ("dtype", "mode", "part", "span", "then"),
    [
        ("float16", "bilinear", ":256", "65,536", TRAINS),
        ("bfloat16", "bicubic", ":256", "65,536", ""),
        ("float16", "nearest", ":200, :4", "50,948", ""),
    ],
    ids=["its NaN reaches a loss", "nothing uses it", "a narrow crop"],
)
def test_a_stray_read_that_the_script_survives_is_found(diagnosis, dtype, mode, part, span, then):
    skip_unless_half_offsets_wrap()
    report = diagnosis(SURVIVES.format(dtype=dtype, mode=mode, part=part, y=1, then=then))
    assert (report.finding.kind, report.finding.tensor.label) == ("16-bit overflow", "`image`")
    assert "At 1 of its 2 positions" in report.finding.what and span in report.finding.what
    assert report.finding.sure and len(report.runs) == 1


@pytest.mark.parametrize(
    ("part", "y"),
    [(":128", 1), (":256", -0.5), (":256", "torch.nan")],
    ids=["the largest safe image", "the top of a large one", "a position that is NaN"],
)
def test_sampling_that_stays_inside_the_image_is_no_finding(diagnosis, part, y):
    skip_unless_half_offsets_wrap()
    source = SURVIVES.format(dtype="float16", mode="bilinear", part=part, y=y, then="")
    report = diagnosis(source, skip=list(SKIPPABLE))
    assert report.exit_code == 0, report
