"""Scatter-add for few channels: 64-bit integer atomics, whose order does not matter.

Each channel of each plane gets its own power-of-two unit, the finest at which no sum can overflow.
Addends are truncated to that unit, and from there the sum is exact. With n samples on the plane and
m the largest magnitude among their gradients, the unit is at most n * m * 2^-58.

Addends are multiples of four, so no addition touches a sum's two lowest bits. Those record that the
pixel received +inf (bit 0), -inf (bit 1) or NaN (both), as a float sum would.

Images go through in chunks whose sums fit in the cache, where the atomics are performed.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv, divmod32
from inbounds.kernels.layout import element_offset, is_planar
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.lanes import from_lane, lane_of
from inbounds.scatter.records import NO_KEY, PlaneSize, corner_share, padded_index
from inbounds.scatter.samples import Samples

INFINITY = tl.constexpr(float("inf"))
CACHE = 26 << 20  # bytes of sums that stay in an L2 cache
MEASURE_BLOCK = 1024
ADD_BLOCK = 256
FINISH_BLOCK = 128

# The states of a block of samples. Between these two: it is finite, and spread over several cells.
ONE_CELL_PER_WARP = tl.constexpr(0)
NOT_FINITE = tl.constexpr(2)


def write_sums(out: Tensor, samples: Samples, source: Tensor) -> None:
    batch, groups, count = samples.shape
    _, pixels, channels = out.shape
    _, height, width = samples.volume

    # For each channel of each image, the bits of the largest mean magnitude in a block.
    largest = out.new_zeros((batch, channels), dtype=torch.int32)
    addends = {
        **samples.read_arguments(),
        **samples.plane_constants(channels),
        "source_ptr": source,
        "largest_ptr": largest,
        "count": count,
        "SOURCE_PLANAR": is_planar(source),
    }
    blocks = cdiv(count, MEASURE_BLOCK)
    launch(measure_addends_kernel, batch * groups * blocks, **addends, BLOCK_SIZE=MEASURE_BLOCK)

    headroom = (blocks * MEASURE_BLOCK - 1).bit_length()
    images_in_cache = max(CACHE // (8 * channels * samples.cells), 1)
    chunk = cdiv(batch, cdiv(batch, images_in_cache))
    sums = out.new_empty((chunk, channels, samples.cells), dtype=torch.int64)
    for first in range(0, batch, chunk):
        images = min(chunk, batch - first)
        sums[:images].zero_()
        launch(
            add_fixed_point_kernel,
            images * groups * cdiv(count * (2 if samples.axes else 1), ADD_BLOCK),
            **addends,
            sums_ptr=sums,
            cells=samples.cells,
            first_image=first,
            headroom=headroom,
            BLOCK_SIZE=ADD_BLOCK,
        )
        launch(
            finish_fixed_point_kernel,
            images * cdiv(pixels, FINISH_BLOCK),
            out_ptr=out,
            largest_ptr=largest,
            pixels=pixels,
            height=height,
            width=width,
            sums_ptr=sums,
            cells=samples.cells,
            first_image=first,
            headroom=headroom,
            AXES=samples.axes,
            GROUPS=groups,
            CHANNELS=channels // groups,
            OUT_PLANAR=is_planar(out),
            BLOCK_SIZE=FINISH_BLOCK,
        )


@triton.jit
def _scale(largest_ptr: tl.tensor, headroom: tl.tensor, INVERSE: tl.constexpr) -> tl.tuple:
    """Units per 1.0 (or its inverse), as two float32 factors because one could overflow.

    A block's mean is below 2^(exponent + 1), so the plane's total is below
    2^(exponent + 1 + headroom). That is mapped to 2^60, which leaves two flag bits and a sign.
    """
    exponent = (tl.load(largest_ptr) >> 23) - 127
    shift = (-1 if INVERSE else 1) * (59 - exponent - headroom)
    half = shift >> 1
    first = ((half + 127) << 23).to(tl.float32, bitcast=True)
    second = ((shift - half + 127) << 23).to(tl.float32, bitcast=True)
    return first, second


@triton.jit
def _load_addends(
    source_ptr: tl.tensor,
    plane: tl.tensor,
    sample: tl.tensor,
    mask: tl.tensor,
    count: tl.tensor,
    weight: tl.tensor,
    REPEAT: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PLANAR: tl.constexpr,
) -> tl.tuple:
    """For each channel, what these samples have to spread over their pixels."""
    image, group = divmod32(plane, GROUPS)
    row, rows = sample // REPEAT, count // REPEAT
    values: tl.tuple = ()
    for c in tl.static_range(CHANNELS):
        offset = element_offset(image, row, group * CHANNELS + c, rows, GROUPS * CHANNELS, PLANAR)
        values += (tl.load(source_ptr + offset, mask, other=0.0).to(tl.float32) * weight,)
    return values


@triton.jit
def _to_fixed_point(units: tl.tensor) -> tl.tensor:
    return units.to(tl.int64) << 2


@triton.jit
def _line_offset(LINE: tl.constexpr, height: tl.tensor, width: tl.tensor) -> tl.tensor:
    """From a sample's first line of pixels to another. LINE's bits step along y and z."""
    return ((LINE & 1) + (LINE >> 1) * (height + 2)) * (width + 2)


@triton.jit
def _by_warp_and_side(value: tl.tensor, SIDES: tl.constexpr) -> tl.tensor:
    return tl.reshape(value, (value.shape[0] // 32, 32 // SIDES, SIDES))


@kernel
def measure_addends_kernel(
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    source_ptr: tl.tensor,
    largest_ptr: tl.tensor,
    count: tl.int64,
    depth: tl.int64,
    height: tl.int64,
    width: tl.int64,
    READ: tl.constexpr,
    FORMAT: tl.constexpr,
    AXES: tl.constexpr,
    REPEAT: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    SOURCE_PLANAR: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    # Backwards, because the end of what the last kernel read is still in the cache.
    program = tl.num_programs(0) - 1 - tl.program_id(0)
    plane, block = divmod32(program, tl.cdiv(count, BLOCK_SIZE))
    sample = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask, size = sample < count, PlaneSize(width, height, depth)
    key, record = READ(keys_ptr, records_ptr, plane * count + sample, mask, size, FORMAT)
    weight = record.weight
    values = _load_addends(
        source_ptr, plane, sample, mask, count, weight, REPEAT, GROUPS, CHANNELS, SOURCE_PLANAR
    )

    for c in tl.static_range(CHANNELS):
        magnitude = tl.abs(values[c])
        magnitude = tl.where((key != NO_KEY) & (magnitude < INFINITY), magnitude, 0.0)
        mean = tl.sum(magnitude * (1.0 / BLOCK_SIZE))
        # Floats that are not negative compare as their bits do.
        bits = mean.to(tl.int32, bitcast=True)
        tl.atomic_max(largest_ptr + plane * CHANNELS + c, bits, sem="relaxed")


@kernel
def add_fixed_point_kernel(
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    source_ptr: tl.tensor,
    largest_ptr: tl.tensor,
    count: tl.int64,
    depth: tl.int64,
    height: tl.int64,
    width: tl.int64,
    sums_ptr: tl.tensor,
    cells: tl.int64,
    first_image: tl.int64,
    headroom: tl.int32,
    READ: tl.constexpr,
    FORMAT: tl.constexpr,
    AXES: tl.constexpr,
    REPEAT: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    SOURCE_PLANAR: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """A block covers (sample, left or right side), so that both sides share a transaction."""
    SIDES: tl.constexpr = 2 if AXES > 0 else 1
    plane, block = divmod32(tl.program_id(0), tl.cdiv(count, BLOCK_SIZE // SIDES))
    sums_ptr += plane * CHANNELS * cells
    plane += first_image * GROUPS
    sample = block * (BLOCK_SIZE // SIDES) + tl.arange(0, BLOCK_SIZE) // SIDES
    side = tl.arange(0, BLOCK_SIZE) % SIDES
    mask, size = sample < count, PlaneSize(width, height, depth)
    key, record = READ(keys_ptr, records_ptr, plane * count + sample, mask, size, FORMAT)
    weight = record.weight
    values = _load_addends(
        source_ptr, plane, sample, mask, count, weight, REPEAT, GROUPS, CHANNELS, SOURCE_PLANAR
    )
    valid = key != NO_KEY
    pixel = tl.where(valid, key + side, NO_KEY)  # in the padded plane
    lane = lane_of(key)

    shares: tl.tuple = ()  # for each line of pixels that a sample touches
    for left in tl.static_range(0, 1 << AXES, 2):
        share = corner_share(record.fractions, left, AXES)
        if AXES > 0:
            share = tl.where(side == 1, corner_share(record.fractions, left + 1, AXES), share)
        shares += (share,)

    units: tl.tuple = ()  # for each channel
    finite = tl.full((BLOCK_SIZE,), 1, tl.int1)
    for c in tl.static_range(CHANNELS):
        scale, more_scale = _scale(largest_ptr + plane * CHANNELS + c, headroom, INVERSE=False)
        value = tl.where(valid, values[c], 0.0)
        finite &= tl.abs(value) < INFINITY
        units += (tl.where(tl.abs(value) < INFINITY, value, 0.0) * scale * more_scale,)
    state = tl.max(tl.where(finite, (from_lane(key, lane - 1) != key).to(tl.int32), NOT_FINITE))

    if state == ONE_CELL_PER_WARP:  # a warp sums itself, instead of queueing at that cell
        for c in tl.static_range(CHANNELS):
            for line in tl.static_range(len(shares)):
                addends = _to_fixed_point(units[c] * shares[line])
                total = tl.sum(_by_warp_and_side(addends, SIDES), 1)
                warp_pixel = tl.max(_by_warp_and_side(pixel, SIDES), 1)
                warp_ptr = sums_ptr + c * cells + _line_offset(line, height, width) + warp_pixel
                tl.atomic_add(warp_ptr, total, warp_pixel != NO_KEY, sem="relaxed")
    else:
        # In a smooth warp a sample's right-hand pixels are the next sample's left-hand ones. That
        # one then adds both shares at once, which halves the atomics and leaves the sum as it is.
        adds = valid
        if AXES > 0:
            takes_over = (side == 0) & (from_lane(pixel, lane - 1) == pixel) & (lane > 0)
            adds &= (side == 0) | (from_lane(pixel, lane + 1) != pixel) | (lane == 31)
        for c in tl.static_range(CHANNELS):
            for line in tl.static_range(len(shares)):
                own = units[c] * shares[line]
                addend = _to_fixed_point(own)
                if AXES > 0:
                    addend += _to_fixed_point(tl.where(takes_over, from_lane(own, lane - 1), 0.0))
                sum_ptr = sums_ptr + c * cells + _line_offset(line, height, width) + pixel
                tl.atomic_add(sum_ptr, addend, adds, sem="relaxed")

    if state == NOT_FINITE:
        for c in tl.static_range(CHANNELS):
            not_finite = valid & ~(tl.abs(values[c]) < INFINITY)
            for line in tl.static_range(len(shares)):
                sign = values[c] * shares[line]
                flags = tl.where(sign > 0, 1, tl.where(sign < 0, 2, 3)).to(tl.int64)
                sum_ptr = sums_ptr + c * cells + _line_offset(line, height, width) + pixel
                tl.atomic_or(sum_ptr, flags, not_finite, sem="relaxed")


@kernel
def finish_fixed_point_kernel(
    out_ptr: tl.tensor,
    largest_ptr: tl.tensor,
    pixels: tl.int64,
    height: tl.int64,
    width: tl.int64,
    sums_ptr: tl.tensor,
    cells: tl.int64,
    first_image: tl.int64,
    headroom: tl.int32,
    AXES: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    OUT_PLANAR: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Turns a chunk's sums into floats, and drops the padding."""
    ALL_CHANNELS: tl.constexpr = GROUPS * CHANNELS
    program = tl.num_programs(0) - 1 - tl.program_id(0)
    image, block = divmod32(program, tl.cdiv(pixels, BLOCK_SIZE))
    sums_ptr += image * ALL_CHANNELS * cells
    image += first_image
    pixel = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = pixel < pixels
    key = pixel
    if AXES > 0:
        line = pixel // width
        z = line // height if AXES == 3 else 0
        key = padded_index(pixel - line * width, line - z * height, z, height, width, AXES)

    for first in range(0, ALL_CHANNELS, CHANNELS):
        values: tl.tuple = ()
        for c in tl.static_range(CHANNELS):
            channel_ptr = largest_ptr + image * ALL_CHANNELS + first + c
            scale, more_scale = _scale(channel_ptr, headroom, INVERSE=True)
            total = tl.load(sums_ptr + (first + c) * cells + key, mask, other=0)
            value = (total >> 2).to(tl.float32) * scale * more_scale
            value += tl.where((total & 1) != 0, INFINITY, 0.0)
            values += (value - tl.where((total & 2) != 0, INFINITY, 0.0),)
        for c in tl.static_range(CHANNELS):
            offset = element_offset(image, pixel, first + c, pixels, ALL_CHANNELS, OUT_PLANAR)
            tl.store(out_ptr + offset, values[c], mask)
