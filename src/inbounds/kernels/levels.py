"""Several images of different sizes, the *levels*, stored one after another in a run of pixels.

Their sizes and starts are in tensors on the GPU, so that only a kernel can check them. It does that
once, and writes the *table* that the other kernels read.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import next_power_of_2
from inbounds.runtime.launch import kernel, launch

LONGEST_SIDE = tl.constexpr(2**30)
ROW = tl.constexpr(4)  # a level's height, width and start, and whether the levels fit


class Level(NamedTuple):
    height: tl.tensor
    width: tl.tensor
    start: tl.tensor  # its first pixel's place in the run


def checked_table(shapes: Tensor, starts: Tensor, pixels: int) -> Tensor:
    """The levels *fit* if they lie within the run and share no pixel. If not, each is empty."""
    levels = int(shapes.shape[0])
    table = shapes.new_empty((levels, ROW.value), dtype=torch.int64)
    launch(
        check_levels_kernel,
        1,
        num_warps=1,
        any_alignment=("shapes_ptr", "starts_ptr"),
        table_ptr=table,
        shapes_ptr=shapes.contiguous(),
        starts_ptr=starts.contiguous(),
        pixels=pixels,
        LEVELS=levels,
        BLOCK_SIZE=next_power_of_2(levels),
    )
    return table


@kernel
def check_levels_kernel(
    table_ptr: tl.tensor,
    shapes_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    pixels: tl.int64,
    LEVELS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    number = tl.arange(0, BLOCK_SIZE)
    mask = number < LEVELS
    height = tl.load(shapes_ptr + 2 * number, mask, other=0).to(tl.int64)
    width = tl.load(shapes_ptr + 2 * number + 1, mask, other=0).to(tl.int64)
    start = tl.load(starts_ptr + number, mask, other=0).to(tl.int64)

    is_sound = (tl.minimum(height, width) >= 0) & (tl.maximum(height, width) < LONGEST_SIDE)
    is_sound &= (start >= 0) & (start <= pixels - height * width)
    end = start + height * width
    overlap = tl.minimum(end[:, None], end[None, :]) > tl.maximum(start[:, None], start[None, :])
    overlap &= number[:, None] != number[None, :]
    fit = tl.min(is_sound.to(tl.int64)) * (1 - tl.max(overlap.to(tl.int64)))

    tl.store(table_ptr + number * ROW, height * fit, mask)
    tl.store(table_ptr + number * ROW + 1, width * fit, mask)
    tl.store(table_ptr + number * ROW + 2, start * fit, mask)
    tl.store(table_ptr + number * ROW + 3, fit, mask)


@triton.jit
def levels_fit(table_ptr: tl.tensor) -> tl.tensor:
    return tl.load(table_ptr + 3) != 0


@triton.jit
def load_level(table_ptr: tl.tensor, number: tl.tensor) -> Level:
    """One level, or a block of them."""
    row_ptr = table_ptr + number * ROW
    return Level(
        tl.load(row_ptr).to(tl.int32), tl.load(row_ptr + 1).to(tl.int32), tl.load(row_ptr + 2)
    )
