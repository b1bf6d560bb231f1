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

from inbounds.kernels.layout import element, is_planar, unravel
from inbounds.runtime.launch import cdiv, kernel, launch
from inbounds.scatter.lanes import from_lane, lane_of
from inbounds.scatter.samples import DEAD, Samples, corner_share, padded_index

INFINITY = tl.constexpr(float("inf"))
NOT_FINITE = tl.constexpr(2)
CACHE = 26 << 20  # bytes of sums that stay in an L2 cache
MEASURE_BLOCK = 1024
ADD_BLOCK = 256
FINISH_BLOCK = 128


def add(samples: Samples, source: Tensor, out: Tensor) -> None:
    batch, groups, count = samples.shape
    _, pixels, channels = out.shape
    constants = samples.constants(channels)
    constants |= {"READ": samples.read, "SOURCE_PLANAR": is_planar(source)}
    blocks, cells, volume = cdiv(count, MEASURE_BLOCK), samples.cells, samples.volume
    # For each channel of each image, the bits of the largest mean magnitude in a block.
    largest = out.new_zeros((batch, channels), dtype=torch.int32)
    arguments = (samples.keys, samples.records, source, largest, count, *volume)
    programs = batch * groups * blocks
    launch(measure_addends_kernel, programs, *arguments, **constants, BLOCK=MEASURE_BLOCK)

    headroom = (blocks * MEASURE_BLOCK - 1).bit_length()
    programs = groups * cdiv(count * (2 if samples.axes else 1), ADD_BLOCK)
    step = cdiv(batch, cdiv(batch, max(CACHE // (8 * channels * cells), 1)))
    sums = out.new_empty((step, channels, cells), dtype=torch.int64)
    for first in range(0, batch, step):
        images, chunk = min(step, batch - first), (sums, cells, first, headroom)
        sums[:images].zero_()
        launch(
            add_fixed_point_kernel, images * programs, *arguments, *chunk, **constants,
            BLOCK=ADD_BLOCK,
        )  # fmt: skip
        launch(
            finish_fixed_point_kernel, images * cdiv(pixels, FINISH_BLOCK), out, largest, pixels,
            *volume[1:], *chunk, AXES=samples.axes, GROUPS=groups, CHANNELS=channels // groups,
            OUT_PLANAR=is_planar(out), BLOCK=FINISH_BLOCK,
        )  # fmt: skip


@triton.jit
def _scale(largest: tl.tensor, headroom: tl.tensor, SIGN: tl.constexpr) -> tl.tuple:
    """Units per 1.0 (or its inverse), as two float32 factors because one could overflow.

    A block's mean is below 2^(exponent + 1), so the plane's total is below
    2^(exponent + 1 + headroom). That is mapped to 2^60, which leaves two flag bits and a sign.
    """
    exponent = (tl.load(largest) >> 23) - 127
    shift = SIGN * (59 - exponent - headroom)
    half = shift >> 1
    first = ((half + 127) << 23).to(tl.float32, bitcast=True)
    second = ((shift - half + 127) << 23).to(tl.float32, bitcast=True)
    return first, second


@triton.jit
def _addends(
    source: tl.tensor, plane: tl.tensor, sample: tl.tensor, mask: tl.tensor, count: tl.tensor,
    weight: tl.tensor, REPEAT: tl.constexpr, GROUPS: tl.constexpr, CHANNELS: tl.constexpr,
    PLANAR: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """For each channel, what these samples have to spread over their pixels."""
    image, group = unravel(plane, GROUPS)
    row, rows = sample // REPEAT, count // REPEAT
    values: tl.tuple = ()
    for c in tl.static_range(CHANNELS):
        at = element(image, row, group * CHANNELS + c, rows, GROUPS * CHANNELS, PLANAR)
        values += (tl.load(source + at, mask, other=0.0).to(tl.float32) * weight,)
    return values


@triton.jit
def _in_units(value: tl.tensor, scale: tl.tuple) -> tl.tensor:
    return tl.where(tl.abs(value) < INFINITY, value, 0.0) * scale[0] * scale[1]


@triton.jit
def _addend(units: tl.tensor) -> tl.tensor:
    return units.to(tl.int64) << 2


@triton.jit
def _step(LINE: tl.constexpr, height: tl.tensor, width: tl.tensor) -> tl.tensor:
    """From a sample's first line of pixels to another. LINE's bits step along y and z."""
    return ((LINE & 1) + (LINE >> 1) * (height + 2)) * (width + 2)


@triton.jit
def _by_side(value: tl.tensor, SIDES: tl.constexpr) -> tl.tensor:
    return tl.reshape(value, (value.shape[0] // 32, 32 // SIDES, SIDES))


@kernel
def measure_addends_kernel(
    keys: tl.tensor, records: tl.tensor, source: tl.tensor, largest: tl.tensor,
    count: tl.int64, depth: tl.int64, height: tl.int64, width: tl.int64,
    AXES: tl.constexpr, FORM: tl.constexpr, REPEAT: tl.constexpr, GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr, READ: tl.constexpr, SOURCE_PLANAR: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    # Backwards, because the end of what the last kernel read is still in the cache.
    plane, block = unravel(tl.num_programs(0) - 1 - tl.program_id(0), tl.cdiv(count, BLOCK))
    sample = block * BLOCK + tl.arange(0, BLOCK)
    real = sample < count
    key, record = READ(keys, records, plane * count + sample, real, (width, height, depth), FORM)
    values = _addends(
        source, plane, sample, real, count, record[3], REPEAT, GROUPS, CHANNELS, SOURCE_PLANAR
    )
    for c in tl.static_range(CHANNELS):
        size = tl.abs(values[c])
        mean = tl.sum(tl.where((key != DEAD) & (size < INFINITY), size, 0.0) * (1.0 / BLOCK))
        # Floats that are not negative compare as their bits do.
        bits = mean.to(tl.int32, bitcast=True)
        tl.atomic_max(largest + plane * CHANNELS + c, bits, sem="relaxed")


@kernel
def add_fixed_point_kernel(
    keys: tl.tensor, records: tl.tensor, source: tl.tensor, largest: tl.tensor,
    count: tl.int64, depth: tl.int64, height: tl.int64, width: tl.int64,
    sums: tl.tensor, cells: tl.int64, skipped: tl.int64, headroom: tl.int32,
    AXES: tl.constexpr, FORM: tl.constexpr, REPEAT: tl.constexpr, GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr, READ: tl.constexpr, SOURCE_PLANAR: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A block runs over (sample, left or right side), so that both sides share a transaction."""
    SIDES: tl.constexpr = 2 if AXES > 0 else 1
    plane, block = unravel(tl.program_id(0), tl.cdiv(count, BLOCK // SIDES))
    sums += plane * CHANNELS * cells
    plane += skipped * GROUPS
    sample = block * (BLOCK // SIDES) + tl.arange(0, BLOCK) // SIDES
    side = tl.arange(0, BLOCK) % SIDES
    real = sample < count
    key, record = READ(keys, records, plane * count + sample, real, (width, height, depth), FORM)
    values = _addends(
        source, plane, sample, real, count, record[3], REPEAT, GROUPS, CHANNELS, SOURCE_PLANAR
    )
    live, cell = key != DEAD, tl.where(key != DEAD, key + side, DEAD)
    lane = lane_of(key)
    shares: tl.tuple = ()  # for each line of pixels that a sample touches
    for left in tl.static_range(0, 1 << AXES, 2):
        share = corner_share(record, left, AXES)
        if AXES > 0:
            share = tl.where(side == 1, corner_share(record, left + 1, AXES), share)
        shares += (share,)
    units: tl.tuple = ()
    finite = tl.full((BLOCK,), 1, tl.int1)
    for c in tl.static_range(CHANNELS):
        scale = _scale(largest + plane * CHANNELS + c, headroom, 1)
        value = tl.where(live, values[c], 0.0)
        finite &= tl.abs(value) < INFINITY
        units += (_in_units(value, scale),)
    state = tl.max(tl.where(finite, (from_lane(key, lane - 1) != key).to(tl.int32), NOT_FINITE))

    if state == 0:  # each warp sits on one cell, and sums itself instead of queueing there
        for c in tl.static_range(CHANNELS):
            for line in tl.static_range(len(shares)):
                total = tl.sum(_by_side(_addend(units[c] * shares[line]), SIDES), 1)
                only = tl.max(_by_side(cell, SIDES), 1)
                at = sums + c * cells + _step(line, height, width) + only
                tl.atomic_add(at, total, only != DEAD, sem="relaxed")
    else:
        # In a smooth warp a sample's right-hand pixels are the next sample's left-hand ones. That
        # one then adds both shares at once, which halves the atomics and leaves the sum as it is.
        adds = live
        if AXES > 0:
            takes = (side == 0) & (from_lane(cell, lane - 1) == cell) & (lane > 0)
            adds &= (side == 0) | (from_lane(cell, lane + 1) != cell) | (lane == 31)
        for c in tl.static_range(CHANNELS):
            for line in tl.static_range(len(shares)):
                mine = units[c] * shares[line]
                addend = _addend(mine)
                if AXES > 0:
                    addend += _addend(tl.where(takes, from_lane(mine, lane - 1), 0.0))
                to = sums + c * cells + _step(line, height, width) + cell
                tl.atomic_add(to, addend, adds, sem="relaxed")

    if state == NOT_FINITE:
        for c in tl.static_range(CHANNELS):
            wild = live & ~(tl.abs(values[c]) < INFINITY)
            for line in tl.static_range(len(shares)):
                sign = values[c] * shares[line]
                flags = tl.where(sign > 0, 1, tl.where(sign < 0, 2, 3)).to(tl.int64)
                to = sums + c * cells + _step(line, height, width) + cell
                tl.atomic_or(to, flags, wild, sem="relaxed")


@kernel
def finish_fixed_point_kernel(
    out: tl.tensor, largest: tl.tensor, pixels: tl.int64, height: tl.int64, width: tl.int64,
    sums: tl.tensor, cells: tl.int64, skipped: tl.int64, headroom: tl.int32,
    AXES: tl.constexpr, GROUPS: tl.constexpr, CHANNELS: tl.constexpr, OUT_PLANAR: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Turns a chunk's sums into floats, and drops the padding."""
    image, block = unravel(tl.num_programs(0) - 1 - tl.program_id(0), tl.cdiv(pixels, BLOCK))
    sums += image * (GROUPS * CHANNELS) * cells
    image += skipped
    pixel = block * BLOCK + tl.arange(0, BLOCK)
    real = pixel < pixels
    cell = pixel
    if AXES > 0:
        line = pixel // width
        z = line // height if AXES == 3 else 0
        cell = padded_index(pixel - line * width, line - z * height, z, height, width, AXES)
    for first in range(0, GROUPS * CHANNELS, CHANNELS):
        values: tl.tuple = ()
        for c in tl.static_range(CHANNELS):
            scale = _scale(largest + image * (GROUPS * CHANNELS) + first + c, headroom, -1)
            total = tl.load(sums + (first + c) * cells + cell, real, other=0)
            value = (total >> 2).to(tl.float32) * scale[0] * scale[1]
            value += tl.where((total & 1) != 0, INFINITY, 0.0)
            values += (value - tl.where((total & 2) != 0, INFINITY, 0.0),)
        for c in tl.static_range(CHANNELS):
            to = element(image, pixel, first + c, pixels, GROUPS * CHANNELS, OUT_PLANAR)
            tl.store(out + to, values[c], real)
