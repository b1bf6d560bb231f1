"""The index for `tiles`: which cells touch each tile, and which samples each cell has.

A cell *crosses* an axis if its upper corners along that axis lie in the next tile. Samples are
sorted by tile, by the axes that they cross, and by cell. The cells that touch a tile are then 27
ranges of that list: along each axis they stay inside, leave the tile, or enter it from below.
"""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.records import NO_KEY, load_key
from inbounds.scatter.samples import StoredSamples

RANGES = tl.constexpr(32)  # 27, rounded up
BLOCK_SIZE = 256


class TileIndex(NamedTuple):
    """Cells are numbered in sorted order, and only those that have samples."""

    order: Tensor  # the rows of the source, sorted
    cell_of: Tensor  # for each position in that order
    starts: Tensor  # each cell's first position
    ranges: Tensor  # (tiles, RANGES, 2): where each range of cells begins and ends


def sort_by_tile(samples: StoredSamples, count: int, tile: int) -> TileIndex:
    programs = cdiv(count, BLOCK_SIZE)
    label_dtype = torch.int32 if 8 * samples.cells < 2**31 else torch.int64
    labels = samples.keys.new_empty(count, dtype=label_dtype)
    launch(
        label_cells_kernel,
        programs,
        keys_ptr=samples.keys,
        labels_ptr=labels,
        count=count,
        CORNERS=samples.repeat,
        TILE=tile,
        BLOCK_SIZE=BLOCK_SIZE,
    )
    labels, order = labels.sort(stable=True)

    cell_of = torch.empty_like(labels, dtype=torch.int32 if count < 2**26 else torch.int64)
    launch(
        mark_cells_kernel,
        programs,
        labels_ptr=labels,
        marks_ptr=cell_of,
        count=count,
        BLOCK_SIZE=BLOCK_SIZE,
    )
    cell_of = cell_of.cumsum(0, dtype=cell_of.dtype)

    starts = cell_of.new_empty(count + 1)
    ranges = cell_of.new_empty((samples.cells // tile, RANGES.value, 2)).zero_()
    launch(
        find_tile_ranges_kernel,
        programs,
        labels_ptr=labels,
        order_ptr=order,
        cell_of_ptr=cell_of,
        keys_ptr=samples.keys,
        starts_ptr=starts,
        ranges_ptr=ranges,
        count=count,
        CORNERS=samples.repeat,
        TILE=tile,
        BLOCK_SIZE=BLOCK_SIZE,
        num_warps=8,
    )
    return TileIndex(order, cell_of, starts, ranges)


@kernel
def label_cells_kernel(
    keys_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    count: tl.int64,
    CORNERS: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """A label is (tile, a bit for each crossed axis, cell within the tile), as one number."""
    at = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = at < count
    lowest = load_key(keys_ptr, at * CORNERS, mask)
    group = (lowest // TILE).to(labels_ptr.dtype.element_ty) * 8
    for axis in tl.static_range(3 if CORNERS == 8 else 0):
        upper = load_key(keys_ptr, at * CORNERS + (1 << axis), mask)
        group += (upper // TILE != lowest // TILE).to(tl.int32) << axis
    label_ptr = labels_ptr + at
    tl.store(label_ptr, tl.where(lowest == NO_KEY, NO_KEY, group * TILE + lowest % TILE), mask)


@kernel
def mark_cells_kernel(
    labels_ptr: tl.tensor,
    marks_ptr: tl.tensor,
    count: tl.int64,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """1 wherever a cell other than the first begins."""
    at = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    has_before = (at > 0) & (at < count)
    label = tl.load(labels_ptr + at, has_before, other=0)
    before = tl.load(labels_ptr + at - 1, has_before, other=0)
    tl.store(marks_ptr + at, (label != before).to(tl.int32), at < count)


@kernel
def find_tile_ranges_kernel(
    labels_ptr: tl.tensor,
    order_ptr: tl.tensor,
    cell_of_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    ranges_ptr: tl.tensor,
    count: tl.int64,
    CORNERS: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask, past_the_end = at < count, NO_KEY - 1
    label = tl.load(labels_ptr + at, mask, other=NO_KEY)
    cell = tl.load(cell_of_ptr + at, mask, other=0)
    before = tl.load(labels_ptr + at - 1, mask & (at > 0), other=past_the_end)
    after = tl.load(labels_ptr + at + 1, at + 1 < count, other=past_the_end)
    tl.store(starts_ptr + cell, at, mask & (before != label))
    tl.store(starts_ptr + cell + 1, count, at == count - 1)

    group, valid = label // TILE, label != NO_KEY
    is_first = valid & ((before < 0) | (before // TILE != group))
    is_last = valid & ((after < 0) | (after // TILE != group))
    is_end = is_first | is_last
    sample = tl.load(order_ptr + at, is_end, other=0)
    for corner in tl.static_range(CORNERS):
        # Each corner that steps only along crossed axes lies in a tile of its own.
        key = load_key(keys_ptr, sample * CORNERS + corner, is_end & (~group & corner == 0))
        which = tl.zeros_like(group)
        for axis in tl.static_range(3):
            which = which * 3 + (group >> axis & 1) + (corner >> axis & 1)
        range_ptr = ranges_ptr + ((key // TILE).to(tl.int64) * RANGES + which) * 2
        tl.store(range_ptr, cell, is_first & (key != NO_KEY))
        tl.store(range_ptr + 1, cell + 1, is_last & (key != NO_KEY))
