"""Several images of different sizes, the *levels*, stored one after another in a run of pixels.

Their sizes and starts are in tensors on the GPU, so that only a kernel can check them.
"""

from typing import NamedTuple

import triton
import triton.language as tl

LONGEST_SIDE = tl.constexpr(2**30)


class Level(NamedTuple):
    height: tl.tensor
    width: tl.tensor
    start: tl.tensor  # its first pixel's place in the run


@triton.jit
def _span(shapes_ptr: tl.tensor, starts_ptr: tl.tensor, number: tl.tensor) -> tl.tuple:
    """A level's start, and its number of pixels, which is negative if its sides are absurd."""
    height = tl.load(shapes_ptr + 2 * number).to(tl.int64)
    width = tl.load(shapes_ptr + 2 * number + 1).to(tl.int64)
    is_sane = (tl.minimum(height, width) >= 0) & (tl.maximum(height, width) < LONGEST_SIDE)
    return tl.load(starts_ptr + number).to(tl.int64), tl.where(is_sane, height * width, -1)


@triton.jit
def levels_fit(
    shapes_ptr: tl.tensor, starts_ptr: tl.tensor, pixels: tl.tensor, LEVELS: tl.constexpr
) -> tl.tensor:
    """Whether every level lies within the run, and no two share a pixel."""
    fit = pixels > 0
    for number in range(LEVELS):
        start, size = _span(shapes_ptr, starts_ptr, number)
        fit &= (size >= 0) & (start >= 0) & (start <= pixels - size)
        for earlier in range(number):
            other_start, other_size = _span(shapes_ptr, starts_ptr, earlier)
            end = tl.minimum(start + size, other_start + other_size)
            fit &= end <= tl.maximum(start, other_start)
    return fit


@triton.jit
def load_level(
    shapes_ptr: tl.tensor, starts_ptr: tl.tensor, number: tl.tensor, fit: tl.tensor
) -> Level:
    """One level, or a block of them. Unless the levels fit, each is empty."""
    return Level(
        tl.where(fit, tl.load(shapes_ptr + 2 * number), 0).to(tl.int32),
        tl.where(fit, tl.load(shapes_ptr + 2 * number + 1), 0).to(tl.int32),
        tl.where(fit, tl.load(starts_ptr + number), 0).to(tl.int64),
    )
