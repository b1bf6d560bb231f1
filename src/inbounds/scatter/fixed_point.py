"""Scatter-add for few channels: 64-bit integer atomics, whose order does not matter.

Each channel of each plane gets its own power-of-two unit, the finest at which no sum can overflow.
Addends are truncated to that unit, and from there the sum is exact. With n samples on the plane and
m the largest magnitude among their gradients, the unit is at most n * m * 2^-58.

Addends are multiples of four, so no addition touches a sum's two lowest bits. Those record that the
pixel received +inf (bit 0), -inf (bit 1) or NaN (both), as a float sum would.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.launch import cdiv, kernel, launch
from inbounds.layout import element, is_planar, unravel
from inbounds.scatter.samples import (
    DEAD,
    Samples,
    corner_weight,
    padded_index,
    read_key,
    read_record,
)

INFINITY = tl.constexpr(float("inf"))
MEASURE_BLOCK = 1024
ADD_BLOCK = 128
ADD_WARPS = 4
FINISH_BLOCK = 512


def add(samples: Samples, source: Tensor, out: Tensor) -> None:
    batch, groups, count = samples.keys.shape
    _, pixels, channels = out.shape
    planes, constants = batch * groups, samples.constants(channels)
    # Per channel of a plane: a sum for each cell, then the bits of its largest block mean.
    sums = out.new_zeros((batch * channels, samples.cells + 1), dtype=torch.int64)
    blocks = cdiv(count, MEASURE_BLOCK)
    headroom = (blocks * MEASURE_BLOCK - 1).bit_length()
    launch(
        measure_addends_kernel, planes * blocks, samples.records, source, sums, count,
        samples.cells, **constants, SOURCE_PLANAR=is_planar(source), BLOCK=MEASURE_BLOCK,
    )  # fmt: skip
    launch(
        add_fixed_point_kernel, planes * cdiv(count, ADD_BLOCK),
        samples.keys, samples.records, source, sums, count, samples.cells, headroom,
        *samples.extent[1:], **constants, SOURCE_PLANAR=is_planar(source), BLOCK=ADD_BLOCK,
        warps=ADD_WARPS,
    )  # fmt: skip
    launch(
        finish_fixed_point_kernel, batch * cdiv(pixels, FINISH_BLOCK),
        sums, out, pixels, samples.cells, headroom, *samples.extent[1:],
        AXES=samples.axes, CHANNELS=channels, OUT_PLANAR=is_planar(out), BLOCK=FINISH_BLOCK,
    )  # fmt: skip


@triton.jit
def _scale(largest: tl.tensor, headroom: tl.tensor, SIGN: tl.constexpr) -> tl.tuple:
    """Units per 1.0 (or its inverse), as two float32 factors because one could overflow.

    A block's mean is below 2^(exponent + 1), so the plane's total is below
    2^(exponent + 1 + headroom). That is mapped to 2^60, which leaves the two flag bits and the sign.
    """
    exponent = (tl.load(largest) >> 23).to(tl.int32) - 127
    shift = SIGN * (59 - exponent - headroom)
    half = shift >> 1
    first = ((half + 127) << 23).to(tl.float32, bitcast=True)
    second = ((shift - half + 127) << 23).to(tl.float32, bitcast=True)
    return first, second


@triton.jit
def _to_fixed(share: tl.tensor, scale: tl.tuple) -> tl.tensor:
    finite = tl.where(tl.abs(share) < INFINITY, share, 0.0)
    return (finite * scale[0] * scale[1]).to(tl.int64) << 2


@kernel
def measure_addends_kernel(
    records: tl.tensor, source: tl.tensor, sums: tl.tensor, count: tl.int64, cells: tl.int64,
    AXES: tl.constexpr, FIELDS: tl.constexpr, WEIGHTED: tl.constexpr, REPEAT: tl.constexpr,
    GROUPS: tl.constexpr, CHANNELS: tl.constexpr, SOURCE_PLANAR: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    plane, block = unravel(tl.program_id(0), tl.cdiv(count, BLOCK))
    image, group = unravel(plane, GROUPS)
    sample = block * BLOCK + tl.arange(0, BLOCK)
    real = sample < count
    weight = 1.0
    if WEIGHTED:
        weight = tl.load(records + (plane * count + sample) * FIELDS + FIELDS - 1, real, other=0.0)
    for c in tl.static_range(CHANNELS):
        at = element(
            image, sample // REPEAT, group * CHANNELS + c, count // REPEAT,
            GROUPS * CHANNELS, SOURCE_PLANAR,
        )  # fmt: skip
        size = tl.abs(tl.load(source + at, real, other=0.0).to(tl.float32) * weight)
        mean = tl.sum(tl.where(size < INFINITY, size, 0.0) * (1.0 / BLOCK))
        # Floats that are not negative compare as their bits do.
        bits = mean.to(tl.int32, bitcast=True).to(tl.int64)
        tl.atomic_max(sums + (plane * CHANNELS + c) * (cells + 1) + cells, bits, sem="relaxed")


@kernel
def add_fixed_point_kernel(
    keys: tl.tensor, records: tl.tensor, source: tl.tensor, sums: tl.tensor, count: tl.int64,
    cells: tl.int64, headroom: tl.int32, height: tl.int64, width: tl.int64,
    AXES: tl.constexpr, FIELDS: tl.constexpr, WEIGHTED: tl.constexpr, REPEAT: tl.constexpr,
    GROUPS: tl.constexpr, CHANNELS: tl.constexpr, SOURCE_PLANAR: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    plane, block = unravel(tl.program_id(0), tl.cdiv(count, BLOCK))
    image, group = unravel(plane, GROUPS)
    sample = block * BLOCK + tl.arange(0, BLOCK)
    index, real = plane * count + sample, sample < count
    key = read_key(keys, index, real)
    live = key != DEAD
    record = read_record(records, index, real, FIELDS, WEIGHTED)

    # A block that sits on one cell sums itself first, instead of queueing at one address.
    only = tl.max(key)
    together = (tl.min(key) == only) & (only != DEAD)

    # In a smooth warp a sample's right-hand pixels are the next sample's left-hand ones. The next
    # sample then adds both shares at once, which halves the atomics and leaves the sum as it is.
    if AXES > 0:
        follows = real & (sample > 0)
        key_before = read_key(keys, index - 1, follows)
        takes_over = live & (key_before != DEAD) & (key_before + 1 == key)
        hands_over = live & (read_key(keys, index + 1, sample + 1 < count) == key + 1)
        record_before = read_record(records, index - 1, follows, FIELDS, WEIGHTED)

    STEP: tl.constexpr = 1 if SOURCE_PLANAR else GROUPS * CHANNELS
    for c in tl.static_range(CHANNELS):
        mine = sums + (plane * CHANNELS + c) * (cells + 1)
        scale = _scale(mine + cells, headroom, 1)
        column = source + element(
            image, 0, group * CHANNELS + c, count // REPEAT, GROUPS * CHANNELS, SOURCE_PLANAR
        )
        value = tl.load(column + sample // REPEAT * STEP, real, other=0.0).to(tl.float32)
        if AXES > 0:
            before = tl.load(column + (sample - 1) // REPEAT * STEP, follows, other=0.0)
            before = before.to(tl.float32)

        for corner in tl.static_range(1 << AXES):
            step = (corner & 1) + ((corner >> 1 & 1) + (corner >> 2) * (height + 2)) * (width + 2)
            share = value * corner_weight(record, corner, AXES)
            addend = _to_fixed(share, scale)
            adds = live
            if AXES > 0:
                if corner & 1:
                    adds = live & ~hands_over
                else:
                    taken = before * corner_weight(record_before, corner + 1, AXES)
                    addend += _to_fixed(tl.where(takes_over, taken, 0.0), scale)
            if together:
                tl.atomic_add(mine + only + step, tl.sum(tl.where(adds, addend, 0)), sem="relaxed")
            else:
                tl.atomic_add(mine + key + step, addend, adds, sem="relaxed")
            flags = tl.where(share > 0, 1, tl.where(share < 0, 2, 3)).to(tl.int64)
            wild = live & ~(tl.abs(share) < INFINITY)
            tl.atomic_or(mine + key + step, flags, wild, sem="relaxed")


@kernel
def finish_fixed_point_kernel(
    sums: tl.tensor, out: tl.tensor, pixels: tl.int64, cells: tl.int64, headroom: tl.int32,
    height: tl.int64, width: tl.int64,
    AXES: tl.constexpr, CHANNELS: tl.constexpr, OUT_PLANAR: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    image, block = unravel(tl.program_id(0), tl.cdiv(pixels, BLOCK))
    pixel = block * BLOCK + tl.arange(0, BLOCK)
    real = pixel < pixels
    cell = pixel
    if AXES > 0:
        line = pixel // width
        z = line // height if AXES == 3 else 0
        cell = padded_index(pixel - line * width, line - z * height, z, height, width, AXES)
    for c in range(CHANNELS):
        mine = sums + (image * CHANNELS + c) * (cells + 1)
        scale = _scale(mine + cells, headroom, -1)
        total = tl.load(mine + cell, real, other=0)
        value = (total >> 2).to(tl.float32) * scale[0] * scale[1]
        value += tl.where((total & 1) != 0, INFINITY, 0.0) - tl.where(
            (total & 2) != 0, INFINITY, 0.0
        )
        tl.store(out + element(image, pixel, c, pixels, CHANNELS, OUT_PLANAR), value, real)
