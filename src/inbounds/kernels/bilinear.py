"""Bilinear sampling of images in rows layout, for the operators that displace a window."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.floats import accumulator, floor
from inbounds.kernels.indexing import cdiv, next_power_of_2


class Location(NamedTuple):
    """Where each of a block of samples landed: its cell's top left pixel, and how far beyond."""

    x: tl.tensor
    y: tl.tensor
    x_fraction: tl.tensor
    y_fraction: tl.tensor
    valid: tl.tensor  # false if the sample touches no pixel


class Corners(NamedTuple):
    """The four pixels around each sample, as (samples, channels) blocks."""

    top_left: tl.tensor
    top_right: tl.tensor
    bottom_left: tl.tensor
    bottom_right: tl.tensor


def block_shape(image: Tensor, channels: int, *, backward: bool) -> dict[str, Any]:
    """A block of BLOCK_SIZE samples by BLOCK_CHANNELS, in which a thread loads 16 bytes at a time.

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

    threads = 32 * warps
    block_channels = min(next_power_of_2(channels), lanes * per_thread)
    block_size = threads * samples * min(per_thread, block_channels) // block_channels
    return {
        "CHANNELS": channels,
        "BLOCK_CHANNELS": block_channels,
        "BLOCK_SIZE": min(block_size, threads),
        "FLOAT": accumulator(image.dtype),
        "num_warps": warps,
    }


@triton.jit
def output_pixels(
    block: tl.tensor,
    out_width: tl.tensor,
    PER_PIXEL: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> tl.tuple:
    """For a block of a list with PER_PIXEL entries per output pixel: (pixel, its x, its y, entry).

    Only the block's start needs 64 bits. Unsigned 32-bit division is much the cheapest.
    """
    start = block.to(tl.uint64) * BLOCK_SIZE
    first_pixel, width = start // PER_PIXEL, out_width.to(tl.uint32)
    # Entries, counted from the first one of the first pixel.
    entry = (start - first_pixel * PER_PIXEL).to(tl.uint32) + tl.arange(0, BLOCK_SIZE).to(tl.uint32)
    top = first_pixel // width.to(tl.uint64)
    along = (first_pixel.to(tl.uint32) - top.to(tl.uint32) * width) + entry // PER_PIXEL
    x, y = along % width, top.to(tl.uint32) + along // width
    pixel = (first_pixel + entry // PER_PIXEL).to(tl.int64)
    return pixel, x.to(tl.int32), y.to(tl.int32), (entry % PER_PIXEL).to(tl.int32)


@triton.jit
def locate(
    x: tl.tensor,
    y: tl.tensor,
    dx: tl.tensor,
    dy: tl.tensor,
    mask: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    OPEN_BELOW: tl.constexpr,
) -> Location:
    """Where pixel (x, y) lands when it is displaced by (dx, dy). See `gather.linear_taps`."""
    valid = mask & (tl.abs(dx) < 2.0**30) & (tl.abs(dy) < 2.0**30)
    dx, dy = tl.where(valid, dx, 0.0), tl.where(valid, dy, 0.0)
    left, top = floor(dx), floor(dy)
    x, y = x.to(tl.int32) + left.to(tl.int32), y.to(tl.int32) + top.to(tl.int32)
    dx, dy = dx - left, dy - top
    valid &= (x >= -1) & (x < width) & (y >= -1) & (y < height)
    if OPEN_BELOW:
        valid &= ((x >= 0) | (dx > 0)) & ((y >= 0) | (dy > 0))
    return Location(x, y, dx, dy, valid)


@triton.jit
def _load_corners(
    image_ptr: tl.tensor,
    at: Location,
    channel: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    PIXEL_STRIDE: tl.constexpr,
) -> Corners:
    """A corner outside the image is zero."""
    pixel_ptr = image_ptr + (at.y.to(tl.int64) * width + at.x) * PIXEL_STRIDE
    top_ptr = pixel_ptr[:, None] + channel[None, :]
    row_stride = width.to(tl.int64) * PIXEL_STRIDE
    if len(width.shape) > 0:  # each sample has an image of its own
        row_stride = row_stride[:, None]
    bottom_ptr = top_ptr + row_stride
    mask = (channel < CHANNELS)[None, :]
    left, right = at.x >= 0, at.x + 1 < width
    top, bottom = at.valid & (at.y >= 0), at.valid & (at.y + 1 < height)
    FLOAT: tl.constexpr = at.x_fraction.dtype
    return Corners(
        tl.load(top_ptr, (top & left)[:, None] & mask, other=0.0).to(FLOAT),
        tl.load(top_ptr + PIXEL_STRIDE, (top & right)[:, None] & mask, other=0.0).to(FLOAT),
        tl.load(bottom_ptr, (bottom & left)[:, None] & mask, other=0.0).to(FLOAT),
        tl.load(bottom_ptr + PIXEL_STRIDE, (bottom & right)[:, None] & mask, other=0.0).to(FLOAT),
    )


@triton.jit
def add_samples(
    total: tl.tensor,
    image_ptr: tl.tensor,
    at: Location,
    weight: tl.tensor,
    channel: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    PIXEL_STRIDE: tl.constexpr,
) -> tl.tensor:
    """`total` plus `weight` times the image at each location."""
    corners = _load_corners(image_ptr, at, channel, height, width, CHANNELS, PIXEL_STRIDE)
    dx, dy = at.x_fraction, at.y_fraction
    weight = tl.where(at.valid, weight, 0.0)
    top, bottom = weight * (1 - dy), weight * dy
    total = tl.fma(corners.top_left, (top * (1 - dx))[:, None], total)
    total = tl.fma(corners.top_right, (top * dx)[:, None], total)
    total = tl.fma(corners.bottom_left, (bottom * (1 - dx))[:, None], total)
    return tl.fma(corners.bottom_right, (bottom * dx)[:, None], total)


@triton.jit
def sample_gradients(
    grad_out_ptr: tl.tensor,
    image_ptr: tl.tensor,
    at: Location,
    weight: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    PIXEL_STRIDE: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> tl.tuple:
    """The gradients of x, y and `weight`. `grad_out_ptr` points at each sample's own gradient."""
    dx, dy = at.x_fraction, at.y_fraction

    # For the upper and the lower pair of pixels: the output's gradient times the left one, and
    # times the step from there to the right one.
    top = tl.zeros((dx.shape[0], BLOCK_CHANNELS), dx.dtype)
    top_step, bottom, bottom_step = top, top, top
    for first in range(0, CHANNELS, BLOCK_CHANNELS):
        channel = first + tl.arange(0, BLOCK_CHANNELS)
        mask = at.valid[:, None] & (channel < CHANNELS)[None, :]
        grad_out = tl.load(grad_out_ptr[:, None] + channel[None, :], mask, other=0.0).to(dx.dtype)
        corners = _load_corners(image_ptr, at, channel, height, width, CHANNELS, PIXEL_STRIDE)
        top = tl.fma(grad_out, corners.top_left, top)
        top_step = tl.fma(grad_out, corners.top_right - corners.top_left, top_step)
        bottom = tl.fma(grad_out, corners.bottom_left, bottom)
        bottom_step = tl.fma(grad_out, corners.bottom_right - corners.bottom_left, bottom_step)

    step_above, step_below = tl.sum(top_step, 1), tl.sum(bottom_step, 1)
    above, below = tl.sum(top, 1) + dx * step_above, tl.sum(bottom, 1) + dx * step_below
    weight = tl.where(at.valid, weight, 0.0)
    grad_x = weight * ((1 - dy) * step_above + dy * step_below)
    grad_y = weight * (below - above)
    return grad_x, grad_y, (1 - dy) * above + dy * below
