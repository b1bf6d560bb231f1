"""Scatter-add for many channels: sort the samples by cell, then let each pixel gather its own.

The sort is stable, so a cell lists its samples in their original order and every sum has one order.
Keys are local to a plane, which keeps them short and the radix sort quick. Samples are stored plane
after plane, so those of one cell of one plane still end up side by side.
"""

import dataclasses

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.layout import element, is_planar, unravel
from inbounds.runtime.checks import ArgumentError
from inbounds.runtime.launch import cdiv, kernel, launch
from inbounds.scatter.runs import (
    full_run,
    read_range,
    read_vectors,
    spread,
    store_run,
    thread_channels,
)
from inbounds.scatter.samples import (
    DEAD,
    StoredSamples,
    corner_share,
    padded_index,
    read_key,
    read_record,
)

LONGEST_SORT = 2**31 - 2**12  # positions in the sorted list are 32-bit
RUN = tl.constexpr(128)
STRIP = 4
FULL_GPU = 2**17  # threads


def add(samples: StoredSamples, source: Tensor, out: Tensor) -> None:
    """`source` must be in rows layout."""
    batch, groups, count = samples.shape
    images = LONGEST_SORT // (groups * count)
    if images == 0:
        raise ArgumentError(
            f"One image has {groups * count} samples, but its gradient can be summed over at most "
            f"{LONGEST_SORT}. Sample it in several calls."
        )
    if batch <= images:
        _add(samples, source, out)
        return
    for first in range(0, batch, images):
        part = slice(first, first + images)
        keys, records = samples.keys[part], samples.records[part]
        shape = (len(keys), groups, count)
        some = dataclasses.replace(samples, shape=shape, keys=keys, records=records)
        _add(some, source[part], out[part])


def _add(samples: StoredSamples, source: Tensor, out: Tensor) -> None:
    batch, groups, count = samples.shape
    planes, total, cells = batch * groups, samples.keys.numel(), samples.cells
    order, ranges = _index(samples)

    channels = out.shape[2] // groups
    vector, chunks, parts = spread(source, channels)
    warps = 1 if chunks == 8 and not is_planar(out) else 2
    side_by_side = 32 * warps // chunks
    constants = samples.constants(out.shape[2])
    constants |= {"VECTOR": vector, "CHUNKS": chunks, "THREADS": 32 * warps, "warps": warps}

    slots = cdiv(total, RUN.value)
    runs = samples.records.new_empty((slots, 1 << samples.axes, channels))
    tables = (order, ranges, samples.records, source, runs)
    launch(
        sum_runs_kernel, cdiv(slots, side_by_side) * parts,
        *tables, samples.keys, total, count, cells, **constants,
    )  # fmt: skip

    depth, height, width = samples.volume
    # A thread walks down a strip of pixels. The strip's height changes no sum, only how work is
    # shared, so it may depend on the batch: small problems get short strips to fill the GPU.
    strip = min(STRIP, height if samples.axes else width, cdiv(out.numel() // vector, FULL_GPU))
    if samples.axes and samples.repeat == 1 and channels * source.element_size() <= 32:
        strip = 1  # short rows share cache lines, which a long walk would lose before their reuse
    columns = depth * cdiv(height, strip) * width if samples.axes else cdiv(width, strip)
    launch(
        gather_sorted_kernel, planes * cdiv(columns, side_by_side) * parts,
        *tables, out, count, cells, depth, height, width, strip,
        **constants, OUT_PLANAR=is_planar(out), UNROLL=min(16 // vector, 4) if samples.axes else 1,
    )  # fmt: skip


def _index(samples: StoredSamples) -> tuple[Tensor, Tensor]:
    """The samples in sorted order, and each cell's (begin, end) in that list."""
    batch, groups, count = samples.shape
    total = samples.keys.numel()
    keys, moved = samples.keys.view(-1).sort(stable=True)
    order = torch.empty_like(moved, dtype=torch.int32)
    ranges = order.new_zeros((batch * groups, samples.cells, 2))
    launch(
        find_ranges_kernel, cdiv(total, 512), keys, moved, order, ranges, total, count,
        samples.cells, BLOCK=512,
    )  # fmt: skip
    return order, ranges


@kernel
def find_ranges_kernel(
    keys: tl.tensor, moved: tl.tensor, order: tl.tensor, ranges: tl.tensor,
    total: tl.int32, count: tl.int32, cells: tl.int64, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    real, has_before, has_after = at < total, (at > 0) & (at < total), at + 1 < total
    key = read_key(keys, at, real)
    sample = tl.load(moved + at, real, other=0).to(tl.int32)
    tl.store(order + at, sample, real)

    plane = sample // count
    opens = read_key(keys, at - 1, has_before) != key
    opens |= tl.load(moved + at - 1, has_before, other=0).to(tl.int32) < plane * count
    closes = read_key(keys, at + 1, has_after) != key
    closes |= tl.load(moved + at + 1, has_after, other=0).to(tl.int32) >= (plane + 1) * count
    mine = ranges + (plane * cells + key) * 2
    tl.store(mine, at, opens & (key != DEAD))
    tl.store(mine + 1, at + 1, closes & (key != DEAD))


@kernel
def sum_runs_kernel(
    order: tl.tensor, ranges: tl.tensor, records: tl.tensor, source: tl.tensor, runs: tl.tensor,
    keys: tl.tensor, total: tl.int32, count: tl.int32, cells: tl.int64,
    AXES: tl.constexpr, FORM: tl.constexpr, REPEAT: tl.constexpr,
    GROUPS: tl.constexpr, CHANNELS: tl.constexpr,
    VECTOR: tl.constexpr, CHUNKS: tl.constexpr, THREADS: tl.constexpr,
) -> None:  # fmt: skip
    block, part = unravel(tl.program_id(0), (CHANNELS - 1) // (CHUNKS * VECTOR) + 1)
    slot, channel = thread_channels(part, VECTOR, CHUNKS, THREADS)
    slot += block * (THREADS // CHUNKS)
    real = (slot * RUN < total) & (channel < CHANNELS)
    anchor = tl.load(order + slot * RUN, real, other=0)
    key, plane = read_key(keys, anchor, real), (anchor // count).to(tl.int64)
    begin, length = read_range(ranges, plane * cells + key, key != DEAD)
    start, full = full_run(slot, begin, length, RUN)

    if tl.max(full.to(tl.int32)) > 0:
        rows = source + (plane // GROUPS * (count // REPEAT) * GROUPS + plane % GROUPS) * CHANNELS
        sums = (tl.zeros((THREADS, VECTOR), runs.dtype.element_ty),) * (1 << AXES)
        for step in range(RUN):
            sample = tl.load(order + start + step, full, other=0)
            record = read_record(records, sample, full, FORM)
            row = (sample - plane * count) // REPEAT
            value = read_vectors(rows + row * (GROUPS * CHANNELS) + channel, full, VECTOR)
            value = value.to(runs.dtype.element_ty)
            updated: tl.tuple = ()
            for corner in tl.static_range(1 << AXES):
                weight = (record[3] * corner_share(record, corner, AXES))[:, None]
                updated += (tl.fma(value, weight, sums[corner]),)
            sums = updated
        store_run(runs + channel, slot, sums, full, CHANNELS)


@triton.jit
def _add_runs(
    total: tl.tensor, runs: tl.tensor, begin: tl.tensor, length: tl.tensor, CORNER: tl.constexpr,
    CORNERS: tl.constexpr, CHANNELS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Add one corner of a cell's full runs. `runs` points at each thread's first channel."""
    slot = tl.cdiv(begin, RUN).to(tl.int64)
    for run in range(tl.max(length // RUN)):
        first = runs + ((slot + run) * CORNERS + CORNER) * CHANNELS
        total += read_vectors(first, run < length // RUN, total.shape[1])
    return total


@triton.jit
def _add_cells(
    near: tl.tensor, far: tl.tensor, cell: tl.tensor, mask: tl.tensor,
    order: tl.tensor, ranges: tl.tensor, records: tl.tensor, rows: tl.tensor, runs: tl.tensor,
    first_sample: tl.tensor, Z: tl.constexpr, AXES: tl.constexpr, FORM: tl.constexpr,
    REPEAT: tl.constexpr, GROUPS: tl.constexpr, CHANNELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Add what a cell and its left neighbour give to the pixel on their line and the one below.

    Z is 1 if the cells are one layer in front of those pixels. With no axes only `near` is summed,
    from the cell alone.
    """
    begin, length = read_range(ranges, cell, mask)
    left_begin, left_length = tl.zeros_like(begin), tl.zeros_like(length)
    if AXES > 0:
        left_begin, left_length = read_range(ranges, cell - 1, mask)
    own, left = length % RUN, left_length % RUN
    # One reduction over the block gives the loop's length and whether any cell has full runs.
    longest = tl.max(tl.where((length | left_length) >= RUN, 2 * RUN, own + left))
    own_from, left_from = begin + length - own, left_begin + left_length - left - own

    for steps in range(0, longest, UNROLL):
        for extra in tl.static_range(UNROLL):
            step = steps + extra
            active, is_own = step < own + left, step < own
            sample = tl.load(order + tl.where(is_own, own_from, left_from) + step, active, other=0)
            x, y, z, weight = read_record(records, sample, active, FORM)
            row = ((sample - first_sample).to(tl.uint32) // REPEAT).to(tl.int64)
            value = read_vectors(rows + row * (GROUPS * CHANNELS), active, near.shape[1])
            value = value.to(near.dtype)
            if AXES == 3:
                weight *= z if Z else 1 - z
            if AXES > 0:
                weight *= tl.where(is_own, 1 - x, x)
                far = tl.fma(value, (weight * y)[:, None], far)
                weight *= 1 - y
            near = tl.fma(value, weight[:, None], near)

    if longest == 2 * RUN:
        near = _add_runs(near, runs, begin, length, 4 * Z, 1 << AXES, CHANNELS)
        if AXES > 0:
            near = _add_runs(near, runs, left_begin, left_length, 4 * Z + 1, 1 << AXES, CHANNELS)
            far = _add_runs(far, runs, begin, length, 4 * Z + 2, 1 << AXES, CHANNELS)
            far = _add_runs(far, runs, left_begin, left_length, 4 * Z + 3, 1 << AXES, CHANNELS)
    return near, far


@kernel
def gather_sorted_kernel(
    order: tl.tensor, ranges: tl.tensor, records: tl.tensor, source: tl.tensor, runs: tl.tensor,
    out: tl.tensor, count: tl.int32, cells: tl.int64,
    depth: tl.int64, height: tl.int64, width: tl.int64, strip: tl.int32,
    AXES: tl.constexpr, FORM: tl.constexpr, REPEAT: tl.constexpr,
    GROUPS: tl.constexpr, CHANNELS: tl.constexpr, VECTOR: tl.constexpr, CHUNKS: tl.constexpr,
    THREADS: tl.constexpr, OUT_PLANAR: tl.constexpr, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    strips = tl.cdiv(height, strip)
    columns = depth * strips * width if AXES > 0 else tl.cdiv(width, strip)
    rest, part = unravel(tl.program_id(0), (CHANNELS - 1) // (CHUNKS * VECTOR) + 1)
    rest, group = unravel(rest, GROUPS)
    image, block = unravel(rest, tl.cdiv(columns, THREADS // CHUNKS))
    plane = image * GROUPS + group
    column, channel = thread_channels(part, VECTOR, CHUNKS, THREADS)

    rows = source + (image * (count // REPEAT) * GROUPS + group) * CHANNELS + channel
    runs += channel
    first_sample = (plane * count).to(tl.int32)
    out_channel = (group * CHANNELS + channel)[:, None] + tl.arange(0, VECTOR)[None, :]
    pixels = depth * height * width
    zero = tl.zeros((THREADS, VECTOR), runs.dtype.element_ty)

    if AXES == 0:
        for step in range(strip):
            pixel = (block * strip + step) * (THREADS // CHUNKS) + column
            real = (pixel < pixels) & (channel < CHANNELS)
            total, _ = _add_cells(
                zero, zero, plane * cells + pixel, real, order, ranges, records, rows, runs,
                first_sample, 0, AXES, FORM, REPEAT, GROUPS, CHANNELS, UNROLL,
            )  # fmt: skip
            to = element(image, pixel[:, None], out_channel, pixels, GROUPS * CHANNELS, OUT_PLANAR)
            tl.store(out + to, total, real[:, None])
    else:
        column += block * (THREADS // CHUNKS)
        real = (column < columns) & (channel < CHANNELS)
        x, z = column % width, column // width // strips
        top = column // width % strips * strip
        # A line of cells feeds two lines of pixels, so each is read once and the lower share is
        # carried to the next step. The walk starts one line above the strip.
        carried = zero
        for down in range(-1, strip):
            y = top + down
            inside = real & (y < height)
            near, far = zero, zero
            for layer in tl.static_range(AXES - 1):
                cell = plane * cells + padded_index(x, y, z - layer, height, width, AXES)
                near, far = _add_cells(
                    near, far, cell, inside, order, ranges, records, rows, runs,
                    first_sample, layer, AXES, FORM, REPEAT, GROUPS, CHANNELS, UNROLL,
                )  # fmt: skip
            pixel = ((z * height + y) * width + x)[:, None]
            to = element(image, pixel, out_channel, pixels, GROUPS * CHANNELS, OUT_PLANAR)
            tl.store(out + to, carried + near, (inside & (down >= 0))[:, None])
            carried = far
