"""Scatter-add for a large, thinly sampled lattice: one program owns a tile, and writes it once.

A gather would visit every pixel, and nearly all would have nothing to add. Here a program zeroes
its tile, a box of pixels, and adds the cells that touch it while the zeros are still in the cache.
For one corner, different cells have different pixels, and a barrier separates one corner from the
next, so the atomics never meet.

A cell *crosses* an axis if its upper corners along that axis lie in the next tile. Samples are
sorted by tile, by the axes that they cross, and by cell. The cells that touch a tile are then 27
ranges of that list: along each axis they stay inside, leave the tile, or enter it from below.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.layout import unravel
from inbounds.runtime.launch import cdiv, kernel, launch
from inbounds.scatter.runs import (
    full_run,
    read_range,
    read_vectors,
    spread,
    store_run,
    thread_channels,
)
from inbounds.scatter.samples import DEAD, StoredSamples, read_key
from inbounds.scatter.sums import clear, narrow, sums_for

RANGES = tl.constexpr(32)  # 27, rounded up
RUN = tl.constexpr(16)
BLOCK = 256
WARPS = 4


def add(samples: StoredSamples, source: Tensor, out: Tensor, tile: int) -> None:
    """For one plane in rows layout, whose cells are each `samples.repeat` samples with no axes."""
    (count, channels), corners = source.shape[1:], samples.repeat
    order, cell_of, starts, ranges = _index(samples, count, tile)

    vector, chunks, parts = spread(samples.records, channels)  # at the width of the atomics
    slots = cdiv(count, RUN.value)
    runs = samples.records.new_empty((slots, corners, channels))
    tables = (order, starts, samples.records, source, runs)
    constants = {"CORNERS": corners, "CHANNELS": channels, "VECTOR": vector, "CHUNKS": chunks}
    launch(
        sum_cell_runs_kernel, cdiv(slots, 64 // chunks) * parts, *tables, cell_of, samples.keys,
        count, **constants, THREADS=64, warps=2,
    )  # fmt: skip
    constants["CHUNKS"] = min(chunks, channels // vector)  # no thread idles to round a row up
    launch(
        add_tile_kernel, len(ranges), *tables, ranges, samples.keys, sums_for(out), out,
        **constants, TILE=tile, THREADS=32 * WARPS, warps=WARPS,
    )  # fmt: skip


def _index(samples: StoredSamples, count: int, tile: int) -> tuple[Tensor, ...]:
    """The sorted order, each position's cell, each cell's start, and each tile's ranges of cells.

    Cells are numbered in sorted order, and only those that have samples.
    """
    small = 8 * samples.cells < 2**31
    labels = samples.keys.new_empty(count, dtype=torch.int32 if small else torch.int64)
    constants, programs = {"CORNERS": samples.repeat, "TILE": tile}, cdiv(count, BLOCK)
    launch(label_cells_kernel, programs, samples.keys, labels, count, **constants, BLOCK=BLOCK)
    labels, order = labels.sort(stable=True)
    cell_of = torch.empty_like(labels, dtype=torch.int32 if count < 2**26 else torch.int64)
    launch(mark_cells_kernel, programs, labels, cell_of, count, BLOCK=BLOCK)
    cell_of = cell_of.cumsum(0, dtype=cell_of.dtype)
    starts = cell_of.new_empty(count + 1)
    ranges = cell_of.new_zeros((samples.cells // tile, RANGES.value, 2))
    launch(
        find_tile_ranges_kernel, programs, labels, order, cell_of, samples.keys, starts, ranges,
        count, **constants, BLOCK=BLOCK, warps=8,
    )  # fmt: skip
    return order, cell_of, starts, ranges


@kernel
def label_cells_kernel(
    keys: tl.tensor, labels: tl.tensor, count: tl.int64,
    CORNERS: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    first = read_key(keys, at * CORNERS, at < count)
    group = (first // TILE).to(labels.dtype.element_ty) * 8
    for axis in tl.static_range(3 if CORNERS == 8 else 0):
        upper = read_key(keys, at * CORNERS + (1 << axis), at < count)
        group += (upper // TILE != first // TILE).to(tl.int32) << axis
    tl.store(labels + at, tl.where(first == DEAD, DEAD, group * TILE + first % TILE), at < count)


@kernel
def mark_cells_kernel(
    labels: tl.tensor, marks: tl.tensor, count: tl.int64, BLOCK: tl.constexpr
) -> None:
    """1 wherever a cell other than the first begins."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    later = (at > 0) & (at < count)
    differs = tl.load(labels + at, later, other=0) != tl.load(labels + at - 1, later, other=0)
    tl.store(marks + at, differs.to(tl.int32), at < count)


@kernel
def find_tile_ranges_kernel(
    labels: tl.tensor, order: tl.tensor, cell_of: tl.tensor, keys: tl.tensor, starts: tl.tensor,
    ranges: tl.tensor, count: tl.int64, CORNERS: tl.constexpr, TILE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real, nothing = at < count, DEAD - 1
    label, cell = tl.load(labels + at, real, other=DEAD), tl.load(cell_of + at, real, other=0)
    before = tl.load(labels + at - 1, real & (at > 0), other=nothing)
    after = tl.load(labels + at + 1, at + 1 < count, other=nothing)
    tl.store(starts + cell, at, real & (before != label))
    tl.store(starts + cell + 1, count, at == count - 1)

    group, live = label // TILE, label != DEAD
    opens = live & ((before < 0) | (before // TILE != group))
    closes = live & ((after < 0) | (after // TILE != group))
    sample = tl.load(order + at, opens | closes, other=0)
    for corner in tl.static_range(CORNERS):
        # Each corner that steps only along crossed axes lies in a tile of its own.
        key = read_key(keys, sample * CORNERS + corner, (opens | closes) & (~group & corner == 0))
        which = tl.zeros_like(group)
        for axis in tl.static_range(3):
            which = which * 3 + (group >> axis & 1) + (corner >> axis & 1)
        mine = ranges + ((key // TILE).to(tl.int64) * RANGES + which) * 2
        tl.store(mine, cell, opens & (key != DEAD))
        tl.store(mine + 1, cell + 1, closes & (key != DEAD))


@triton.jit
def _sum_samples(
    order: tl.tensor, shares: tl.tensor, rows: tl.tensor, length: tl.tensor, longest: tl.tensor,
    CORNERS: tl.constexpr, CHANNELS: tl.constexpr, VECTOR: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """For each corner, the sum of `length` samples, starting where `order` points."""
    sums = (tl.zeros((length.shape[0], VECTOR), shares.dtype.element_ty),) * CORNERS
    for step in range(longest):
        active = step < length
        sample = tl.load(order + step, active, other=0)
        value = read_vectors(rows + sample * CHANNELS, active, VECTOR).to(shares.dtype.element_ty)
        updated: tl.tuple = ()
        for corner in tl.static_range(CORNERS):
            share = tl.load(shares + sample * CORNERS + corner, active, other=0.0)
            updated += (tl.fma(value, share[:, None], sums[corner]),)
        sums = updated
    return sums


@triton.jit
def _read_cell(starts: tl.tensor, cell: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """Where a cell's samples begin and how many it has."""
    begin = tl.load(starts + cell, mask, other=0)
    return begin, tl.load(starts + cell + 1, mask, other=0) - begin


@kernel
def sum_cell_runs_kernel(
    order: tl.tensor, starts: tl.tensor, shares: tl.tensor, source: tl.tensor, runs: tl.tensor,
    cell_of: tl.tensor, keys: tl.tensor, count: tl.int64, CORNERS: tl.constexpr,
    CHANNELS: tl.constexpr, VECTOR: tl.constexpr, CHUNKS: tl.constexpr, THREADS: tl.constexpr,
) -> None:  # fmt: skip
    block, part = unravel(tl.program_id(0), (CHANNELS - 1) // (CHUNKS * VECTOR) + 1)
    slot, channel = thread_channels(part, VECTOR, CHUNKS, THREADS)
    slot += block * (THREADS // CHUNKS)
    real = (slot * RUN < count) & (channel < CHANNELS)
    begin, size = _read_cell(starts, tl.load(cell_of + slot * RUN, real, other=0), real)
    start, full = full_run(slot, begin, size, RUN)
    full &= read_key(keys, tl.load(order + start, full, other=0) * CORNERS, full) != DEAD
    length = tl.where(full, RUN, 0)
    sums = _sum_samples(
        order + start, shares, source + channel, length, tl.max(length), CORNERS, CHANNELS, VECTOR
    )
    store_run(runs + channel, slot, sums, full, CHANNELS)


@kernel
def add_tile_kernel(
    order: tl.tensor, starts: tl.tensor, shares: tl.tensor, source: tl.tensor, runs: tl.tensor,
    ranges: tl.tensor, keys: tl.tensor, table: tl.tensor, out: tl.tensor, CORNERS: tl.constexpr,
    CHANNELS: tl.constexpr, VECTOR: tl.constexpr, CHUNKS: tl.constexpr, TILE: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:  # fmt: skip
    tile = tl.program_id(0).to(tl.int64)
    which = tl.arange(0, RANGES)
    firsts, sizes = read_range(ranges, tile * RANGES + which, which < RANGES)
    sizes = tl.maximum(sizes, 0)
    ends = tl.cumsum(sizes)
    total = tl.sum(sizes)
    origin, elements = tile * (TILE * CHANNELS), tl.full((), TILE * CHANNELS, tl.int64)
    if total == 0:
        clear(table, origin, elements, THREADS)
    for done in range(0, total, THREADS // CHUNKS):
        for part in range((CHANNELS - 1) // (CHUNKS * VECTOR) + 1):
            lane, channel = thread_channels(tl.cast(part, tl.int32), VECTOR, CHUNKS, THREADS)
            number = done + lane  # within the ranges, laid end to end
            real = (lane < THREADS // CHUNKS) & (number < total) & (channel < CHANNELS)
            found = tl.zeros_like(lane)
            for bit in tl.static_range(4, -1, -1):
                passed = tl.gather(ends, found + ((1 << bit) - 1), 0) <= number
                found += passed.to(tl.int32) << bit
            cell = number + tl.gather(firsts + sizes - ends, found, 0)

            begin, length = _read_cell(starts, cell, real)
            leader = tl.load(order + begin, real, other=0)
            pixels: tl.tuple = ()
            for corner in tl.static_range(CORNERS):
                pixels += (read_key(keys, leader * CORNERS + corner, real) - tile * TILE,)
            longest = tl.max(length)
            sums = _sum_samples(
                order + begin + length - length % RUN, shares, source + channel, length % RUN,
                tl.minimum(longest, RUN), CORNERS, CHANNELS, VECTOR,
            )  # fmt: skip
            summed = runs + tl.cdiv(begin, RUN).to(tl.int64) * (CORNERS * CHANNELS) + channel
            for run in range(longest // RUN):
                updated: tl.tuple = ()
                for corner in tl.static_range(CORNERS):
                    first = summed + corner * CHANNELS
                    updated += (sums[corner] + read_vectors(first, run < length // RUN, VECTOR),)
                sums, summed = updated, summed + CORNERS * CHANNELS
            if (done == 0) & (part == 0):  # as late as can be, so that the zeros stay in the cache
                clear(table, origin, elements, THREADS)
            rows = table + origin + channel[:, None] + tl.arange(0, VECTOR)[None, :]
            for corner in tl.static_range(CORNERS):
                pixel = pixels[corner][:, None]
                mine = (pixel >= 0) & (pixel < TILE)
                tl.atomic_add(rows + pixel * CHANNELS, sums[corner], mine, sem="relaxed")
                tl.debug_barrier()
    narrow(out, table, origin, elements, THREADS)
