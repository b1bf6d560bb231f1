"""Bilinear sampling of images in rows layout, in Triton, for deform_conv2d and dcnv4.

A *cell* is a block of samples: (x, y, x fraction, y fraction, live). STEP is the distance in
elements from one pixel to the next.
"""

import triton
import triton.language as tl
from torch import Tensor

from inbounds.runtime.launch import accumulator, cdiv, floor, power_of_two
from inbounds.scatter.samples import padded_index, write_sample


def block_shape(image: Tensor, channels: int, *, backward: bool) -> dict[str, int]:
    """A block of BLOCK samples by WIDTH channels, in which a thread loads 16 bytes at a time.

    The backward pass does more arithmetic for each sample, so while rows are short it puts fewer
    threads on a row and more samples on a thread. The shapes were measured on an H100.
    """
    per_thread = 16 // image.element_size()
    loads = cdiv(channels, per_thread)
    if not backward:
        lanes, samples, warps = 32, 1, 8 if loads >= 8 else 4
    elif loads <= 4:
        lanes, samples, warps = 4, 4, 4 if loads <= 2 else 2
    else:
        lanes, samples, warps = (4, 2, 1) if loads <= 8 else (8, 1, 4)
    width = min(power_of_two(channels), lanes * per_thread)
    block = min(32 * warps * samples * min(per_thread, width) // width, 32 * warps)
    return {
        "CHANNELS": channels, "WIDTH": width, "BLOCK": block, "FLOAT": accumulator(image.dtype),
        "warps": warps,
    }  # fmt: skip


@triton.jit
def output_pixels(
    block: tl.tensor, out_width: tl.tensor, EACH: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tuple:
    """For a block of a list with EACH entries per output pixel: (pixel, its x, its y, entry).

    Only the block's start needs 64 bits. Unsigned 32-bit division is much the cheapest.
    """
    start = block.to(tl.uint64) * BLOCK
    first, across = start // EACH, out_width.to(tl.uint32)
    near = (start - first * EACH).to(tl.uint32) + tl.arange(0, BLOCK).to(tl.uint32)
    top = first // across.to(tl.uint64)
    along = (first.to(tl.uint32) - top.to(tl.uint32) * across) + near // EACH
    x, y = along % across, top.to(tl.uint32) + along // across
    pixel = (first + near // EACH).to(tl.int64)
    return pixel, x.to(tl.int32), y.to(tl.int32), (near % EACH).to(tl.int32)


@triton.jit
def locate(
    x: tl.tensor, y: tl.tensor, dx: tl.tensor, dy: tl.tensor, real: tl.tensor,
    height: tl.tensor, width: tl.tensor, OPEN_BELOW: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """The cell of pixel (x, y) displaced by (dx, dy). See `plain.linear_taps`."""
    live = real & (tl.abs(dx) < 2.0**30) & (tl.abs(dy) < 2.0**30)
    dx, dy = tl.where(live, dx, 0.0), tl.where(live, dy, 0.0)
    left, top = floor(dx), floor(dy)
    x, y = x.to(tl.int32) + left.to(tl.int32), y.to(tl.int32) + top.to(tl.int32)
    dx, dy = dx - left, dy - top
    live &= (x >= -1) & (x < width) & (y >= -1) & (y < height)
    if OPEN_BELOW:
        live &= ((x >= 0) | (dx > 0)) & ((y >= 0) | (dy > 0))
    return x, y, dx, dy, live


@triton.jit
def _corners(
    image: tl.tensor, cell: tl.tuple, channel: tl.tensor, height: tl.tensor, width: tl.tensor,
    CHANNELS: tl.constexpr, STEP: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """The four pixels, as (samples, channels) blocks: top left, top right, then the bottom two."""
    x, y, dx, _, live = cell
    first = (image + (y.to(tl.int64) * width + x) * STEP)[:, None] + channel[None, :]
    below = first + width.to(tl.int64) * STEP
    real = (channel < CHANNELS)[None, :]
    left, right, top, bottom = x >= 0, x + 1 < width, live & (y >= 0), live & (y + 1 < height)
    return (
        tl.load(first, (top & left)[:, None] & real, other=0.0).to(dx.dtype),
        tl.load(first + STEP, (top & right)[:, None] & real, other=0.0).to(dx.dtype),
        tl.load(below, (bottom & left)[:, None] & real, other=0.0).to(dx.dtype),
        tl.load(below + STEP, (bottom & right)[:, None] & real, other=0.0).to(dx.dtype),
    )


@triton.jit
def add_samples(
    total: tl.tensor, image: tl.tensor, cell: tl.tuple, weight: tl.tensor, channel: tl.tensor,
    height: tl.tensor, width: tl.tensor, CHANNELS: tl.constexpr, STEP: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """`total` plus `weight` times the image at `cell`."""
    a, b, c, d = _corners(image, cell, channel, height, width, CHANNELS, STEP)
    _, _, dx, dy, live = cell
    weight = tl.where(live, weight, 0.0)
    top, bottom = weight * (1 - dy), weight * dy
    total = tl.fma(a, (top * (1 - dx))[:, None], total)
    total = tl.fma(b, (top * dx)[:, None], total)
    total = tl.fma(c, (bottom * (1 - dx))[:, None], total)
    return tl.fma(d, (bottom * dx)[:, None], total)


@triton.jit
def sample_gradients(
    upstream: tl.tensor, image: tl.tensor, cell: tl.tuple, weight: tl.tensor,
    height: tl.tensor, width: tl.tensor,
    CHANNELS: tl.constexpr, STEP: tl.constexpr, WIDTH: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """The gradients of x, y and `weight`, where `upstream` points at each sample's gradient."""
    _, _, dx, dy, live = cell
    top = tl.zeros((dx.shape[0], WIDTH), dx.dtype)
    top_step, bottom, bottom_step = top, top, top
    for first in range(0, CHANNELS, WIDTH):
        channel = first + tl.arange(0, WIDTH)
        real = live[:, None] & (channel < CHANNELS)[None, :]
        seed = tl.load(upstream[:, None] + channel[None, :], real, other=0.0).to(dx.dtype)
        a, b, c, d = _corners(image, cell, channel, height, width, CHANNELS, STEP)
        top, top_step = tl.fma(seed, a, top), tl.fma(seed, b - a, top_step)
        bottom, bottom_step = tl.fma(seed, c, bottom), tl.fma(seed, d - c, bottom_step)
    step_above, step_below = tl.sum(top_step, 1), tl.sum(bottom_step, 1)
    above, below = tl.sum(top, 1) + dx * step_above, tl.sum(bottom, 1) + dx * step_below
    weight = tl.where(live, weight, 0.0)
    by_x = weight * ((1 - dy) * step_above + dy * step_below)
    return by_x, weight * (below - above), (1 - dy) * above + dy * below


@triton.jit
def write_cell(
    keys: tl.tensor, records: tl.tensor, index: tl.tensor, real: tl.tensor, cell: tl.tuple,
    weight: tl.tensor, height: tl.tensor, width: tl.tensor,
) -> None:  # fmt: skip
    """Hand weighted samples to the scatter."""
    x, y, dx, dy, live = cell
    key = padded_index(x.to(tl.int64), y.to(tl.int64), 0, height, width, 2)
    record = (dx, dy, tl.zeros_like(dx), weight)
    write_sample(keys, records, index, real, key, live, record)
