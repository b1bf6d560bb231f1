"""Scatter-add for a large, thinly sampled lattice: one program owns a tile, and writes it once.

A gather would visit every pixel, and nearly all would have nothing to add. Here a program zeroes
its tile, a box of pixels, and adds the cells that touch it while the zeros are still in the cache.
For one corner, different cells have different pixels, and a barrier separates one corner from the
next, so the atomics never meet.
"""

import triton
import triton.language as tl
from torch import Tensor

from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.records import load_key
from inbounds.scatter.samples import StoredSamples
from inbounds.scatter.segments import SEGMENT, STRIDE, load_cell, sum_samples, sum_segments
from inbounds.scatter.sums import round_region, sums_for, zero_region
from inbounds.scatter.threads import load_range, load_vectors, split_channels, thread_channels
from inbounds.scatter.tile_index import RANGES, sort_by_tile

TILE_WARPS = 4


def write_sums(out: Tensor, samples: StoredSamples, source: Tensor, tile: int) -> None:
    """For one plane in rows layout, whose cells are each `samples.repeat` samples with no axes."""
    (_, count, channels), corners = source.shape, samples.repeat
    index = sort_by_tile(samples, count, tile)

    split = split_channels(samples.records, channels)  # at the width of the atomics
    launch(
        add_tile_kernel,
        index.ranges.shape[0],
        order_ptr=index.order,
        starts_ptr=index.starts,
        shares_ptr=samples.records,
        source_ptr=source,
        segments_ptr=sum_segments(samples, source, index),
        keys_ptr=samples.keys,
        ranges_ptr=index.ranges,
        sums_ptr=sums_for(out),
        out_ptr=out,
        CORNERS=corners,
        CHANNELS=channels,
        VECTOR=split.vector,
        # No thread idles to round a row up to a power of two.
        THREADS_PER_PIXEL=min(split.threads_per_pixel, channels // split.vector),
        TILE=tile,
        THREADS=32 * TILE_WARPS,
        num_warps=TILE_WARPS,
    )


@triton.jit
def _find_range(ends: tl.tensor, number: tl.tensor) -> tl.tensor:
    """Which of the RANGES, laid end to end, holds each number: a binary search."""
    found = tl.zeros(number.shape, tl.int32)
    for bit in tl.static_range(4, -1, -1):
        passed = tl.gather(ends, found + ((1 << bit) - 1), 0) <= number
        found += passed.to(tl.int32) << bit
    return found


@kernel
def add_tile_kernel(
    order_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    shares_ptr: tl.tensor,
    source_ptr: tl.tensor,
    segments_ptr: tl.tensor,
    ranges_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    out_ptr: tl.tensor,
    CORNERS: tl.constexpr,
    CHANNELS: tl.constexpr,
    VECTOR: tl.constexpr,
    THREADS_PER_PIXEL: tl.constexpr,
    TILE: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    CHANNEL_BLOCKS: tl.constexpr = (CHANNELS - 1) // (THREADS_PER_PIXEL * VECTOR) + 1
    BLOCK_SIZE: tl.constexpr = THREADS // THREADS_PER_PIXEL  # cells
    tile = tl.program_id(0).to(tl.int64)
    which = tl.arange(0, RANGES)
    firsts, sizes = load_range(ranges_ptr, tile * RANGES + which, which < RANGES)
    sizes = tl.maximum(sizes, 0)
    ends = tl.cumsum(sizes)
    cells = tl.sum(sizes)
    origin, elements = tile * (TILE * CHANNELS), tl.full((), TILE * CHANNELS, tl.int64)
    if cells == 0:
        zero_region(sums_ptr, origin, elements, THREADS)

    for done in range(0, cells, BLOCK_SIZE):
        for channel_block in range(CHANNEL_BLOCKS):
            in_block, channel = thread_channels(
                tl.cast(channel_block, tl.int32), VECTOR, THREADS_PER_PIXEL, THREADS
            )
            number = done + in_block  # within the ranges, laid end to end
            mask = (in_block < BLOCK_SIZE) & (number < cells) & (channel < CHANNELS)
            found = _find_range(ends, number)
            cell = number + tl.gather(firsts + sizes - ends, found, 0)

            # The cell's pixels, counted from the start of the tile.
            begin, length = load_cell(starts_ptr, cell, mask)
            first_sample = tl.load(order_ptr + begin, mask, other=0)
            pixels: tl.tuple = ()
            for corner in tl.static_range(CORNERS):
                pixels += (load_key(keys_ptr, first_sample * CORNERS + corner, mask) - tile * TILE,)

            # The samples that are in no full segment, and then the segments.
            longest = tl.max(length)
            sums = sum_samples(
                order_ptr=order_ptr + begin + length - length % SEGMENT,
                shares_ptr=shares_ptr,
                source_ptr=source_ptr + channel,
                length=length % SEGMENT,
                longest=tl.minimum(longest, SEGMENT),
                CORNERS=CORNERS,
                CHANNELS=CHANNELS,
                VECTOR=VECTOR,
            )
            slot = tl.cdiv(begin, SEGMENT).to(tl.int64)
            slot_ptr = segments_ptr + slot * (CORNERS * CHANNELS) + channel
            for segment in range(0, longest // SEGMENT, STRIDE):
                updated: tl.tuple = ()
                for corner in tl.static_range(CORNERS):
                    corner_ptr = slot_ptr + corner * CHANNELS
                    part = load_vectors(corner_ptr, segment < length // SEGMENT, VECTOR)
                    updated += (sums[corner] + part,)
                sums, slot_ptr = updated, slot_ptr + STRIDE * CORNERS * CHANNELS

            # As late as can be, so that the zeros stay in the cache.
            if (done == 0) & (channel_block == 0):
                zero_region(sums_ptr, origin, elements, THREADS)
            tile_ptr = sums_ptr + origin + channel[:, None] + tl.arange(0, VECTOR)[None, :]
            for corner in tl.static_range(CORNERS):
                pixel = pixels[corner][:, None]
                in_tile = (pixel >= 0) & (pixel < TILE)
                tl.atomic_add(tile_ptr + pixel * CHANNELS, sums[corner], in_tile, sem="relaxed")
                tl.debug_barrier()

    round_region(out_ptr, sums_ptr, origin, elements, THREADS)
