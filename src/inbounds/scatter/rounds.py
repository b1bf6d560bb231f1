"""Scatter-add for planes with few samples: float atomics that never meet.

One program owns up to 8 channels of a plane, and walks its samples a block at a time. The warps of
a block take turns, and so do the samples of a warp that share a cell. In one turn and for one
corner all addresses differ, and a barrier separates each such step from the next, so every pixel
receives its addends in one fixed order.
"""

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv, divmod32, next_power_of_2
from inbounds.kernels.layout import element_offset, is_planar
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.lanes import from_lane, lane_of
from inbounds.scatter.records import NO_KEY, PlaneSize, corner_pixel, corner_share
from inbounds.scatter.samples import Samples
from inbounds.scatter.sums import round_region, sums_for, zero_region

LARGE_IMAGE, HUGE_IMAGE = 2**11, 2**16  # elements
MANY_GROUPS = 16  # which fill the GPU, even if each program takes more channels


def write_sums(out: Tensor, samples: Samples, source: Tensor) -> None:
    batch, groups, count = samples.shape
    channels = out.shape[2] // groups
    block_channels = min(next_power_of_2(channels), 16 if groups >= MANY_GROUPS else 8)
    programs_per_image = groups * cdiv(channels, block_channels)

    # A program that owns a whole image zeroes and rounds it too, unless that would take too long.
    # With one warp for each large image, more of them would be open at once than the cache holds.
    image_size = out.numel() // batch
    owned = image_size if programs_per_image == 1 and image_size <= HUGE_IMAGE else 0
    warps = 4 if owned >= LARGE_IMAGE else 1

    sums = sums_for(out)
    if not owned:
        sums.zero_()
    launch(
        add_in_rounds_kernel,
        batch * programs_per_image,
        any_alignment=("source_ptr",) * is_planar(source),
        **samples.read_arguments(),
        source_ptr=source,
        sums_ptr=sums,
        out_ptr=out,
        owned=owned,
        count=count,
        **samples.plane_constants(out.shape[2]),
        SOURCE_PLANAR=is_planar(source),
        OUT_PLANAR=is_planar(sums),
        BLOCK_SIZE=32 * warps,
        BLOCK_CHANNELS=block_channels,
        num_warps=warps,
    )
    if not owned and sums is not out:
        out.copy_(sums)


@triton.jit
def turn_in_warp(key: tl.tensor) -> tl.tensor:
    """How many samples before each, within its warp, have its key."""
    lane = lane_of(key)
    if key.shape[0] == 32:
        ahead = (key[:, None] == key[None, :]) & (lane[:, None] < lane[None, :])
        turn = tl.sum(ahead.to(tl.int32), axis=0)
    else:  # across several warps, that comparison of all pairs would pass through shared memory
        turn = tl.zeros_like(lane)
        for other in tl.static_range(31):
            same = from_lane(key, tl.full(key.shape, other, tl.int32)) == key
            turn += (same & (lane > other)).to(tl.int32)
    return turn


@kernel
def add_in_rounds_kernel(
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    source_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    out_ptr: tl.tensor,
    owned: tl.int64,  # how many elements of `sums` a program zeroes and rounds: an image, or none
    count: tl.int32,
    depth: tl.int64,
    height: tl.int64,
    width: tl.int64,
    READ: tl.constexpr,
    FORMAT: tl.constexpr,
    AXES: tl.constexpr,
    REPEAT: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    SOURCE_PLANAR: tl.constexpr,
    OUT_PLANAR: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    ALL_CHANNELS: tl.constexpr = GROUPS * CHANNELS
    CHANNEL_BLOCKS: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    plane, channel_block = divmod32(tl.program_id(0), CHANNEL_BLOCKS)
    image, group = divmod32(plane, GROUPS)
    channel = channel_block * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    channel_mask = channel < CHANNELS
    channel += group * CHANNELS
    rows, pixels = (count // REPEAT).to(tl.int64), depth * height * width
    thread, size = tl.arange(0, BLOCK_SIZE), PlaneSize(width, height, depth)

    for first in range(0, count, BLOCK_SIZE):
        sample = first + thread
        index, mask = plane * count + sample, sample < count
        key, record = READ.function(keys_ptr, records_ptr, index, mask, size, FORMAT)
        valid = key != NO_KEY
        row = (sample // REPEAT)[:, None]
        source_offset = element_offset(image, row, channel, rows, ALL_CHANNELS, SOURCE_PLANAR)
        value = tl.load(source_ptr + source_offset, mask[:, None] & channel_mask, other=0.0)
        value = value.to(sums_ptr.dtype.element_ty) * record.weight[:, None]

        turn = turn_in_warp(key)
        turns_per_warp = tl.max(tl.where(valid, turn + 1, 0))
        turn = tl.where(valid, turn + thread // 32 * turns_per_warp, -1)
        turns = turns_per_warp * tl.cdiv(tl.minimum(count - first, BLOCK_SIZE), 32)

        if first == 0:
            zero_region(sums_ptr, image * owned, owned, BLOCK_SIZE)
        for now in range(turns):
            for corner in tl.static_range(1 << AXES):
                pixel, inside = corner_pixel(key, size, corner, AXES)
                pixel = pixel[:, None]
                offset = element_offset(image, pixel, channel, pixels, ALL_CHANNELS, OUT_PLANAR)
                share = value * corner_share(record.fractions, corner, AXES)[:, None]
                my_turn = (inside & (turn == now))[:, None] & channel_mask
                tl.atomic_add(sums_ptr + offset, share, my_turn, sem="relaxed")
                tl.debug_barrier()

    round_region(out_ptr, sums_ptr, image * owned, owned, BLOCK_SIZE)
