"""What the two methods that sort have in common: their threads, and segments of crowded cells.

One thread holds up to 16 bytes of one pixel's channels. A block is (THREADS, VECTOR), and
THREADS_PER_PIXEL neighbouring threads share a pixel.

A crowded cell would keep one thread busy while the GPU waits. So every full *segment* of a method's
`SEGMENT` samples, counted from the start of its cell, is summed ahead of time and in parallel. A
segment covers exactly one position of the sorted list that is a multiple of `SEGMENT`, which gives
it a slot of its own in a (slots, corners, channels) tensor.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv, next_power_of_2


class ChannelSplit(NamedTuple):
    vector: int  # the channels that one thread holds
    threads_per_pixel: int
    channel_blocks: int  # how many programs it takes to cover a pixel's channels


def split_channels(like: Tensor, channels: int) -> ChannelSplit:
    vector = min(channels & -channels, 16 // like.element_size())
    threads_per_pixel = min(next_power_of_2(channels // vector), 8)
    return ChannelSplit(vector, threads_per_pixel, cdiv(channels, threads_per_pixel * vector))


@triton.jit
def thread_channels(
    channel_block: tl.tensor,
    VECTOR: tl.constexpr,
    THREADS_PER_PIXEL: tl.constexpr,
    THREADS: tl.constexpr,
) -> tl.tuple:
    """Each thread's pixel within the program, and its first channel."""
    thread = tl.arange(0, THREADS)
    pixel = thread // THREADS_PER_PIXEL
    vector = channel_block.to(tl.int32) * THREADS_PER_PIXEL + thread % THREADS_PER_PIXEL
    return pixel, vector * VECTOR


@triton.jit
def load_vectors(first_ptr: tl.tensor, mask: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    return tl.load(first_ptr[:, None] + tl.arange(0, VECTOR)[None, :], mask[:, None], other=0.0)


@triton.jit
def load_range(ranges_ptr: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """One (begin, end) pair of a table, as its beginning and its length."""
    pair_ptr = ranges_ptr + index[:, None] * 2 + tl.arange(0, 2)[None, :]
    begin, end = tl.split(tl.load(pair_ptr, mask[:, None], other=0))
    return begin, end - begin


@triton.jit
def segment_of(
    slot: tl.tensor,
    begin: tl.tensor,
    length: tl.tensor,
    SEGMENT: tl.constexpr,
) -> tl.tuple:
    """Where this slot's segment starts, given its cell, and whether the cell holds all of it."""
    skipped = (slot * SEGMENT - begin) // SEGMENT * SEGMENT
    return begin + skipped, skipped + SEGMENT <= length


@triton.jit
def store_segment(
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
