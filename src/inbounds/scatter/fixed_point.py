"""Scatter-add for few channels: 64-bit integer atomics, whose order does not matter.

Addends are truncated to their pixel's unit (see `units`), and from there the sum is exact. They are
stored as multiples of four, so no addition touches a sum's two lowest bits. Those record that the
pixel received +inf (bit 0), -inf (bit 1) or NaN (both), as a float sum would.

A *part* is up to four channels of one image. Parts go through in chunks whose sums fit in the
cache, where the atomics are performed.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv, divmod32, starts_of
from inbounds.runtime.launch import callback, kernel, launch
from inbounds.scatter.lanes import from_lane, lane_of
from inbounds.scatter.records import PlaneSize
from inbounds.scatter.samples import Samples
from inbounds.scatter.units import choose_scales, count_patches, inverse, patch_of

INFINITY = tl.constexpr(float("inf"))
OUTSIDE = tl.constexpr(-1)
CACHE = 26 << 20  # bytes of sums that stay in an L2 cache
SMALLEST_CHUNK = 1 << 20
PART_CHANNELS = 4
ADD_BLOCK, BICUBIC_ADD_BLOCK = 256, 128
FINISH_BLOCK = 512

# The states of a block of points. Between these two: it is finite, and spread over several cells.
ONE_CELL_PER_WARP = tl.constexpr(0)
NOT_FINITE = tl.constexpr(2)


class Lines(NamedTuple):
    """Each thread's pixels: one tap along x, on each line that its point touches."""

    x: tl.tensor  # or OUTSIDE
    starts: tl.tuple  # each line's first pixel, or OUTSIDE
    patches: tl.tuple
    weights: tl.tuple


def write_sums(out: Tensor, samples: Samples, source: Tensor, peaks: Tensor) -> None:
    """`out` must be in planar layout, and `samples` must have footprints."""
    batch, pixels, channels = out.shape
    footprints, count = samples.footprints, source.shape[1]
    assert footprints is not None
    depth, height, width = samples.volume
    # At an edge, bicubic taps can fall on one pixel. Their weights' magnitudes add up to under 2.
    scales = choose_scales(peaks, samples, most_addends=count * (2 if footprints.taps > 2 else 1))

    parts_per_image = cdiv(channels, PART_CHANNELS)
    part_channels, parts = cdiv(channels, parts_per_image), batch * parts_per_image
    allowed = min(max(out.nbytes + source.nbytes, SMALLEST_CHUNK), CACHE)
    chunk = cdiv(parts, cdiv(parts, max(allowed // (8 * part_channels * pixels), 1)))
    sums = out.new_empty((chunk, part_channels, pixels), dtype=torch.int64).zero_()
    shared: dict[str, Any] = {
        "sums_ptr": sums,
        "scales_ptr": scales,
        "depth": depth,
        "height": height,
        "width": width,
        "CHANNELS": channels,
        "PART_CHANNELS": part_channels,
    }
    add_block = BICUBIC_ADD_BLOCK if footprints.taps > 2 else ADD_BLOCK
    for first in starts_of(parts, chunk):
        present = min(chunk, parts - first)
        launch(
            add_fixed_point_kernel,
            present * cdiv(count * footprints.taps, add_block),
            any_alignment=("source_ptr",),
            **shared,
            first_part=first,
            points_ptr=samples.records,
            source_ptr=source,
            source_batch_stride=source.stride(0),
            source_point_stride=source.stride(1),
            source_channel_stride=source.stride(2),
            count=count,
            READ=callback(footprints.read),
            FORMAT=samples.format,
            TAPS=footprints.taps,
            BLOCK_SIZE=add_block,
        )
        launch(
            finish_fixed_point_kernel,
            present * cdiv(pixels, FINISH_BLOCK),
            any_alignment=("out_ptr",),
            **shared,
            first_part=first,
            out_ptr=out,
            zero_again=int(first + chunk < parts),
            AXES=len(samples.size),
            INDEX=tl.uint32 if pixels < 2**31 else tl.int64,
            BLOCK_SIZE=FINISH_BLOCK,
        )


@triton.jit
def _image_and_first_channel(
    part: tl.tensor,
    CHANNELS: tl.constexpr,
    PART_CHANNELS: tl.constexpr,
) -> tl.tuple:
    PER_IMAGE: tl.constexpr = (CHANNELS + PART_CHANNELS - 1) // PART_CHANNELS
    return part // PER_IMAGE, part % PER_IMAGE * PART_CHANNELS


@triton.jit
def _lines_of(taps: tl.tuple, x_tap: tl.tensor, size: PlaneSize, TAPS: tl.constexpr) -> Lines:
    x, inside, weight = taps[0].indices[0], taps[0].inside[0], taps[0].weights[0]
    for tap in tl.static_range(1, TAPS):
        x = tl.where(x_tap == tap, taps[0].indices[tap], x)
        inside = tl.where(x_tap == tap, taps[0].inside[tap], inside)
        weight = tl.where(x_tap == tap, taps[0].weights[tap], weight)

    starts: tl.tuple = ()
    patches: tl.tuple = ()
    weights: tl.tuple = ()
    for line in tl.static_range(TAPS ** (len(taps) - 1)):
        y, exists = taps[1].indices[line % TAPS], taps[1].inside[line % TAPS]
        z, line_weight = tl.zeros_like(y), weight * taps[1].weights[line % TAPS]
        if len(taps) == 3:
            z = taps[2].indices[line // TAPS]
            exists &= taps[2].inside[line // TAPS]
            line_weight *= taps[2].weights[line // TAPS]
        start = (z * size.height.to(y.dtype) + y) * size.width.to(y.dtype)
        starts += (tl.where(exists, start, OUTSIDE),)
        patches += (patch_of(x, y, z, size),)
        weights += (line_weight,)
    return Lines(tl.where(inside, x, OUTSIDE), starts, patches, weights)


@triton.jit
def _to_fixed_point(units: tl.tensor) -> tl.tensor:
    return units.to(tl.int64) << 2


@triton.jit
def _by_warp_and_tap(value: tl.tensor, TAPS: tl.constexpr) -> tl.tensor:
    return tl.reshape(value, (value.shape[0] // 32, 32 // TAPS, TAPS))


@triton.jit
def _add_once_for_each_warp(
    sums_ptr: tl.tensor,
    pixels: tl.tensor,
    lines: Lines,
    addends: tl.tuple,
    TAPS: tl.constexpr,
) -> None:
    """Where a warp's points all share their pixels, it sums itself instead of queueing there."""
    LINES: tl.constexpr = len(lines.starts)
    for line in tl.static_range(LINES):
        inside = (lines.x != OUTSIDE) & (lines.starts[line] != OUTSIDE)
        pixel = tl.where(inside, lines.starts[line] + lines.x, OUTSIDE)
        pixel = tl.max(_by_warp_and_tap(pixel, TAPS), 1)
        for c in tl.static_range(len(addends) // LINES):
            total = tl.sum(_by_warp_and_tap(_to_fixed_point(addends[c * LINES + line]), TAPS), 1)
            tl.atomic_add(sums_ptr + c * pixels + pixel, total, pixel != OUTSIDE, sem="relaxed")


@triton.jit
def _add_with_neighbours(
    sums_ptr: tl.tensor,
    pixels: tl.tensor,
    lines: Lines,
    addends: tl.tuple,
    same_lines: tl.tensor,
    TAPS: tl.constexpr,
) -> None:
    """In a smooth warp each point's taps are the last point's, moved one pixel to the right.

    The last thread to have a pixel then adds for all the others, which saves most of the atomics
    and leaves the sum as it is.
    """
    LINES: tl.constexpr = len(lines.starts)
    BACK: tl.constexpr = TAPS - 1  # from a thread to the previous point's next tap
    lane, adds = lane_of(lines.x), lines.x != OUTSIDE
    if TAPS > 1:
        follows = same_lines & (lane % TAPS < BACK) & (from_lane(lines.x, lane - BACK) == lines.x)
        adds &= from_lane(follows.to(tl.int32), lane + BACK) == 0
        taken = follows.to(tl.int32)  # how many threads it adds for
        for _ in tl.static_range(1, BACK):
            taken = tl.where(follows, from_lane(taken, lane - BACK) + 1, 0)

    for c in tl.static_range(len(addends) // LINES):
        for line in tl.static_range(LINES):
            own = addends[c * LINES + line]
            total = _to_fixed_point(own)
            for other in tl.static_range(1, TAPS):
                theirs = from_lane(own, lane - other * BACK)
                total += _to_fixed_point(tl.where(other <= taken, theirs, 0.0))
            sum_ptr = sums_ptr + c * pixels + (lines.starts[line] + lines.x)
            tl.atomic_add(sum_ptr, total, adds & (lines.starts[line] != OUTSIDE), sem="relaxed")


@kernel
def add_fixed_point_kernel(
    sums_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    points_ptr: tl.tensor,
    source_ptr: tl.tensor,
    source_batch_stride: tl.int64,
    source_point_stride: tl.int64,
    source_channel_stride: tl.int64,
    count: tl.int64,
    depth: tl.int64,
    height: tl.int64,
    width: tl.int64,
    first_part: tl.int64,
    READ: tl.constexpr,
    FORMAT: tl.constexpr,
    TAPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PART_CHANNELS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """A block covers (point, tap along x), so that a point's taps on a line share a transaction."""
    size, pixels = PlaneSize(width, height, depth), depth * height * width
    part, block = divmod32(tl.program_id(0), tl.cdiv(count, BLOCK_SIZE // TAPS))
    sums_ptr += part * PART_CHANNELS * pixels
    image, first_channel = _image_and_first_channel(first_part + part, CHANNELS, PART_CHANNELS)
    point = block * (BLOCK_SIZE // TAPS) + tl.arange(0, BLOCK_SIZE) // TAPS
    mask = point < count
    point_source_ptr = source_ptr + image * source_batch_stride + point * source_point_stride
    values: tl.tuple = ()
    for c in tl.static_range(PART_CHANNELS):
        # A last part that is not full repeats a channel, whose sums nobody reads.
        channel = tl.minimum(first_channel + c, CHANNELS - 1)
        value = tl.load(point_source_ptr + channel * source_channel_stride, mask, other=0.0)
        values += (value.to(tl.float32),)
    taps = READ.function(points_ptr, image * count + point, mask, size, FORMAT)
    lines = _lines_of(taps, tl.arange(0, BLOCK_SIZE) % TAPS, size, TAPS)
    LINES: tl.constexpr = len(lines.starts)

    addends: tl.tuple = ()  # in units, for each channel and line
    finite = tl.full((BLOCK_SIZE,), 1, tl.int1)
    for c in tl.static_range(PART_CHANNELS):
        channel = tl.minimum(first_channel + c, CHANNELS - 1)
        channel_scales_ptr = scales_ptr + (image * CHANNELS + channel) * count_patches(size)
        is_finite = tl.abs(values[c]) < INFINITY
        finite &= is_finite
        for line in tl.static_range(LINES):
            inside = (lines.x != OUTSIDE) & (lines.starts[line] != OUTSIDE)
            scale = tl.load(channel_scales_ptr + lines.patches[line], inside, other=0.0)
            addends += (tl.where(is_finite, values[c], 0.0) * scale * scale * lines.weights[line],)

    lane = lane_of(point)
    same_lines = lane >= TAPS  # as the point before
    for line in tl.static_range(LINES):
        same_lines &= from_lane(lines.starts[line], lane - TAPS) == lines.starts[line]
    same_pixels = (lane < TAPS) | (same_lines & (from_lane(lines.x, lane - TAPS) == lines.x))
    state = tl.max(tl.where(finite, (~same_pixels).to(tl.int32), NOT_FINITE))

    if state == ONE_CELL_PER_WARP:
        _add_once_for_each_warp(sums_ptr, pixels, lines, addends, TAPS)
    else:
        _add_with_neighbours(sums_ptr, pixels, lines, addends, same_lines, TAPS)

    if state == NOT_FINITE:
        for c in tl.static_range(PART_CHANNELS):
            for line in tl.static_range(LINES):
                inside = (lines.x != OUTSIDE) & (lines.starts[line] != OUTSIDE)
                sign = values[c] * lines.weights[line]
                flags = tl.where(sign > 0, 1, tl.where(sign < 0, 2, 3)).to(tl.int64)
                sum_ptr = sums_ptr + c * pixels + (lines.starts[line] + lines.x)
                tl.atomic_or(
                    sum_ptr, flags, inside & ~(tl.abs(values[c]) < INFINITY), sem="relaxed"
                )


@kernel
def finish_fixed_point_kernel(
    out_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    depth: tl.int64,
    height: tl.int64,
    width: tl.int64,
    first_part: tl.int64,
    zero_again: tl.int32,  # for the next chunk
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    CHANNELS: tl.constexpr,
    PART_CHANNELS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Turns a chunk's sums into floats."""
    size, pixels = PlaneSize(width, height, depth), depth * height * width
    # Backwards, because the end of what the last kernel wrote is still in the cache.
    part, block = divmod32(tl.num_programs(0) - 1 - tl.program_id(0), tl.cdiv(pixels, BLOCK_SIZE))
    sums_ptr += part * PART_CHANNELS * pixels
    image, first_channel = _image_and_first_channel(first_part + part, CHANNELS, PART_CHANNELS)
    pixel = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = pixel < pixels
    line = pixel.to(INDEX) // width.to(INDEX)
    z = line // height.to(INDEX) if AXES == 3 else tl.zeros_like(line)
    patch = patch_of(pixel.to(INDEX) - line * width.to(INDEX), line - z * height.to(INDEX), z, size)

    values: tl.tuple = ()
    for c in tl.static_range(PART_CHANNELS):
        plane = image * CHANNELS + tl.minimum(first_channel + c, CHANNELS - 1)
        unit = inverse(tl.load(scales_ptr + plane * count_patches(size) + patch.to(tl.int64), mask))
        total = tl.load(sums_ptr + c * pixels + pixel, mask, other=0)
        value = (total >> 2).to(tl.float32) * unit * unit
        value += tl.where((total & 1) != 0, INFINITY, 0.0)
        values += (value - tl.where((total & 2) != 0, INFINITY, 0.0),)

    for c in tl.static_range(PART_CHANNELS):
        plane_ptr = out_ptr + (image * CHANNELS + first_channel + c) * pixels
        tl.store(plane_ptr + pixel, values[c], mask & (first_channel + c < CHANNELS))
    if zero_again:
        tl.debug_barrier()  # in case another thread has loaded what this one stores
        for c in tl.static_range(PART_CHANNELS):
            tl.store(sums_ptr + c * pixels + pixel, 0, mask)
