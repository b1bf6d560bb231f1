"""Scatter-add for many channels: sort the samples by cell, then let each pixel gather its own."""

import dataclasses
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from inbounds._base.errors import ArgumentError
from inbounds.kernels.indexing import cdiv, divmod32
from inbounds.kernels.layout import element_offset, is_planar
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.records import NO_KEY, corner_share, load_key, load_record, padded_index
from inbounds.scatter.samples import StoredSamples
from inbounds.scatter.segments import (
    load_range,
    load_vectors,
    segment_of,
    split_channels,
    store_segment,
    thread_channels,
)
from inbounds.scatter.sorted_index import sort_by_cell

LONGEST_SORT = 2**31 - 2**12  # positions in the sorted list are 32-bit
SEGMENT = tl.constexpr(128)
STRIP = 4
FULL_GPU = 2**17  # threads


class SortedPlane(NamedTuple):
    """All that a thread reads to sum the cells of its plane."""

    order_ptr: tl.tensor
    ranges_ptr: tl.tensor
    records_ptr: tl.tensor
    source_ptr: tl.tensor  # at the plane's first row, and the thread's first channel
    segments_ptr: tl.tensor  # at the thread's first channel
    first_sample: tl.tensor


def write_sums(out: Tensor, samples: StoredSamples, source: Tensor) -> None:
    """`source` must be in rows layout."""
    batch, groups, count = samples.shape
    images = LONGEST_SORT // (groups * count)
    if images == 0:
        raise ArgumentError(
            f"One image has {groups * count} samples, but its gradient can be summed over at most "
            f"{LONGEST_SORT}. Sample it in several calls."
        )
    if batch <= images:
        _sort_and_gather(out, samples, source)
        return
    for first in range(0, batch, images):
        part = slice(first, first + images)
        keys, records = samples.keys[part], samples.records[part]
        shape = (len(keys), groups, count)
        some = dataclasses.replace(samples, shape=shape, keys=keys, records=records)
        _sort_and_gather(out[part], some, source[part])


def _sort_and_gather(out: Tensor, samples: StoredSamples, source: Tensor) -> None:
    batch, groups, count = samples.shape
    total, channels = samples.keys.numel(), out.shape[2] // groups
    order, ranges = sort_by_cell(samples)

    split = split_channels(source, channels)
    warps = 1 if split.threads_per_pixel == 8 and not is_planar(out) else 2
    pixels_per_program = 32 * warps // split.threads_per_pixel
    slots = cdiv(total, SEGMENT.value)
    shared: dict[str, Any] = {
        "order_ptr": order,
        "ranges_ptr": ranges,
        "records_ptr": samples.records,
        "source_ptr": source,
        "segments_ptr": samples.records.new_empty((slots, 1 << samples.axes, channels)),
        "count": count,
        "cells": samples.cells,
        "FORMAT": samples.format,
        **samples.plane_constants(out.shape[2]),
        "VECTOR": split.vector,
        "THREADS_PER_PIXEL": split.threads_per_pixel,
        "THREADS": 32 * warps,
        "num_warps": warps,
    }
    launch(
        sum_segments_kernel,
        cdiv(slots, pixels_per_program) * split.channel_blocks,
        **shared,
        keys_ptr=samples.keys,
        total=total,
    )

    # A thread walks down a strip of pixels. The strip's height changes no sum, only how work is
    # shared, so it may depend on the batch: small problems get short strips to fill the GPU.
    depth, height, width = samples.volume
    enough_threads = cdiv(out.numel() // split.vector, FULL_GPU)
    strip = min(STRIP, height if samples.axes else width, enough_threads)
    if samples.axes and samples.repeat == 1 and channels * source.element_size() <= 32:
        strip = 1  # short rows share cache lines, which a long walk would lose before their reuse
    columns = depth * cdiv(height, strip) * width if samples.axes else cdiv(width, strip)
    launch(
        gather_sorted_kernel,
        batch * groups * cdiv(columns, pixels_per_program) * split.channel_blocks,
        **shared,
        out_ptr=out,
        depth=depth,
        height=height,
        width=width,
        strip=strip,
        OUT_PLANAR=is_planar(out),
        UNROLL=min(16 // split.vector, 4) if samples.axes else 1,
    )


@kernel
def sum_segments_kernel(
    order_ptr: tl.tensor,
    ranges_ptr: tl.tensor,
    records_ptr: tl.tensor,
    source_ptr: tl.tensor,
    segments_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    total: tl.int32,
    count: tl.int32,
    cells: tl.int64,
    FORMAT: tl.constexpr,
    AXES: tl.constexpr,
    REPEAT: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    VECTOR: tl.constexpr,
    THREADS_PER_PIXEL: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    FLOAT: tl.constexpr = segments_ptr.dtype.element_ty
    CHANNEL_BLOCKS: tl.constexpr = (CHANNELS - 1) // (THREADS_PER_PIXEL * VECTOR) + 1
    block, channel_block = divmod32(tl.program_id(0), CHANNEL_BLOCKS)
    slot, channel = thread_channels(channel_block, VECTOR, THREADS_PER_PIXEL, THREADS)
    slot += block * (THREADS // THREADS_PER_PIXEL)
    mask = (slot * SEGMENT < total) & (channel < CHANNELS)

    anchor = tl.load(order_ptr + slot * SEGMENT, mask, other=0)
    key, plane = load_key(keys_ptr, anchor, mask), (anchor // count).to(tl.int64)
    begin, length = load_range(ranges_ptr, plane * cells + key, key != NO_KEY)
    start, full = segment_of(slot, begin, length, SEGMENT)

    if tl.max(full.to(tl.int32)) > 0:
        first_row = plane // GROUPS * (count // REPEAT)
        plane_ptr = source_ptr + (first_row * GROUPS + plane % GROUPS) * CHANNELS
        sums = (tl.zeros((THREADS, VECTOR), FLOAT),) * (1 << AXES)
        for step in range(SEGMENT):
            sample = tl.load(order_ptr + start + step, full, other=0)
            record = load_record(records_ptr, sample, full, FORMAT)
            row = (sample - plane * count) // REPEAT
            row_ptr = plane_ptr + row * (GROUPS * CHANNELS)
            value = load_vectors(row_ptr + channel, full, VECTOR).to(FLOAT)
            updated: tl.tuple = ()
            for corner in tl.static_range(1 << AXES):
                weight = record.weight * corner_share(record.fractions, corner, AXES)
                updated += (tl.fma(value, weight[:, None], sums[corner]),)
            sums = updated
        store_segment(segments_ptr + channel, slot, sums, full, CHANNELS)


@triton.jit
def _add_segments(
    total: tl.tensor,
    plane: SortedPlane,
    begin: tl.tensor,
    length: tl.tensor,
    CORNER: tl.constexpr,
    AXES: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tl.tensor:
    """Add one corner of a cell's full segments."""
    slot = tl.cdiv(begin, SEGMENT).to(tl.int64)
    for segment in range(tl.max(length // SEGMENT)):
        first_ptr = plane.segments_ptr + ((slot + segment) * (1 << AXES) + CORNER) * CHANNELS
        total += load_vectors(first_ptr, segment < length // SEGMENT, total.shape[1])
    return total


@triton.jit
def _add_cells(
    upper: tl.tensor,
    lower: tl.tensor,
    cell: tl.tensor,
    mask: tl.tensor,
    plane: SortedPlane,
    LAYER: tl.constexpr,
    FORMAT: tl.constexpr,
    AXES: tl.constexpr,
    REPEAT: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> tl.tuple:
    """Add what a cell and its left neighbour give to the pixel on their line and the one below.

    LAYER is 1 if the cells are one layer in front of those pixels. With no axes only `upper` is
    summed, from the cell alone.
    """
    begin, length = load_range(plane.ranges_ptr, cell, mask)
    left_begin, left_length = tl.zeros_like(begin), tl.zeros_like(length)
    if AXES > 0:
        left_begin, left_length = load_range(plane.ranges_ptr, cell - 1, mask)

    # First the samples that are in no full segment: the cell's own, and then its neighbour's.
    own, left = length % SEGMENT, left_length % SEGMENT
    # One reduction over the block gives the loop's length and whether any cell has full segments.
    longest = tl.max(tl.where((length | left_length) >= SEGMENT, 2 * SEGMENT, own + left))
    own_from, left_from = begin + length - own, left_begin + left_length - left - own

    for first_step in range(0, longest, UNROLL):
        for unrolled in tl.static_range(UNROLL):
            step = first_step + unrolled
            active, is_own = step < own + left, step < own
            sample_ptr = plane.order_ptr + tl.where(is_own, own_from, left_from) + step
            sample = tl.load(sample_ptr, active, other=0)
            fractions, weight = load_record(plane.records_ptr, sample, active, FORMAT)
            x, y, z = fractions
            row = ((sample - plane.first_sample).to(tl.uint32) // REPEAT).to(tl.int64)
            row_ptr = plane.source_ptr + row * (GROUPS * CHANNELS)
            value = load_vectors(row_ptr, active, upper.shape[1]).to(upper.dtype)
            if AXES == 3:
                weight *= z if LAYER else 1 - z
            if AXES > 0:
                weight *= tl.where(is_own, 1 - x, x)
                lower = tl.fma(value, (weight * y)[:, None], lower)
                weight *= 1 - y
            upper = tl.fma(value, weight[:, None], upper)

    if longest == 2 * SEGMENT:
        CORNER: tl.constexpr = 4 * LAYER
        upper = _add_segments(upper, plane, begin, length, CORNER, AXES, CHANNELS)
        if AXES > 0:
            upper = _add_segments(upper, plane, left_begin, left_length, CORNER + 1, AXES, CHANNELS)
            lower = _add_segments(lower, plane, begin, length, CORNER + 2, AXES, CHANNELS)
            lower = _add_segments(lower, plane, left_begin, left_length, CORNER + 3, AXES, CHANNELS)
    return upper, lower


@kernel
def gather_sorted_kernel(
    order_ptr: tl.tensor,
    ranges_ptr: tl.tensor,
    records_ptr: tl.tensor,
    source_ptr: tl.tensor,
    segments_ptr: tl.tensor,
    out_ptr: tl.tensor,
    count: tl.int32,
    cells: tl.int64,
    depth: tl.int64,
    height: tl.int64,
    width: tl.int64,
    strip: tl.int32,
    FORMAT: tl.constexpr,
    AXES: tl.constexpr,
    REPEAT: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    VECTOR: tl.constexpr,
    THREADS_PER_PIXEL: tl.constexpr,
    THREADS: tl.constexpr,
    OUT_PLANAR: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    ALL_CHANNELS: tl.constexpr = GROUPS * CHANNELS
    CHANNEL_BLOCKS: tl.constexpr = (CHANNELS - 1) // (THREADS_PER_PIXEL * VECTOR) + 1
    BLOCK_SIZE: tl.constexpr = THREADS // THREADS_PER_PIXEL
    strips = tl.cdiv(height, strip)
    columns = depth * strips * width if AXES > 0 else tl.cdiv(width, strip)
    rest, channel_block = divmod32(tl.program_id(0), CHANNEL_BLOCKS)
    rest, group = divmod32(rest, GROUPS)
    image, block = divmod32(rest, tl.cdiv(columns, BLOCK_SIZE))
    plane_index = image * GROUPS + group
    column, channel = thread_channels(channel_block, VECTOR, THREADS_PER_PIXEL, THREADS)

    plane = SortedPlane(
        order_ptr=order_ptr,
        ranges_ptr=ranges_ptr,
        records_ptr=records_ptr,
        source_ptr=source_ptr + (image * (count // REPEAT) * GROUPS + group) * CHANNELS + channel,
        segments_ptr=segments_ptr + channel,
        first_sample=(plane_index * count).to(tl.int32),
    )
    out_channel = (group * CHANNELS + channel)[:, None] + tl.arange(0, VECTOR)[None, :]
    pixels = depth * height * width
    zero = tl.zeros((THREADS, VECTOR), segments_ptr.dtype.element_ty)

    if AXES == 0:
        for step in range(strip):
            pixel = (block * strip + step) * BLOCK_SIZE + column
            mask = (pixel < pixels) & (channel < CHANNELS)
            cell = plane_index * cells + pixel
            total, _ = _add_cells(
                zero, zero, cell, mask, plane, 0, FORMAT, AXES, REPEAT, GROUPS, CHANNELS, UNROLL
            )
            pixel = pixel[:, None]
            offset = element_offset(image, pixel, out_channel, pixels, ALL_CHANNELS, OUT_PLANAR)
            tl.store(out_ptr + offset, total, mask[:, None])
    else:
        column += block * BLOCK_SIZE
        column_mask = (column < columns) & (channel < CHANNELS)
        x, z = column % width, column // width // strips
        top = column // width % strips * strip

        # A line of cells feeds two lines of pixels, so each is read once and the lower share is
        # carried to the next step. The walk starts one line above the strip.
        carried = zero
        for down in range(-1, strip):
            y = top + down
            mask = column_mask & (y < height)
            upper, lower = zero, zero
            for layer in tl.static_range(AXES - 1):
                upper, lower = _add_cells(
                    upper,
                    lower,
                    plane_index * cells + padded_index(x, y, z - layer, height, width, AXES),
                    mask,
                    plane,
                    layer,
                    FORMAT,
                    AXES,
                    REPEAT,
                    GROUPS,
                    CHANNELS,
                    UNROLL,
                )
            pixel = ((z * height + y) * width + x)[:, None]
            offset = element_offset(image, pixel, out_channel, pixels, ALL_CHANNELS, OUT_PLANAR)
            tl.store(out_ptr + offset, carried + upper, (mask & (down >= 0))[:, None])
            carried = lower
