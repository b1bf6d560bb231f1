"""`rounds` for a plane that is made of levels, with few samples in each (see `levels`).

No sample reaches from one level into another, so each level gets programs of its own.
"""

import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv, divmod32, next_power_of_2
from inbounds.kernels.levels import load_level
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.records import NO_KEY, corner_share, load_key, load_record
from inbounds.scatter.rounds import turn_in_warp
from inbounds.scatter.samples import StoredSamples
from inbounds.scatter.sums import sums_for

LANES = tl.constexpr(32)


def write_sums(
    out: Tensor, samples: StoredSamples, source: Tensor, table: Tensor, ends: tuple[int, ...]
) -> None:
    """A row of `source` has `samples.repeat` samples, and `ends` says where each level's end."""
    batch, groups, count = samples.shape
    channels = out.shape[2] // groups
    block_channels = min(next_power_of_2(channels), 8)
    sums = sums_for(out).zero_()
    launch(
        add_levels_in_rounds_kernel,
        batch * groups * len(ends) * cdiv(channels, block_channels),
        keys_ptr=samples.keys,
        records_ptr=samples.records,
        source_ptr=source,
        sums_ptr=sums,
        table_ptr=table,
        rows=count // samples.repeat,
        pixels=samples.cells,
        LEVELS=len(ends),
        LEVEL_ENDS=ends,
        FORMAT=samples.format,
        **samples.plane_constants(out.shape[2]),
        BLOCK_CHANNELS=block_channels,
        num_warps=1,
    )
    if sums is not out:
        out.copy_(sums)


@kernel
def add_levels_in_rounds_kernel(
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    source_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    table_ptr: tl.tensor,
    rows: tl.int32,
    pixels: tl.int64,
    LEVELS: tl.constexpr,
    LEVEL_ENDS: tl.constexpr,
    FORMAT: tl.constexpr,
    AXES: tl.constexpr,
    REPEAT: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    CHANNEL_BLOCKS: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    PIXEL_STRIDE: tl.constexpr = GROUPS * CHANNELS
    rest, channel_block = divmod32(tl.program_id(0), CHANNEL_BLOCKS)
    plane, number = divmod32(rest, LEVELS)
    image, group = divmod32(plane, GROUPS)
    channel = channel_block * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    channel_mask = channel < CHANNELS
    source_ptr += image * rows * PIXEL_STRIDE + group * CHANNELS + channel
    sums_ptr += image * pixels * PIXEL_STRIDE + group * CHANNELS + channel

    width = load_level(table_ptr, number).width
    begin, end = tl.zeros((), tl.int32), tl.zeros((), tl.int32)
    for level in tl.static_range(LEVELS):
        begin = tl.where(level < number, LEVEL_ENDS[level], begin)
        end = tl.where(level == number, LEVEL_ENDS[level], end)
    in_a_row = end - begin

    for first in range(0, rows * in_a_row, LANES):
        sample = first + tl.arange(0, LANES)
        row = sample // in_a_row
        index, mask = (plane * rows + row) * REPEAT + begin + sample % in_a_row, row < rows
        key = load_key(keys_ptr, index, mask)
        fractions, weight = load_record(records_ptr, index, mask, FORMAT)
        row_ptr = source_ptr + row.to(tl.int64)[:, None] * PIXEL_STRIDE
        value = tl.load(row_ptr, mask[:, None] & channel_mask, other=0.0)
        value = value.to(sums_ptr.dtype.element_ty) * weight[:, None]

        turn = tl.where(key != NO_KEY, turn_in_warp(key), -1)
        for now in range(tl.max(turn) + 1):
            for corner in tl.static_range(1 << AXES):
                # A sample at a level's last column or line was folded, and its fraction is zero.
                my_turn, pixel = turn == now, key.to(tl.int64)
                if corner & 1:
                    my_turn, pixel = my_turn & (fractions[0] != 0), pixel + 1
                if corner & 2:
                    my_turn, pixel = my_turn & (fractions[1] != 0), pixel + width
                share = value * corner_share(fractions, corner, AXES)[:, None]
                pixel_ptr = sums_ptr + pixel[:, None] * PIXEL_STRIDE
                tl.atomic_add(pixel_ptr, share, my_turn[:, None] & channel_mask, sem="relaxed")
                tl.debug_barrier()
