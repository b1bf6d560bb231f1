"""How the methods that sort share a pixel's channels among threads.

One thread holds up to 16 bytes of one pixel's channels. A block is (THREADS, VECTOR), and
THREADS_PER_PIXEL neighbouring threads share a pixel.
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
    return tl.load(first_ptr[:, None] + tl.arange(0, VECTOR)[None, :], mask[:, None], other=0)


@triton.jit
def load_range(ranges_ptr: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """One (begin, end) pair of a table, as its beginning and its length."""
    pair_ptr = ranges_ptr + index[:, None] * 2 + tl.arange(0, 2)[None, :]
    begin, end = tl.split(tl.load(pair_ptr, mask[:, None], other=0))
    return begin, end - begin
