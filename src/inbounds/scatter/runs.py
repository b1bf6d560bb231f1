"""What the two methods that sort have in common: their threads, and runs in crowded cells.

One thread holds up to 16 bytes of one pixel's channels. A block is (THREADS, VECTOR), and CHUNKS
neighbouring threads share a pixel.

A crowded cell would keep one thread busy while the GPU waits. So every full run of a method's `RUN`
samples, counted from the start of its cell, is summed ahead of time and in parallel. A run covers
exactly one position of the sorted list that is a multiple of `RUN`, which gives it a slot of its
own in a (slots, corners, channels) tensor.
"""

import triton
import triton.language as tl
from torch import Tensor

from inbounds.runtime.launch import cdiv, power_of_two


def spread(like: Tensor, channels: int) -> tuple[int, int, int]:
    """VECTOR, CHUNKS, and how many programs it takes to cover a pixel's channels."""
    vector = min(channels & -channels, 16 // like.element_size())
    chunks = min(power_of_two(channels // vector), 8)
    return vector, chunks, cdiv(channels, chunks * vector)


@triton.jit
def thread_channels(
    part: tl.tensor, VECTOR: tl.constexpr, CHUNKS: tl.constexpr, THREADS: tl.constexpr
) -> tl.tuple:
    """Each thread's pixel within the program, and its first channel."""
    thread = tl.arange(0, THREADS)
    return thread // CHUNKS, (part.to(tl.int32) * CHUNKS + thread % CHUNKS) * VECTOR


@triton.jit
def read_vectors(first: tl.tensor, mask: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    return tl.load(first[:, None] + tl.arange(0, VECTOR)[None, :], mask[:, None], other=0.0)


@triton.jit
def read_range(ranges: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """One (begin, end) pair of a table, as its beginning and its length."""
    pair = tl.load(ranges + index[:, None] * 2 + tl.arange(0, 2)[None, :], mask[:, None], other=0)
    begin, end = tl.split(pair)
    return begin, end - begin


@triton.jit
def full_run(slot: tl.tensor, begin: tl.tensor, length: tl.tensor, RUN: tl.constexpr) -> tl.tuple:
    """Where the run of this slot starts, given its cell, and whether the cell holds all of it."""
    skipped = (slot * RUN - begin) // RUN * RUN
    return begin + skipped, skipped + RUN <= length


@triton.jit
def store_run(
    runs: tl.tensor, slot: tl.tensor, sums: tl.tuple, mask: tl.tensor, CHANNELS: tl.constexpr
) -> None:
    """`runs` points at each thread's first channel, and `sums` has a block for each corner."""
    for corner in tl.static_range(len(sums)):
        first = runs + (slot * len(sums) + corner) * CHANNELS
        lane = tl.arange(0, sums[corner].shape[1])[None, :]
        tl.store(first[:, None] + lane, sums[corner], mask[:, None])
