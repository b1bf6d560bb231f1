"""Scatter-add for many channels: sort the samples by cell, then let each pixel gather its own."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from inbounds._base.errors import ArgumentError
from inbounds.kernels.indexing import cdiv, divmod32, starts_of
from inbounds.kernels.layout import (
    element_offset,
    gap_after_image,
    has_planar_images,
    is_planar,
    to_rows,
)
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.crowds import slot_of, sum_crowds
from inbounds.scatter.records import load_record, padded_index
from inbounds.scatter.samples import StoredSamples
from inbounds.scatter.sorted_index import CROWD, CellIndex, new_tickets, sort_by_cell
from inbounds.scatter.threads import load_range, load_vectors, split_channels, thread_channels

LONGEST_SORT = 2**31 - 2**13  # positions in the sorted list are 32-bit
LARGE_COPY = 16 << 20  # bytes
STRIP = 4
NUMBERS_IN_FLIGHT, STEPS_IN_FLIGHT = 16, 4  # of the source, for each thread
FULL_GPU = 2**17  # threads


class SortedPlane(NamedTuple):
    """All that a thread reads to sum the cells of its plane."""

    order_ptr: tl.tensor
    ranges_ptr: tl.tensor
    records_ptr: tl.tensor
    source_ptr: tl.tensor  # at the plane's first row, and the thread's first channel
    crowds_ptr: tl.tensor  # at the thread's first channel
    first_sample: tl.tensor


def with_tickets(samples: StoredSamples) -> StoredSamples:
    """So that the kernel that stores the samples can do the sort's first step meanwhile."""
    if math.prod(samples.shape) > LONGEST_SORT:
        return samples
    return dataclasses.replace(samples, tickets=new_tickets(samples))


def write_sums(out: Tensor, samples: StoredSamples, source: Tensor) -> None:
    for part, some in parts_of(samples):
        _sort_and_gather(out[part], some, source[part])


def parts_of(samples: StoredSamples) -> Iterator[tuple[slice, StoredSamples]]:
    """As many images at a time as one sort can take."""
    batch, groups, count = samples.shape
    images = LONGEST_SORT // (groups * count)
    if images == 0:
        raise ArgumentError(
            f"One image has {groups * count} samples, but its gradient can be summed over at most "
            f"{LONGEST_SORT}. Sample it in several calls."
        )
    if batch <= images:
        yield slice(None), samples
        return
    for first in starts_of(batch, images):
        part = slice(first, first + images)
        keys, records = samples.keys[part], samples.records[part]
        shape = (keys.shape[0], groups, count)
        yield part, dataclasses.replace(samples, shape=shape, keys=keys, records=records)


def _sort_and_gather(out: Tensor, samples: StoredSamples, source: Tensor) -> None:
    """The gather needs `source` in rows layout. If that copy would dwarf `out`, as a texture's
    does, it is made for half of the channels at a time. That changes no sum.
    """
    index, channels = sort_by_cell(samples), out.shape[2]
    can_halve = samples.shape[1] == 1 and channels % 8 == 0 and is_planar(out)
    if can_halve and is_planar(source) and source.nbytes > LARGE_COPY + 4 * out.nbytes:
        for half in (slice(channels // 2), slice(channels // 2, channels)):
            _gather(out[..., half], samples, to_rows(source[..., half]), index)
    else:
        _gather(out, samples, to_rows(source), index)


def _gather(out: Tensor, samples: StoredSamples, source: Tensor, index: CellIndex) -> None:
    batch, groups, count = samples.shape
    channels, out_is_planar = out.shape[2] // groups, has_planar_images(out)
    crowds = sum_crowds(samples, source, index)

    split = split_channels(source, channels)
    warps = 1 if split.threads_per_pixel == 8 and not out_is_planar else 2
    pixels_per_program = 32 * warps // split.threads_per_pixel

    # A thread walks down a strip of pixels. The strip's height changes no sum, only how work is
    # shared, so it may depend on the batch: small problems get short strips to fill the GPU.
    depth, height, width = samples.volume
    enough_threads = cdiv(out.numel() // split.vector, FULL_GPU)
    strip = min(STRIP, height if samples.axes else width, enough_threads)
    short_rows = channels * source.element_size() <= 32
    if samples.axes and samples.repeat == 1 and short_rows:
        strip = 1  # short rows share cache lines, which a long walk would lose before their reuse
    columns = depth * cdiv(height, strip) * width if samples.axes else cdiv(width, strip)
    launch(
        gather_sorted_kernel,
        batch * groups * cdiv(columns, pixels_per_program) * split.channel_blocks,
        any_alignment=("out_ptr",) * out_is_planar,
        order_ptr=index.order,
        ranges_ptr=index.ranges,
        records_ptr=samples.records,
        source_ptr=source,
        crowds_ptr=crowds,
        out_ptr=out,
        out_gap=gap_after_image(out),
        count=count,
        cells=samples.cells,
        depth=depth,
        height=height,
        width=width,
        strip=strip,
        FORMAT=samples.format,
        **samples.plane_constants(out.shape[2]),
        VECTOR=split.vector,
        THREADS_PER_PIXEL=split.threads_per_pixel,
        THREADS=32 * warps,
        OUT_PLANAR=out_is_planar,
        UNROLL=steps_in_flight(split.vector) if samples.axes else 1,
        num_warps=warps,
        max_registers=_max_registers(samples, source, short_rows),
    )


def steps_in_flight(vector: int) -> int:
    return min(NUMBERS_IN_FLIGHT // vector, STEPS_IN_FLIGHT)


def _max_registers(samples: StoredSamples, source: Tensor, short_rows: bool) -> int:
    """More keep more loads in flight, and fewer let more threads run. Measured on an H200."""
    if samples.axes != 2 or short_rows or source.element_size() == 8:
        return 128
    if source.element_size() == 4:
        return 64
    return 96 if samples.repeat > 1 else 128


@triton.jit
def _add_crowd(
    total: tl.tensor,
    plane: SortedPlane,
    begin: tl.tensor,
    length: tl.tensor,
    corner: tl.tensor,
    AXES: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tl.tensor:
    """Add one corner of each cell that is crowded."""
    first_ptr = plane.crowds_ptr + ((slot_of(begin) << AXES) + corner) * CHANNELS
    return total + load_vectors(first_ptr, length >= CROWD, total.shape[1])


@triton.jit
def add_cells(
    upper: tl.tensor,
    lower: tl.tensor,
    cell: tl.tensor,
    mask: tl.tensor,
    left_mask: tl.tensor,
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
        left_begin, left_length = load_range(plane.ranges_ptr, cell - 1, left_mask)

    # First the cell's own samples and then its neighbour's, unless they are crowded.
    own, left = tl.where(length < CROWD, length, 0), tl.where(left_length < CROWD, left_length, 0)
    # One reduction over the block gives the loop's length and, in a high bit, whether any is.
    has_crowd = ((length | left_length) >= CROWD).to(tl.int32) * (2 * CROWD)
    longest = tl.max(own + left + has_crowd)
    any_crowd = longest >= 2 * CROWD
    if any_crowd:
        longest = tl.max(own + left)
    left_from = left_begin - own

    for first_step in range(0, longest, UNROLL):
        # Each kind of load is made for all the steps at once, so that they wait together.
        samples: tl.tuple = ()
        for unrolled in tl.static_range(UNROLL):
            step = first_step + unrolled
            sample_ptr = plane.order_ptr + tl.where(step < own, begin, left_from) + step
            samples += (tl.load(sample_ptr, step < own + left, other=0),)

        records: tl.tuple = ()
        values: tl.tuple = ()
        for unrolled in tl.static_range(UNROLL):
            sample, active = samples[unrolled], first_step + unrolled < own + left
            fractions, weight = load_record(plane.records_ptr, sample, active, FORMAT)
            records += ((fractions[0], fractions[1], fractions[2], weight),)
            row = ((sample - plane.first_sample).to(tl.uint32) // REPEAT).to(tl.int64)
            row_ptr = plane.source_ptr + row * (GROUPS * CHANNELS)
            values += (load_vectors(row_ptr, active, upper.shape[1]),)

        for unrolled in tl.static_range(UNROLL):
            x, y, z, weight = records[unrolled]
            value, is_own = values[unrolled].to(upper.dtype), first_step + unrolled < own
            if AXES == 3:
                weight *= z if LAYER else 1 - z
            if AXES > 0:
                weight *= tl.where(is_own, 1 - x, x)
                lower = tl.fma(value, (weight * y)[:, None], lower)
                weight *= 1 - y
            upper = tl.fma(value, weight[:, None], upper)

    if any_crowd:
        for side in range(2 if AXES > 0 else 1):
            first, size = (
                tl.where(side == 0, begin, left_begin),
                tl.where(side == 0, length, left_length),
            )
            upper = _add_crowd(upper, plane, first, size, 4 * LAYER + side, AXES, CHANNELS)
            if AXES > 0:
                lower = _add_crowd(lower, plane, first, size, 4 * LAYER + side + 2, AXES, CHANNELS)
    return upper, lower


@kernel
def gather_sorted_kernel(
    order_ptr: tl.tensor,
    ranges_ptr: tl.tensor,
    records_ptr: tl.tensor,
    source_ptr: tl.tensor,
    crowds_ptr: tl.tensor,
    out_ptr: tl.tensor,
    out_gap: tl.int64,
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
        crowds_ptr=crowds_ptr + channel,
        first_sample=(plane_index * count).to(tl.int32),
    )
    out_channel = (group * CHANNELS + channel)[:, None] + tl.arange(0, VECTOR)[None, :]
    pixels = depth * height * width
    if OUT_PLANAR:
        out_ptr += image * out_gap
    zero = tl.zeros((THREADS, VECTOR), records_ptr.dtype.element_ty)

    if AXES == 0:
        for step in range(strip):
            pixel = (block * strip + step) * BLOCK_SIZE + column
            mask = (pixel < pixels) & (channel < CHANNELS)
            cell = plane_index * cells + pixel
            total, _ = add_cells(
                zero,
                zero,
                cell,
                mask,
                mask,
                plane,
                0,
                FORMAT,
                AXES,
                REPEAT,
                GROUPS,
                CHANNELS,
                UNROLL,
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
                upper, lower = add_cells(
                    upper,
                    lower,
                    plane_index * cells + padded_index(x, y, z - layer, height, width, AXES),
                    mask,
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
