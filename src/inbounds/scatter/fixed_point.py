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
    corner_share,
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
    sizes = (count, samples.cells, *samples.extent[1:])
    arguments = (samples.keys, samples.records, source, sums, *sizes)
    constants |= {"SOURCE_PLANAR": is_planar(source)}
    launch(measure_addends_kernel, planes * blocks, *arguments, **constants, BLOCK=MEASURE_BLOCK)
    launch(
        add_fixed_point_kernel, planes * cdiv(count, ADD_BLOCK), *arguments, headroom,
        **constants, BLOCK=ADD_BLOCK, warps=ADD_WARPS,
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
    2^(exponent + 1 + headroom). That is mapped to 2^60, which leaves two flag bits and a sign.
    """
    exponent = (tl.load(largest) >> 23).to(tl.int32) - 127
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
def _share(
    units: tl.tensor, record: tl.tuple, CORNER: tl.constexpr, AXES: tl.constexpr
) -> tl.tensor:
    return (units * corner_share(record, CORNER, AXES)).to(tl.int64)


@triton.jit
def _step(CORNER: tl.constexpr, height: tl.tensor, width: tl.tensor) -> tl.tensor:
    """From a sample's key to the cell of one of its pixels."""
    return (CORNER & 1) + ((CORNER >> 1 & 1) + (CORNER >> 2) * (height + 2)) * (width + 2)


@kernel
def measure_addends_kernel(
    keys: tl.tensor, records: tl.tensor, source: tl.tensor, sums: tl.tensor,
    count: tl.int64, cells: tl.int64, height: tl.int64, width: tl.int64,
    AXES: tl.constexpr, FIELDS: tl.constexpr, WEIGHTED: tl.constexpr, REPEAT: tl.constexpr,
    GROUPS: tl.constexpr, CHANNELS: tl.constexpr, SOURCE_PLANAR: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Find the largest block mean of the finite addends, and flag the pixels of the others."""
    plane, block = unravel(tl.program_id(0), tl.cdiv(count, BLOCK))
    sample = block * BLOCK + tl.arange(0, BLOCK)
    real, first = sample < count, sums + plane * CHANNELS * (cells + 1)
    weight = 1.0
    if WEIGHTED:
        weight = tl.load(records + (plane * count + sample) * FIELDS + FIELDS - 1, real, other=0.0)
    values = _addends(
        source, plane, sample, real, count, weight, REPEAT, GROUPS, CHANNELS, SOURCE_PLANAR
    )
    live = read_key(keys, plane * count + sample, real) != DEAD
    finite = tl.full((BLOCK,), 1, tl.int32)
    for c in tl.static_range(CHANNELS):
        size = tl.where(live, tl.abs(values[c]), 0.0)
        finite = tl.where(size < INFINITY, finite, 0)
        mean = tl.sum(tl.where(size < INFINITY, size, 0.0) * (1.0 / BLOCK))
        # Floats that are not negative compare as their bits do.
        bits = mean.to(tl.int32, bitcast=True).to(tl.int64)
        tl.atomic_max(first + c * (cells + 1) + cells, bits, sem="relaxed")

    # This is rare, so it goes in small steps that cost the rest of the kernel no registers.
    for done in range(0, BLOCK * (1 - tl.min(finite)), 128):
        some = block * BLOCK + done + tl.arange(0, 128)
        key = read_key(keys, plane * count + some, some < count)
        record = read_record(records, plane * count + some, some < count, FIELDS, WEIGHTED)
        again = _addends(
            source, plane, some, some < count, count, record[3],
            REPEAT, GROUPS, CHANNELS, SOURCE_PLANAR,
        )  # fmt: skip
        for c in tl.static_range(CHANNELS):
            wild = (key != DEAD) & ~(tl.abs(again[c]) < INFINITY)
            for corner in tl.static_range(1 << AXES):
                share = again[c] * corner_share(record, corner, AXES)
                flags = tl.where(share > 0, 1, tl.where(share < 0, 2, 3)).to(tl.int64)
                to = first + c * (cells + 1) + _step(corner, height, width) + key
                tl.atomic_or(to, flags, wild, sem="relaxed")


@kernel
def add_fixed_point_kernel(
    keys: tl.tensor, records: tl.tensor, source: tl.tensor, sums: tl.tensor,
    count: tl.int64, cells: tl.int64, height: tl.int64, width: tl.int64, headroom: tl.int32,
    AXES: tl.constexpr, FIELDS: tl.constexpr, WEIGHTED: tl.constexpr, REPEAT: tl.constexpr,
    GROUPS: tl.constexpr, CHANNELS: tl.constexpr, SOURCE_PLANAR: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    plane, block = unravel(tl.program_id(0), tl.cdiv(count, BLOCK))
    sample = block * BLOCK + tl.arange(0, BLOCK)
    index, real = plane * count + sample, sample < count
    first = sums + plane * CHANNELS * (cells + 1)
    key = read_key(keys, index, real)
    record = read_record(records, index, real, FIELDS, WEIGHTED)
    values = _addends(
        source, plane, sample, real, count, record[3], REPEAT, GROUPS, CHANNELS, SOURCE_PLANAR
    )
    # In a smooth warp a sample's right-hand pixels are the next sample's left-hand ones. The next
    # sample then adds both shares at once, which halves the atomics and leaves the sum as it is.
    if AXES > 0:
        follows = real & (sample > 0)
        key_before = read_key(keys, index - 1, follows)
        key_after = read_key(keys, index + 1, sample + 1 < count)
        record_before = read_record(records, index - 1, follows, FIELDS, WEIGHTED)
        values_before = _addends(
            source, plane, sample - 1, follows, count, record_before[3],
            REPEAT, GROUPS, CHANNELS, SOURCE_PLANAR,
        )  # fmt: skip
    scales: tl.tuple = ()
    for c in tl.static_range(CHANNELS):
        scales += (_scale(first + c * (cells + 1) + cells, headroom, 1),)

    # A block that sits on one cell sums itself first, instead of queueing at one address.
    only = read_key(keys, plane * count + block * BLOCK, block * BLOCK < count)
    together = tl.min(((key == only) & (key != DEAD)).to(tl.int32)) == 1
    for c in tl.static_range(CHANNELS):
        units = _in_units(tl.where(key != DEAD, values[c], 0.0), scales[c])
        addends: tl.tuple = ()
        for corner in tl.static_range(1 << AXES):
            addend = _share(units, record, corner, AXES)
            adds = key != DEAD
            if corner & 1:
                adds &= key_after != key + 1
            elif AXES > 0:
                takes_over = (key_before != DEAD) & (key_before + 1 == key)
                taken = _in_units(tl.where(takes_over, values_before[c], 0.0), scales[c])
                addend += _share(taken, record_before, corner + 1, AXES)
            addends += ((addend << 2, adds),)
        mine = first + c * (cells + 1)
        if together:
            for corner in tl.static_range(1 << AXES):
                total = tl.sum(tl.where(addends[corner][1], addends[corner][0], 0))
                tl.atomic_add(mine + _step(corner, height, width) + only, total, sem="relaxed")
        else:
            for corner in tl.static_range(1 << AXES):
                to = mine + _step(corner, height, width) + key
                tl.atomic_add(to, addends[corner][0], addends[corner][1], sem="relaxed")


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
