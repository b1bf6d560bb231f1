"""The sums of crowded cells, for `sorting`. One thread would take too long over such a cell.

So many threads share it, and they can do that in any order because the additions are exact. Each
addend is first rounded to a multiple of one small power of two, chosen so that the cell's whole
sum fits in float64's 53 bits. With n samples in the cell and m the largest magnitude among them,
that unit is at most n * m * 2^-48. For float64, what the rounding left over gets a second sum.

A cell's *slot* in the tables here follows from where it begins in the sorted list.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv, divmod32
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.records import corner_share, load_record
from inbounds.scatter.samples import StoredSamples
from inbounds.scatter.sorted_index import CROWD, CellIndex, cell_of
from inbounds.scatter.threads import load_range, load_vectors, split_channels, thread_channels

PIECE = tl.constexpr(32)  # the positions of the list that one thread takes
UNROLL = tl.constexpr(4)
MEASURE, ADD, FINISH = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)  # one launch each
WARPS = 4
MOST_PROGRAMS = 1024  # they share what work there is, which is usually none


class Piece(NamedTuple):
    """One thread's part of a crowded cell."""

    mask: tl.tensor
    start: tl.tensor
    length: tl.tensor
    is_first: tl.tensor
    slot: tl.tensor
    cell_length: tl.tensor


def sum_crowds(samples: StoredSamples, source: Tensor, index: CellIndex) -> Tensor:
    """(slots, corners, channels): what each crowded cell gives to each of its pixels."""
    _, groups, count = samples.shape
    total, channels = samples.keys.numel(), source.shape[2] // groups
    slots, parts = total // CROWD.value + 1, 2 if source.dtype == torch.float64 else 1
    totals = samples.records.new_empty((slots, 1 << samples.axes, channels))
    # The exponent field of the largest magnitude, and the sums in units of that power of two.
    exponents = index.order.new_empty((slots, channels)).zero_()
    sums = source.new_empty((slots, 1 << samples.axes, parts, channels), dtype=torch.float64)

    split = split_channels(samples.records, channels)
    pieces_per_program = 32 * WARPS // split.threads_per_pixel
    blocks = min(cdiv(total, PIECE.value * pieces_per_program), MOST_PROGRAMS)
    shared: dict[str, Any] = {
        "order_ptr": index.order,
        "ranges_ptr": index.ranges,
        "filled_ptr": index.filled,
        "keys_ptr": samples.keys,
        "records_ptr": samples.records,
        "source_ptr": source,
        "exponents_ptr": exponents,
        "sums_ptr": sums,
        "totals_ptr": totals,
        "count": count,
        "cells": samples.cells,
        "FORMAT": samples.format,
        **samples.plane_constants(source.shape[2]),
        "PARTS": parts,
        "VECTOR": split.vector,
        "THREADS_PER_PIXEL": split.threads_per_pixel,
        "THREADS": 32 * WARPS,
        "num_warps": WARPS,
    }
    for stage in (MEASURE, ADD, FINISH):
        launch(sum_crowds_kernel, blocks * split.channel_blocks, **shared, stage=stage.value)
    return totals


@triton.jit
def _power_of_two(exponent_field: tl.tensor) -> tl.tensor:
    return (exponent_field.to(tl.int64) << 52).to(tl.float64, bitcast=True)


@triton.jit
def _exponent_field(magnitude: tl.tensor) -> tl.tensor:
    """Within the range in which a power of two and its inverse are both normal numbers."""
    field = (magnitude.to(tl.float64).to(tl.int64, bitcast=True) >> 52).to(tl.int32)
    return tl.minimum(tl.maximum(field, 1), 2045)


@triton.jit
def slot_of(begin: tl.tensor) -> tl.tensor:
    return tl.cdiv(begin, CROWD).to(tl.int64)


@triton.jit
def _find_piece(
    order_ptr: tl.tensor,
    ranges_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    anchor: tl.tensor,
    mask: tl.tensor,
    count: tl.tensor,
    cells: tl.tensor,
) -> Piece:
    """A piece starts at a multiple of PIECE, but a cell's first piece starts with the cell."""
    cell, _ = cell_of(keys_ptr, tl.load(order_ptr + anchor, mask, other=0), mask, count, cells)
    begin, cell_length = load_range(ranges_ptr, cell, mask)
    is_first = anchor - begin < PIECE
    start = tl.where(is_first, begin, anchor)
    length = tl.where(mask, tl.minimum(anchor + PIECE, begin + cell_length) - start, 0)
    return Piece(mask, start, length, mask & is_first, slot_of(begin), cell_length)


@triton.jit
def _load_addend(
    order_ptr: tl.tensor,
    records_ptr: tl.tensor,
    source_ptr: tl.tensor,
    piece: Piece,
    step: tl.tensor,
    count: tl.tensor,
    FORMAT: tl.constexpr,
    REPEAT: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> tl.tuple:
    """What one sample of each piece has to spread over its corners, and its fractions."""
    active = step < piece.length
    sample = tl.load(order_ptr + piece.start + step, active, other=0)
    record = load_record(records_ptr, sample, active, FORMAT)
    plane, within = divmod32(sample, count)
    row = plane // GROUPS * (count // REPEAT) + within // REPEAT
    value = load_vectors(source_ptr + (row * GROUPS + plane % GROUPS) * CHANNELS, active, VECTOR)
    return value.to(record.weight.dtype) * record.weight[:, None], record.fractions


@kernel
def sum_crowds_kernel(
    order_ptr: tl.tensor,
    ranges_ptr: tl.tensor,
    filled_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    source_ptr: tl.tensor,
    exponents_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    count: tl.int32,
    cells: tl.int64,
    stage: tl.int32,
    FORMAT: tl.constexpr,
    AXES: tl.constexpr,
    REPEAT: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PARTS: tl.constexpr,
    VECTOR: tl.constexpr,
    THREADS_PER_PIXEL: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    CHANNEL_BLOCKS: tl.constexpr = (CHANNELS - 1) // (THREADS_PER_PIXEL * VECTOR) + 1
    POSITIONS: tl.constexpr = THREADS // THREADS_PER_PIXEL * PIECE  # that a program takes at a time
    SUMS: tl.constexpr = (1 << AXES) * PARTS
    block, channel_block = divmod32(tl.program_id(0), CHANNEL_BLOCKS)
    in_program, channel = thread_channels(channel_block, VECTOR, THREADS_PER_PIXEL, THREADS)
    channels = channel[:, None] + tl.arange(0, VECTOR)[None, :]
    first_channel_ptr = source_ptr + channel
    crowded = tl.load(filled_ptr).to(tl.int64)

    stride = tl.num_programs(0).to(tl.int64) // CHANNEL_BLOCKS * POSITIONS
    for first in range(block * POSITIONS, crowded, stride):
        anchor = (first + in_program * PIECE).to(tl.int32)
        mask = (anchor < crowded) & (channel < CHANNELS)
        piece = _find_piece(order_ptr, ranges_ptr, keys_ptr, anchor, mask, count, cells)
        exponent_ptr = exponents_ptr + piece.slot[:, None] * CHANNELS + channels
        sum_ptr = sums_ptr + piece.slot[:, None] * (SUMS * CHANNELS) + channels

        if stage == MEASURE:
            largest = tl.zeros((THREADS, VECTOR), records_ptr.dtype.element_ty)
            for step in tl.range(tl.max(piece.length), loop_unroll_factor=UNROLL):
                value, _ = _load_addend(
                    order_ptr,
                    records_ptr,
                    first_channel_ptr,
                    piece,
                    step,
                    count,
                    FORMAT,
                    REPEAT,
                    GROUPS,
                    CHANNELS,
                    VECTOR,
                )
                largest = tl.maximum(
                    largest, tl.where(tl.abs(value) < float("inf"), tl.abs(value), 0.0)
                )
            tl.atomic_max(exponent_ptr, _exponent_field(largest), mask[:, None], sem="relaxed")
            for which in tl.static_range(SUMS):
                tl.store(sum_ptr + which * CHANNELS, 0.0, piece.is_first[:, None])
        elif stage == ADD:
            # Scaled addends are below 4. Adding `big` and taking it away rounds them to the unit.
            scale = _power_of_two(2046 - tl.load(exponent_ptr, mask[:, None], other=1023))
            big = 1.5 * _power_of_two(_exponent_field(piece.cell_length) + 4)[:, None]
            sums = (tl.zeros((THREADS, VECTOR), tl.float64),) * SUMS
            for step in tl.range(tl.max(piece.length), loop_unroll_factor=UNROLL):
                value, fractions = _load_addend(
                    order_ptr,
                    records_ptr,
                    first_channel_ptr,
                    piece,
                    step,
                    count,
                    FORMAT,
                    REPEAT,
                    GROUPS,
                    CHANNELS,
                    VECTOR,
                )
                scaled = value.to(tl.float64) * scale
                updated: tl.tuple = ()
                for corner in tl.static_range(1 << AXES):
                    addend = scaled * corner_share(fractions, corner, AXES).to(tl.float64)[:, None]
                    rounded = (addend + big) - big
                    updated += (sums[corner * PARTS] + rounded,)
                    if PARTS == 2:
                        rest = tl.where(tl.abs(addend) < 4, addend - rounded, 0.0)
                        small = big * big * (2.0**-52 / 1.5)
                        updated += (sums[corner * PARTS + 1] + ((rest + small) - small),)
                sums = updated
            for which in tl.static_range(SUMS):
                tl.atomic_add(sum_ptr + which * CHANNELS, sums[which], mask[:, None], sem="relaxed")
        else:
            is_first = piece.is_first[:, None]
            unit = _power_of_two(tl.load(exponent_ptr, is_first, other=0))
            total_ptr = totals_ptr + (piece.slot[:, None] << AXES) * CHANNELS + channels
            for corner in tl.static_range(1 << AXES):
                total = tl.load(sum_ptr + corner * PARTS * CHANNELS, is_first, other=0.0)
                if PARTS == 2:
                    total += tl.load(sum_ptr + (corner * 2 + 1) * CHANNELS, is_first, other=0.0)
                # Which NaN comes out of a sum could depend on its order.
                total = tl.where(total == total, total * unit, float("nan"))
                tl.store(total_ptr + corner * CHANNELS, total, is_first)
