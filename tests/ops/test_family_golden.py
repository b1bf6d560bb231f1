"""Deformable attention and DCNv3, against what the real extensions gave on a GPU."""

import json
from functools import partial

import pytest
import torch

import inbounds
from inbounds.patching.family.dcnv4 import FlashDeformAttnFunction
from tests.support import DEVICES, assert_close, evaluate, golden

DTYPES = ["float32", "float64"]
COORDINATES = 4 * 4 * 2  # of a head's points, which its scores follow when they are packed


def check(function, data, names, device, dtype):
    inputs = [data[name].to(device, getattr(torch, dtype)) for name in names]
    expected = [data[f"{dtype}/output"], *(data[f"{dtype}/grad_{name}"] for name in names)]
    assert_close(evaluate(function, inputs, data["grad_output"]), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", ["four levels", "odd sizes"])
def test_attention_matches_deformable_detrs(target, case, dtype):
    data = golden("family", f"attention/{case}/")

    def attend(value, *points):
        levels = data["shapes"], data["starts"]
        return inbounds.ms_deform_attn(value, *levels, *points, backend=target.backend)

    check(attend, data, ("value", "locations", "weights"), target.device, dtype)


def packed_attention(device, images):
    data = golden("family", "attention/four levels/")
    packed = torch.cat([data["locations"].flatten(3), data["weights"].flatten(3)], 3)

    def attend(value, packed):
        return FlashDeformAttnFunction.apply(value, data["shapes"], data["starts"], packed, 64, 4)

    inputs = [data["value"][images].to(device), packed.to(device)]
    return evaluate(attend, inputs, data["grad_output"])


@pytest.mark.parametrize("device", DEVICES)
def test_packed_attention_matches_dcnv4s_on_one_image_at_a_time(device):
    """The second image's scores are left to the next test."""

    def parts(output, grad_value, grad_packed):
        return [output, grad_value, grad_packed[..., :COORDINATES], grad_packed[0]]

    want = golden("family", "flash/")
    expected = parts(want["output"], want["grad_value"], want["grad_packed"])
    assert_close(parts(*packed_attention(device, [0, 1])), expected)


def test_dcnv4s_score_gradients_differ_only_by_what_it_leaves_unwritten():
    """It skips a point outside its level, and its softmax then reads that point's gradient.

    Whatever is there shifts each other score's gradient by one amount, times that score's weight.
    """
    data = golden("family", "attention/four levels/")
    sizes = data["shapes"].flip(1)[:, None]
    pixels = data["locations"] * sizes - 0.5
    inside = ((pixels > -1) & (pixels < sizes)).all(-1).flatten(3)

    theirs, ours = golden("family", "flash/")["grad_packed"], packed_attention("cpu", [0, 1])[2]
    shifts = (theirs - ours)[..., COORDINATES:] / data["weights"].flatten(3).softmax(3)
    lowest = shifts.where(inside, torch.inf).amin(3)
    highest = shifts.where(inside, -torch.inf).amax(3)
    assert (highest - lowest).max() < 1e-3 and lowest.abs().max() > 0.1
    assert inside.all(3).any() and shifts[inside.all(3)].abs().max() < 1e-3


def test_dcnv4s_packed_attention_reads_both_images_of_that_batch_from_the_first():
    """All 14 queries share a thread block, which takes its image from the first of them."""
    batched = golden("family", "flash/")["batched_output"]
    assert_close(packed_attention("cpu", [0, 0])[:1], [batched])
    assert not torch.allclose(packed_attention("cpu", [0, 1])[0], batched, atol=0.1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", ["plain", "strided", "no centre", "oblong"])
def test_dcnv3_matches_internimages(target, case, dtype):
    data = golden("family", f"dcnv3/{case}/")
    dcnv3 = partial(inbounds.dcnv3, **json.loads(data["options"]), backend=target.backend)
    check(dcnv3, data, ("input", "offset", "mask"), target.device, dtype)
