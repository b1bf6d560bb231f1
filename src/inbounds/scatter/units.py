"""The units of `fixed_point`'s sums: one for each channel of each *patch*, 16 pixels on a side.

A patch's unit is the finest power of four at which no sum can overflow, given the *peak*: the
largest gradient that lands in that patch or one beside it. With n points on the image and m that
peak, the unit is at most n * m * 2^-58, or twice that for bicubic sampling. So a large gradient
costs its neighbours some precision, and costs nothing to a pixel 35 or more away along any axis.

An operator finds the peaks with `find_runs` and `note_peaks`, in a kernel of its own that reads
the gradient anyway.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.lanes import from_lane, lane_of
from inbounds.scatter.records import PlaneSize
from inbounds.scatter.samples import Samples

PATCH_BITS = tl.constexpr(4)
PATCH = tl.constexpr(1 << PATCH_BITS.value)
NO_PATCH = tl.constexpr(-1)
NOT_FINITE = tl.constexpr(0xFF)  # an exponent field
BLOCK_SIZE = 256


class Runs(NamedTuple):
    """Neighbouring points mostly land in one patch, and then one of them speaks for the rest."""

    patch: tl.tensor
    leads: tl.tensor
    same_patch: tl.tuple  # as the point 1, 2, 4 and 8 lanes further on


def new_peaks(like: Tensor, samples: Samples, channels: int) -> Tensor:
    """Zeros, for each channel of each patch. A peak is kept as float32's exponent field."""
    patches = math.prod(cdiv(length, PATCH.value) for length in samples.size)
    return like.new_empty((samples.shape[0], channels, patches), dtype=torch.int32).zero_()


def choose_scales(peaks: Tensor, samples: Samples, most_addends: int) -> Tensor:
    """For each peak, the square root of the units in 1.0. Float32 could not hold the square."""
    scales = torch.empty_like(peaks, dtype=torch.float32)
    depth, height, width = samples.volume
    launch(
        choose_scales_kernel,
        cdiv(peaks.numel(), BLOCK_SIZE),
        peaks_ptr=peaks,
        scales_ptr=scales,
        total=peaks.numel(),
        depth=depth,
        height=height,
        width=width,
        headroom=(most_addends - 1).bit_length(),
        AXES=len(samples.size),
        BLOCK_SIZE=BLOCK_SIZE,
        num_warps=8,
    )
    return scales


@triton.jit
def patches_along(length: tl.tensor) -> tl.tensor:
    return (length + (PATCH - 1)) >> PATCH_BITS


@triton.jit
def count_patches(size: PlaneSize) -> tl.tensor:
    return patches_along(size.width) * patches_along(size.height) * patches_along(size.depth)


@triton.jit
def patch_of(x: tl.tensor, y: tl.tensor, z: tl.tensor, size: PlaneSize) -> tl.tensor:
    columns, rows = patches_along(size.width).to(x.dtype), patches_along(size.height).to(x.dtype)
    return ((z >> PATCH_BITS) * rows + (y >> PATCH_BITS)) * columns + (x >> PATCH_BITS)


@triton.jit
def find_runs(taps: tl.tuple, size: PlaneSize) -> Runs:
    """For a block of points with these `AxisTaps`. All of a point's taps are near its first."""
    nearest: tl.tuple = ()
    touches = tl.full(taps[0].indices[0].shape, 1, tl.int1)
    for axis in tl.static_range(len(taps)):
        first, any_inside = taps[axis].indices[0], taps[axis].inside[0]
        for tap in tl.static_range(1, len(taps[axis].inside)):
            any_inside |= taps[axis].inside[tap]
        touches &= any_inside
        nearest += (tl.maximum(first, 0),)
    z = nearest[len(taps) - 1] * (len(taps) - 2)
    patch = tl.where(touches, patch_of(nearest[0], nearest[1], z, size), NO_PATCH)

    lane = lane_of(patch)
    same_patch: tl.tuple = ()
    for bit in tl.static_range(4):
        same_patch += (from_lane(patch, lane + (1 << bit)) == patch,)
    leads = touches & ((from_lane(patch, lane - 1) != patch) | (lane % 16 == 0))
    return Runs(patch, leads, same_patch)


@triton.jit
def note_peaks(
    peaks_ptr: tl.tensor,
    patches: tl.tensor,
    runs: Runs,
    gradients: tl.tuple,
    channels: tl.tensor,
) -> None:
    """Raise the peaks of the next channels, of which there are at most `channels`."""
    # A load is much cheaper than an atomic. If its value is stale, it is only too low.
    peaks: tl.tuple = ()
    for c in tl.static_range(len(gradients)):
        peak_ptr = peaks_ptr + c * patches + runs.patch
        peaks += (tl.load(peak_ptr, runs.leads & (c < channels), other=NOT_FINITE),)

    for c in tl.static_range(len(gradients)):
        exponent = gradients[c].to(tl.int32, bitcast=True) >> 23 & 0xFF
        exponent = tl.where(exponent == NOT_FINITE, 0, exponent)
        for bit in tl.static_range(4):
            further = from_lane(exponent, lane_of(exponent) + (1 << bit))
            exponent = tl.where(runs.same_patch[bit], tl.maximum(exponent, further), exponent)
        peak_ptr = peaks_ptr + c * patches + runs.patch
        tl.atomic_max(peak_ptr, exponent, exponent > peaks[c], sem="relaxed")


@triton.jit
def inverse(scale: tl.tensor) -> tl.tensor:
    """Of a power of two."""
    return ((254 << 23) - scale.to(tl.int32, bitcast=True)).to(tl.float32, bitcast=True)


@kernel
def choose_scales_kernel(
    peaks_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    total: tl.int64,
    depth: tl.int64,
    height: tl.int64,
    width: tl.int64,
    headroom: tl.int32,
    AXES: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    columns, rows, layers = patches_along(width), patches_along(height), patches_along(depth)
    x, y, z = index % columns, index // columns % rows, index // (columns * rows) % layers

    peak = tl.zeros((BLOCK_SIZE,), tl.int32)
    for dz in range(2 - AXES, AXES - 1):
        for dy in tl.static_range(-1, 2):
            for dx in tl.static_range(-1, 2):
                exists = (index < total) & (x + dx >= 0) & (x + dx < columns)
                exists &= (y + dy >= 0) & (y + dy < rows) & (z + dz >= 0) & (z + dz < layers)
                beside = index + (dz * rows + dy) * columns + dx
                peak = tl.maximum(peak, tl.load(peaks_ptr + beside, exists, other=0))

    # An addend is below 2^(peak - 126), so a sum is below 2^(peak - 126 + headroom). That may
    # become 2^61, which leaves room for two flags and a sign.
    half_shift = (61 + 126 - peak - headroom) >> 1
    scale = ((half_shift + 127) << 23).to(tl.float32, bitcast=True)
    tl.store(scales_ptr + index, scale, index < total)
