"""The sums of crowded cells, for `tiles`. One thread would take too long over such a cell.

So every full *segment* of SEGMENT samples, counted from the start of its cell, is summed ahead of
time and in parallel. A segment covers exactly one position of the sorted list that is a multiple of
SEGMENT, which gives it a slot of its own in a (slots, corners, channels) tensor. A cell's segments
are then merged in a tree, until every STRIDE-th holds the sum up to the next.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv, divmod32
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.records import NO_KEY, load_key
from inbounds.scatter.samples import StoredSamples
from inbounds.scatter.threads import load_vectors, split_channels, thread_channels
from inbounds.scatter.tile_index import TileIndex

SEGMENT = tl.constexpr(16)
BRANCHES = tl.constexpr(16)
LEVELS = 3
STRIDE = tl.constexpr(BRANCHES.value**LEVELS)
WARPS = 4


def sum_segments(samples: StoredSamples, source: Tensor, index: TileIndex) -> Tensor:
    (_, count, channels), corners = source.shape, samples.repeat
    split = split_channels(samples.records, channels)
    slots = cdiv(count, SEGMENT.value)
    segments = samples.records.new_empty((slots, corners, channels))
    programs = cdiv(slots, 32 * WARPS // split.threads_per_pixel) * split.channel_blocks
    shared: dict[str, Any] = {
        "order_ptr": index.order,
        "starts_ptr": index.starts,
        "cell_of_ptr": index.cell_of,
        "keys_ptr": samples.keys,
        "segments_ptr": segments,
        "count": count,
        "CORNERS": corners,
        "CHANNELS": channels,
        "VECTOR": split.vector,
        "THREADS_PER_PIXEL": split.threads_per_pixel,
        "THREADS": 32 * WARPS,
        "num_warps": WARPS,
    }
    launch(sum_segments_kernel, programs, **shared, shares_ptr=samples.records, source_ptr=source)
    for level in range(LEVELS):
        if (stride := BRANCHES.value**level) < slots:
            launch(merge_segments_kernel, programs, **shared, stride=stride)
    return segments


@triton.jit
def sum_samples(
    order_ptr: tl.tensor,
    shares_ptr: tl.tensor,
    source_ptr: tl.tensor,
    length: tl.tensor,
    longest: tl.tensor,
    CORNERS: tl.constexpr,
    CHANNELS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> tl.tuple:
    """For each corner, the sum of `length` samples, starting at `order_ptr`."""
    FLOAT: tl.constexpr = shares_ptr.dtype.element_ty
    sums = (tl.zeros((length.shape[0], VECTOR), FLOAT),) * CORNERS
    for step in range(longest):
        active = step < length
        sample = tl.load(order_ptr + step, active, other=0)
        value = load_vectors(source_ptr + sample * CHANNELS, active, VECTOR).to(FLOAT)
        updated: tl.tuple = ()
        for corner in tl.static_range(CORNERS):
            share = tl.load(shares_ptr + sample * CORNERS + corner, active, other=0.0)
            updated += (tl.fma(value, share[:, None], sums[corner]),)
        sums = updated
    return sums


@triton.jit
def load_cell(starts_ptr: tl.tensor, cell: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """Where a cell's samples begin and how many it has."""
    begin = tl.load(starts_ptr + cell, mask, other=0)
    return begin, tl.load(starts_ptr + cell + 1, mask, other=0) - begin


@triton.jit
def _segment_of(
    slot: tl.tensor,
    begin: tl.tensor,
    length: tl.tensor,
) -> tl.tuple:
    """Where this slot's segment starts, given its cell, and whether the cell holds all of it."""
    skipped = (slot * SEGMENT - begin) // SEGMENT * SEGMENT
    return begin + skipped, skipped + SEGMENT <= length


@triton.jit
def _store_segment(
    segments_ptr: tl.tensor,
    slot: tl.tensor,
    sums: tl.tuple,
    mask: tl.tensor,
    CHANNELS: tl.constexpr,
) -> None:
    """`segments_ptr` is at each thread's first channel, and `sums` has a block for each corner."""
    for corner in tl.static_range(len(sums)):
        first_ptr = segments_ptr + (slot * len(sums) + corner) * CHANNELS
        channel = tl.arange(0, sums[corner].shape[1])[None, :]
        tl.store(first_ptr[:, None] + channel, sums[corner], mask[:, None])


@kernel
def sum_segments_kernel(
    order_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    shares_ptr: tl.tensor,
    source_ptr: tl.tensor,
    segments_ptr: tl.tensor,
    cell_of_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    count: tl.int64,
    CORNERS: tl.constexpr,
    CHANNELS: tl.constexpr,
    VECTOR: tl.constexpr,
    THREADS_PER_PIXEL: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    CHANNEL_BLOCKS: tl.constexpr = (CHANNELS - 1) // (THREADS_PER_PIXEL * VECTOR) + 1
    block, channel_block = divmod32(tl.program_id(0), CHANNEL_BLOCKS)
    slot, channel = thread_channels(channel_block, VECTOR, THREADS_PER_PIXEL, THREADS)
    slot += block * (THREADS // THREADS_PER_PIXEL)
    mask = (slot * SEGMENT < count) & (channel < CHANNELS)

    cell = tl.load(cell_of_ptr + slot * SEGMENT, mask, other=0)
    begin, cell_length = load_cell(starts_ptr, cell, mask)
    start, full = _segment_of(slot, begin, cell_length)
    full &= load_key(keys_ptr, tl.load(order_ptr + start, full, other=0) * CORNERS, full) != NO_KEY

    length = tl.where(full, SEGMENT, 0)
    sums = sum_samples(
        order_ptr=order_ptr + start,
        shares_ptr=shares_ptr,
        source_ptr=source_ptr + channel,
        length=length,
        longest=tl.max(length),
        CORNERS=CORNERS,
        CHANNELS=CHANNELS,
        VECTOR=VECTOR,
    )
    _store_segment(segments_ptr + channel, slot, sums, full, CHANNELS)


@kernel
def merge_segments_kernel(
    order_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    segments_ptr: tl.tensor,
    cell_of_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    count: tl.int64,
    stride: tl.int32,
    CORNERS: tl.constexpr,
    CHANNELS: tl.constexpr,
    VECTOR: tl.constexpr,
    THREADS_PER_PIXEL: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    """One level of the tree: BRANCHES segments, `stride` apart, are summed into the first."""
    CHANNEL_BLOCKS: tl.constexpr = (CHANNELS - 1) // (THREADS_PER_PIXEL * VECTOR) + 1
    block, channel_block = divmod32(tl.program_id(0), CHANNEL_BLOCKS)
    slot, channel = thread_channels(channel_block, VECTOR, THREADS_PER_PIXEL, THREADS)
    slot += block * (THREADS // THREADS_PER_PIXEL)
    mask = (slot * SEGMENT < count) & (channel < CHANNELS)

    begin, length = load_cell(
        starts_ptr, tl.load(cell_of_ptr + slot * SEGMENT, mask, other=0), mask
    )
    number = (slot - tl.cdiv(begin, SEGMENT)).to(tl.int32)  # among its cell's segments
    remaining = length // SEGMENT - number
    merges = mask & (number % (stride * BRANCHES) == 0) & (remaining > stride)
    merges &= (
        load_key(keys_ptr, tl.load(order_ptr + begin, merges, other=0) * CORNERS, merges) != NO_KEY
    )

    if tl.max(merges.to(tl.int32)) > 0:
        sums = (tl.zeros((THREADS, VECTOR), segments_ptr.dtype.element_ty),) * CORNERS
        for branch in tl.range(BRANCHES, loop_unroll_factor=2):
            first_ptr = segments_ptr + (slot + branch * stride) * (CORNERS * CHANNELS) + channel
            exists = merges & (branch * stride < remaining)
            updated: tl.tuple = ()
            for corner in tl.static_range(CORNERS):
                updated += (
                    sums[corner] + load_vectors(first_ptr + corner * CHANNELS, exists, VECTOR),
                )
            sums = updated
        tl.debug_barrier()  # in case another thread loads what this one stores
        _store_segment(segments_ptr + channel, slot, sums, merges, CHANNELS)
