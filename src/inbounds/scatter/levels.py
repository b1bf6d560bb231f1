"""`sorting` for a plane that is made of levels (see `kernels.levels`).

The host does not know the levels' sizes, so it cannot give each a border of cells. Instead a sample
that hangs over an edge is *folded* back: it moves onto the edge, and its weight shrinks by the part
that was outside. Its key is then simply a pixel's place in the run.
"""

from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.bilinear import Location
from inbounds.kernels.indexing import cdiv, divmod32
from inbounds.kernels.levels import Level, load_level
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter import sorting
from inbounds.scatter.crowds import sum_crowds
from inbounds.scatter.records import Record, store_sample
from inbounds.scatter.samples import StoredSamples
from inbounds.scatter.sorted_index import sort_by_cell
from inbounds.scatter.sorting import SortedPlane, add_cells
from inbounds.scatter.threads import split_channels, thread_channels


@dataclass(frozen=True)
class LevelSamples(StoredSamples):
    """Their `size` is (1, pixels)."""

    @property
    def cells(self) -> int:
        return self.size[1]


def write_sums(out: Tensor, samples: StoredSamples, source: Tensor, table: Tensor) -> None:
    """As `methods.write_sums`, for contiguous tensors. Pixels of no level become zero."""
    for part, some in sorting.parts_of(samples):
        _sort_and_gather(out[part], some, source[part], table)


def _sort_and_gather(out: Tensor, samples: StoredSamples, source: Tensor, table: Tensor) -> None:
    batch, groups, count = samples.shape
    index = sort_by_cell(samples)
    crowds = sum_crowds(samples, source, index)

    channels = out.shape[2] // groups
    split = split_channels(source, channels)
    warps = 1 if split.threads_per_pixel == 8 else 2
    strip = min(sorting.STRIP, cdiv(out.numel() // split.vector, sorting.FULL_GPU))
    # A level's last strip may be short, so this is a guess. Programs share any blocks beyond it.
    columns = cdiv(samples.cells + samples.cells // 8, strip)
    blocks = cdiv(columns, 32 * warps // split.threads_per_pixel)
    launch(
        gather_levels_kernel,
        blocks * batch * groups * split.channel_blocks,
        order_ptr=index.order,
        ranges_ptr=index.ranges,
        records_ptr=samples.records,
        source_ptr=source,
        crowds_ptr=crowds,
        out_ptr=out,
        table_ptr=table,
        count=count,
        pixels=samples.cells,
        blocks=blocks,
        strip=strip,
        LEVELS=table.shape[0],
        FORMAT=samples.format,
        **samples.plane_constants(out.shape[2]),
        VECTOR=split.vector,
        THREADS_PER_PIXEL=split.threads_per_pixel,
        THREADS=32 * warps,
        UNROLL=sorting.steps_in_flight(split.vector),
        num_warps=warps,
        max_registers=128,
    )


@triton.jit
def _folded(pixel: tl.tensor, fraction: tl.tensor, length: tl.tensor) -> tl.tuple:
    """Along one axis: a sample's new pixel and fraction, and the share of it that is inside."""
    is_before, is_last = pixel < 0, pixel == length - 1
    share = tl.where(is_before, fraction, tl.where(is_last, 1 - fraction, 1.0))
    return tl.maximum(pixel, 0), tl.where(is_before | is_last, 0.0, fraction), share


@triton.jit
def store_level_sample(
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    tickets_ptr: tl.tensor,
    plane: tl.tensor,
    index: tl.tensor,
    mask: tl.tensor,
    at: Location,
    weight: tl.tensor,
    level: Level,
    pixels: tl.tensor,
) -> None:
    """Store weighted samples of levels, and take their tickets unless those are None."""
    x, x_fraction, x_share = _folded(at.x, at.x_fraction, level.width)
    y, y_fraction, y_share = _folded(at.y, at.y_fraction, level.height)
    key = level.start + y.to(tl.int64) * level.width + x
    record = Record((x_fraction, y_fraction, tl.zeros_like(weight)), weight * x_share * y_share)
    store_sample(keys_ptr, records_ptr, index, mask, key, at.valid, record, LENGTH=4)
    if tickets_ptr is not None:
        length_ptr = lengths_ptr + plane * pixels + key
        tl.store(tickets_ptr + index, tl.atomic_add(length_ptr, 1, at.valid, sem="relaxed"), mask)


@triton.jit
def _count_columns(level: Level, strip: tl.tensor) -> tl.tensor:
    return tl.cdiv(level.height, strip).to(tl.int64) * level.width


@triton.jit
def _find_level(
    column: tl.tensor,
    table_ptr: tl.tensor,
    strip: tl.tensor,
    LEVELS: tl.constexpr,
) -> tl.tuple:
    """The level of each column of a strip, and the column's number within it.

    The last level comes first. It is usually the smallest, whose full cells take longest.
    """
    number = tl.full(column.shape, LEVELS - 1, tl.int32)
    for later in range(LEVELS - 1, 0, -1):
        columns = _count_columns(load_level(table_ptr, later), strip)
        is_beyond = (number == later) & (column >= columns)
        number, column = number - is_beyond.to(tl.int32), column - tl.where(is_beyond, columns, 0)
    return load_level(table_ptr, number), column


@triton.jit
def _is_in_a_level(
    pixel: tl.tensor,
    table_ptr: tl.tensor,
    LEVELS: tl.constexpr,
) -> tl.tensor:
    is_inside = pixel < 0
    for number in range(LEVELS):
        height, width, start = load_level(table_ptr, number)
        is_inside |= (pixel >= start) & (pixel < start + height.to(tl.int64) * width)
    return is_inside


@kernel
def gather_levels_kernel(
    order_ptr: tl.tensor,
    ranges_ptr: tl.tensor,
    records_ptr: tl.tensor,
    source_ptr: tl.tensor,
    crowds_ptr: tl.tensor,
    out_ptr: tl.tensor,
    table_ptr: tl.tensor,
    count: tl.int32,
    pixels: tl.int64,
    blocks: tl.int64,
    strip: tl.int32,
    LEVELS: tl.constexpr,
    FORMAT: tl.constexpr,
    AXES: tl.constexpr,
    REPEAT: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    VECTOR: tl.constexpr,
    THREADS_PER_PIXEL: tl.constexpr,
    THREADS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """A thread walks down a strip of one level, as in `sorting.gather_sorted_kernel`."""
    CHANNEL_BLOCKS: tl.constexpr = (CHANNELS - 1) // (THREADS_PER_PIXEL * VECTOR) + 1
    BLOCK_SIZE: tl.constexpr = THREADS // THREADS_PER_PIXEL
    rest, channel_block = divmod32(tl.program_id(0), CHANNEL_BLOCKS)
    rest, group = divmod32(rest, GROUPS)
    image, first_block = divmod32(rest, blocks)
    plane_index = image * GROUPS + group
    in_block, channel = thread_channels(channel_block, VECTOR, THREADS_PER_PIXEL, THREADS)

    plane = SortedPlane(
        order_ptr=order_ptr,
        ranges_ptr=ranges_ptr,
        records_ptr=records_ptr,
        source_ptr=source_ptr + (image * (count // REPEAT) * GROUPS + group) * CHANNELS + channel,
        crowds_ptr=crowds_ptr + channel,
        first_sample=(plane_index * count).to(tl.int32),
    )
    out_ptr += (image * pixels * GROUPS + group) * CHANNELS
    out_ptr += channel[:, None] + tl.arange(0, VECTOR)[None, :]
    zero = tl.zeros((THREADS, VECTOR), records_ptr.dtype.element_ty)

    columns, covered = tl.zeros((), tl.int64), tl.zeros((), tl.int64)
    for number in range(LEVELS):
        each = load_level(table_ptr, number)
        columns += _count_columns(each, strip)
        covered += each.height.to(tl.int64) * each.width

    for first in range(first_block * BLOCK_SIZE, columns, blocks * BLOCK_SIZE):
        column_mask = (first + in_block < columns) & (channel < CHANNELS)
        level, column = _find_level(first + in_block, table_ptr, strip, LEVELS)
        line, x = divmod32(column, tl.maximum(level.width, 1))

        carried = zero
        for down in range(-1, strip):
            y = line * strip + down
            mask = column_mask & (y >= 0) & (y < level.height)
            pixel = level.start + y * level.width + x
            upper, lower = add_cells(
                zero,
                zero,
                plane_index * pixels + pixel,
                mask,
                mask & (x > 0),
                plane,
                0,
                FORMAT,
                AXES,
                REPEAT,
                GROUPS,
                CHANNELS,
                UNROLL,
            )
            pixel_ptr = out_ptr + pixel[:, None] * (GROUPS * CHANNELS)
            tl.store(pixel_ptr, carried + upper, (mask & (down >= 0))[:, None])
            carried = lower

    if covered < pixels:
        for first in range(first_block * BLOCK_SIZE, pixels, blocks * BLOCK_SIZE):
            spare = first + in_block
            is_spare = ~_is_in_a_level(spare, table_ptr, LEVELS)
            is_spare &= (spare < pixels) & (channel < CHANNELS)
            tl.store(out_ptr + spare[:, None] * (GROUPS * CHANNELS), zero, is_spare[:, None])
