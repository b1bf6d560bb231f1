"""dcnv4's Triton kernels. A program never spans two images."""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.layout import unravel
from inbounds.ops import bilinear
from inbounds.ops.bilinear import add_samples, locate, output_pixels, sample_gradients, write_cell
from inbounds.runtime.launch import cdiv, dense, kernel, launch
from inbounds.scatter.add import scatter_add
from inbounds.scatter.samples import StoredSamples


def forward(out: Tensor, value: Tensor, offset_mask: Tensor, *options: Any) -> None:
    arguments, constants = _describe(False, value, offset_mask, *options)
    batch, height, width, _ = out.shape
    blocks = cdiv(height * width * constants["GROUPS"], constants["BLOCK"])
    parts = cdiv(constants["CHANNELS"], constants["WIDTH"])
    launch(dcnv4_forward_kernel, batch * blocks * parts, out, *arguments, **constants)


def backward(
    gradients: Sequence[Tensor | None], grad: Tensor, value: Tensor, offset_mask: Tensor,
    *options: Any,
) -> None:  # fmt: skip
    grad_value, grad_offset_mask = gradients
    arguments, constants = _describe(True, value, offset_mask, *options)
    grad = dense(grad).flatten(1, 2)
    batch, groups, taps = len(grad), constants["GROUPS"], constants["TAPS"]
    count, size = grad.shape[1] * taps, tuple(value.shape[1:3])
    samples = None
    if grad_value is not None:
        shape = (batch, groups, count)
        samples = StoredSamples.empty(value, shape, size, weighted=True, repeat=taps)
    if grad_offset_mask is not None:
        grad_offset_mask[..., groups * taps * 3 :].zero_()
    launch(
        dcnv4_backward_kernel, batch * groups * cdiv(count, constants["BLOCK"]), grad_offset_mask,
        samples and samples.keys, samples and samples.records, grad, *arguments, **constants,
    )  # fmt: skip
    if samples is not None and grad_value is not None:
        scatter_add(samples, grad, grad_value.flatten(1, 2))


def _describe(
    backward: bool, value: Tensor, offset_mask: Tensor, kernel_size: Sequence[int],
    stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int], groups: int,
    offset_scale: float, remove_center: bool,
) -> tuple[tuple[Any, ...], dict[str, Any]]:  # fmt: skip
    """The arguments that both kernels end with."""
    _, out_height, out_width, row = offset_mask.shape
    sizes = (*value.shape[1:3], out_width, out_height * out_width, row)
    return (dense(value), offset_mask.contiguous(), *sizes), {
        "WINDOW": (*kernel_size, *stride, *padding, *dilation), "SCALE": offset_scale,
        "TAPS": kernel_size[0] * kernel_size[1] - remove_center, "GROUPS": groups,
        **bilinear.block_shape(value, value.shape[3] // groups, backward=backward),
    }  # fmt: skip


@triton.jit
def _along(
    out: tl.tensor, tap: tl.tensor, offset: tl.tensor,
    AXIS: tl.constexpr, WINDOW: tl.constexpr, SCALE: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """A tap's position along one axis, as a whole pixel and a displacement from it."""
    CENTRE: tl.constexpr = WINDOW[6 + AXIS] * (WINDOW[AXIS] - 1) // 2
    reach = (tap * WINDOW[6 + AXIS] - CENTRE).to(offset.dtype) * SCALE
    whole = tl.floor(reach)
    origin = out * WINDOW[2 + AXIS] - WINDOW[4 + AXIS] + CENTRE + whole.to(tl.int32)
    return origin, offset * SCALE + (reach - whole)


@triton.jit
def _tap(
    entries: tl.tensor, tap: tl.tensor, x: tl.tensor, y: tl.tensor, real: tl.tensor,
    height: tl.tensor, width: tl.tensor,
    WINDOW: tl.constexpr, SCALE: tl.constexpr, TAPS: tl.constexpr, FLOAT: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """The cell and weight of one tap of output pixel (x, y), from its group's `entries`.

    WINDOW holds (height, width) pairs: the kernel's size, then stride, padding and dilation.
    """
    dx = tl.load(entries + 2 * tap, real, other=0.0).to(FLOAT)
    dy = tl.load(entries + 2 * tap + 1, real, other=0.0).to(FLOAT)
    weight = tl.load(entries + 2 * TAPS + tap, real, other=0.0).to(FLOAT)
    tap = tl.cast(tap, tl.int32)
    if WINDOW[0] * WINDOW[1] > TAPS:
        tap += (tap >= WINDOW[1] // 2 * WINDOW[0] + WINDOW[0] // 2).to(tl.int32)
    y, dy = _along(y, tap % WINDOW[0], dy, 0, WINDOW, SCALE)
    x, dx = _along(x, tap // WINDOW[0], dx, 1, WINDOW, SCALE)
    return locate(x, y, dx, dy, real, height, width, True), weight


@kernel
def dcnv4_forward_kernel(
    out: tl.tensor, value: tl.tensor, offset_mask: tl.tensor, height: tl.int32, width: tl.int32,
    out_width: tl.int32, pixels: tl.int64, row: tl.int64,
    WINDOW: tl.constexpr, SCALE: tl.constexpr, TAPS: tl.constexpr, GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, FLOAT: tl.constexpr,
) -> None:  # fmt: skip
    """A block runs over (output pixel, group)."""
    rest, part = unravel(tl.program_id(0), (CHANNELS + WIDTH - 1) // WIDTH)
    image, block = unravel(rest, tl.cdiv(pixels * GROUPS, BLOCK))
    pixel, x, y, group = output_pixels(block, out_width, GROUPS, BLOCK)
    real = pixel < pixels
    pixel += image * pixels
    entries = offset_mask + pixel * row + group * (TAPS * 3)
    source = value + (image * height * width * GROUPS + group) * CHANNELS
    channel = part.to(tl.int32) * WIDTH + tl.arange(0, WIDTH)

    total = tl.zeros((BLOCK, WIDTH), FLOAT)
    for tap in tl.range(TAPS, loop_unroll_factor=3):
        cell, weight = _tap(entries, tap, x, y, real, height, width, WINDOW, SCALE, TAPS, FLOAT)
        total = add_samples(
            total, source, cell, weight, channel, height, width, CHANNELS, GROUPS * CHANNELS
        )
    to = ((pixel * GROUPS + group) * CHANNELS)[:, None] + channel[None, :]
    tl.store(out + to, total, real[:, None] & (channel < CHANNELS)[None, :])


@kernel
def dcnv4_backward_kernel(
    grad_offset_mask: tl.tensor, keys: tl.tensor, records: tl.tensor, grad: tl.tensor,
    value: tl.tensor, offset_mask: tl.tensor, height: tl.int32, width: tl.int32,
    out_width: tl.int32, pixels: tl.int64, row: tl.int64,
    WINDOW: tl.constexpr, SCALE: tl.constexpr, TAPS: tl.constexpr, GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, FLOAT: tl.constexpr,
) -> None:  # fmt: skip
    """A block runs over (output pixel, tap) of one group. Outputs that are None are skipped."""
    rest, group = unravel(tl.program_id(0), GROUPS)
    image, block = unravel(rest, tl.cdiv(pixels * TAPS, BLOCK))
    pixel, x, y, tap = output_pixels(block, out_width, TAPS, BLOCK)
    real = pixel < pixels
    pixel += image * pixels
    first = pixel * row + group * (TAPS * 3)
    cell, weight = _tap(
        offset_mask + first, tap, x, y, real, height, width, WINDOW, SCALE, TAPS, FLOAT
    )
    if keys is not None:
        index = (image * GROUPS + group) * pixels * TAPS + block * BLOCK + tl.arange(0, BLOCK)
        write_cell(keys, records, index, real, cell, weight, height, width)
    if grad_offset_mask is not None:
        source = value + (image * height * width * GROUPS + group) * CHANNELS
        by_x, by_y, by_weight = sample_gradients(
            grad + (pixel * GROUPS + group) * CHANNELS, source, cell, weight, height, width,
            CHANNELS, GROUPS * CHANNELS, WIDTH,
        )  # fmt: skip
        tl.store(grad_offset_mask + first + 2 * tap, by_x * SCALE, real)
        tl.store(grad_offset_mask + first + 2 * tap + 1, by_y * SCALE, real)
        tl.store(grad_offset_mask + first + 2 * TAPS + tap, by_weight, real)
