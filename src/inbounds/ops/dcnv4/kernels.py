"""The Triton kernels of dcnv4 and dcnv3. A program never spans two images.

dcnv3 has the taps' weights in a tensor of their own. Where that is None, as for dcnv4, each group's
weights follow its offsets.
"""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels import bilinear
from inbounds.kernels.bilinear import add_samples, locate, output_pixels, sample_gradients
from inbounds.kernels.indexing import cdiv, divmod32
from inbounds.kernels.layout import aligned_contiguous
from inbounds.kernels.window import window_constants
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.methods import batch_in_parts, with_tickets, write_sums
from inbounds.scatter.records import store_bilinear_sample
from inbounds.scatter.samples import StoredSamples, store_arguments


def forward(out: Tensor, value: Tensor, offset_mask: Tensor, *options: Any) -> None:
    sample(out, value, offset_mask, None, *options)


def backward(
    gradients: Sequence[Tensor | None],
    grad_out: Tensor,
    value: Tensor,
    offset_mask: Tensor,
    *options: Any,
) -> None:
    write_gradients([*gradients, None], grad_out, value, offset_mask, None, *options)


def sample(
    out: Tensor, value: Tensor, offsets: Tensor, weights: Tensor | None, *options: Any
) -> None:
    shared = _shared_arguments(value, offsets, weights, *options)
    batch, out_height, out_width, channels = out.shape
    groups = shared["GROUPS"]
    block = bilinear.block_shape(value, channels // groups, backward=False)
    blocks = cdiv(out_height * out_width * groups, block["BLOCK_SIZE"])
    channel_blocks = cdiv(channels // groups, block["BLOCK_CHANNELS"])
    launch(dcnv4_forward_kernel, batch * blocks * channel_blocks, out_ptr=out, **shared, **block)


def write_gradients(
    gradients: Sequence[Tensor | None],
    grad_out: Tensor,
    value: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    *options: Any,
) -> None:
    (kernel_height, kernel_width), *_, groups, _, _ = options
    samples = grad_out.shape[1] * grad_out.shape[2] * groups * kernel_height * kernel_width
    for part in batch_in_parts(samples, grad_out, value, offsets, weights, *gradients):
        _write_gradients(part[4:], *part[:4], *options)


def _write_gradients(
    gradients: Sequence[Tensor | None],
    grad_out: Tensor,
    value: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    *options: Any,
) -> None:
    grad_value, grad_offsets, grad_weights = gradients
    shared = _shared_arguments(value, offsets, weights, *options)
    grad_out = aligned_contiguous(grad_out).flatten(1, 2)
    batch, pixels, channels = grad_out.shape
    groups, taps = shared["GROUPS"], shared["TAPS"]

    samples = None
    if grad_value is not None:
        shape, size = (batch, groups, pixels * taps), tuple(value.shape[1:3])
        samples = StoredSamples.empty(value, shape, size, weighted=True, repeat=taps)
        samples = with_tickets(grad_value.flatten(1, 2), samples)
    if grad_offsets is not None and weights is None:
        grad_offsets[..., groups * taps * 3 :].zero_()

    block = bilinear.block_shape(value, channels // groups, backward=True)
    launch(
        dcnv4_backward_kernel,
        batch * groups * cdiv(pixels * taps, block["BLOCK_SIZE"]),
        any_alignment=("offsets_ptr", "weights_ptr", "grad_offsets_ptr", "grad_weights_ptr"),
        grad_offsets_ptr=grad_offsets,
        grad_weights_ptr=grad_weights,
        **store_arguments(samples),
        grad_out_ptr=grad_out,
        **shared,
        **block,
    )
    if samples is not None and grad_value is not None:
        write_sums(grad_value.flatten(1, 2), samples, grad_out)


def _shared_arguments(
    value: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    offset_scale: float,
    remove_center: bool,
) -> dict[str, Any]:
    """The arguments that both kernels take."""
    _, height, width, _ = value.shape
    _, out_height, out_width, row_length = offsets.shape
    return {
        "value_ptr": aligned_contiguous(value),
        "offsets_ptr": offsets.contiguous(),
        "weights_ptr": None if weights is None else weights.contiguous(),
        "height": height,
        "width": width,
        "out_width": out_width,
        "pixels": out_height * out_width,
        "offsets_pixel_stride": row_length,
        **window_constants(kernel_size, stride, padding, dilation),
        "SCALE": offset_scale,
        "TAPS": kernel_size[0] * kernel_size[1] - remove_center,
        "GROUPS": groups,
    }


@triton.jit
def _position_along(
    out: tl.tensor,
    tap: tl.tensor,
    offset: tl.tensor,
    WINDOW: tl.constexpr,
    SCALE: tl.constexpr,
) -> tl.tuple:
    """A tap's position along one axis, as a whole pixel and a displacement from it."""
    CENTRE: tl.constexpr = WINDOW.dilation * (WINDOW.kernel_size - 1) // 2
    from_centre = (tap * WINDOW.dilation - CENTRE).to(offset.dtype) * SCALE
    whole = tl.floor(from_centre)
    origin = out * WINDOW.stride - WINDOW.padding + CENTRE + whole.to(tl.int32)
    return origin, offset * SCALE + (from_centre - whole)


@triton.jit
def _find_group(
    offsets_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    pixel: tl.tensor,
    group: tl.tensor,
    offsets_pixel_stride: tl.tensor,
    TAPS: tl.constexpr,
    GROUPS: tl.constexpr,
) -> tl.tuple:
    """Pointers to a group's first offset and first weight, and how far each is into its tensor."""
    if weights_ptr is None:
        first_offset = pixel * offsets_pixel_stride + group * (TAPS * 3)
        first_weight = first_offset + 2 * TAPS
        factors_ptr = offsets_ptr + first_offset + 2 * TAPS
    else:
        first_weight = (pixel * GROUPS + group) * TAPS
        first_offset = 2 * first_weight
        factors_ptr = weights_ptr + first_weight
    return offsets_ptr + first_offset, factors_ptr, first_offset, first_weight


@triton.jit
def _load_tap(
    pairs_ptr: tl.tensor,
    factors_ptr: tl.tensor,
    tap: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    mask: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    WINDOW_Y: tl.constexpr,
    WINDOW_X: tl.constexpr,
    SCALE: tl.constexpr,
    TAPS: tl.constexpr,
    FLOAT: tl.constexpr,
) -> tl.tuple:
    """The location and weight of one tap of output pixel (x, y), from those of its group."""
    dx = tl.load(pairs_ptr + 2 * tap, mask, other=0.0).to(FLOAT)
    dy = tl.load(pairs_ptr + 2 * tap + 1, mask, other=0.0).to(FLOAT)
    weight = tl.load(factors_ptr + tap, mask, other=0.0).to(FLOAT)

    ROWS: tl.constexpr = WINDOW_Y.kernel_size
    COLUMNS: tl.constexpr = WINDOW_X.kernel_size
    tap = tl.cast(tap, tl.int32)
    if ROWS * COLUMNS > TAPS:  # the centre was removed
        tap += (tap >= COLUMNS // 2 * ROWS + ROWS // 2).to(tl.int32)
    y, dy = _position_along(y, tap % ROWS, dy, WINDOW_Y, SCALE)
    x, dx = _position_along(x, tap // ROWS, dx, WINDOW_X, SCALE)
    return locate(x, y, dx, dy, mask, height, width, OPEN_BELOW=True), weight


@kernel
def dcnv4_forward_kernel(
    out_ptr: tl.tensor,
    value_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    out_width: tl.int32,
    pixels: tl.int64,
    offsets_pixel_stride: tl.int64,
    WINDOW_Y: tl.constexpr,
    WINDOW_X: tl.constexpr,
    SCALE: tl.constexpr,
    TAPS: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    """A block covers (output pixel, group)."""
    CHANNEL_BLOCKS: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    rest, channel_block = divmod32(tl.program_id(0), CHANNEL_BLOCKS)
    image, block = divmod32(rest, tl.cdiv(pixels * GROUPS, BLOCK_SIZE))
    pixel, x, y, group = output_pixels(block, out_width, GROUPS, BLOCK_SIZE)
    mask = pixel < pixels
    pixel += image * pixels
    pairs_ptr, factors_ptr, _, _ = _find_group(
        offsets_ptr, weights_ptr, pixel, group, offsets_pixel_stride, TAPS, GROUPS
    )
    plane_ptr = value_ptr + (image * height * width * GROUPS + group) * CHANNELS
    channel = channel_block.to(tl.int32) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)

    total = tl.zeros((BLOCK_SIZE, BLOCK_CHANNELS), FLOAT)
    for tap in tl.range(TAPS, loop_unroll_factor=3):
        at, weight = _load_tap(
            pairs_ptr,
            factors_ptr,
            tap,
            x,
            y,
            mask,
            height,
            width,
            WINDOW_Y,
            WINDOW_X,
            SCALE,
            TAPS,
            FLOAT,
        )
        total = add_samples(
            total, plane_ptr, at, weight, channel, height, width, CHANNELS, GROUPS * CHANNELS
        )

    out_offset = ((pixel * GROUPS + group) * CHANNELS)[:, None] + channel[None, :]
    tl.store(out_ptr + out_offset, total, mask[:, None] & (channel < CHANNELS)[None, :])


@kernel
def dcnv4_backward_kernel(
    grad_offsets_ptr: tl.tensor,
    grad_weights_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    tickets_ptr: tl.tensor,
    grad_out_ptr: tl.tensor,
    value_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    out_width: tl.int32,
    pixels: tl.int64,
    offsets_pixel_stride: tl.int64,
    WINDOW_Y: tl.constexpr,
    WINDOW_X: tl.constexpr,
    SCALE: tl.constexpr,
    TAPS: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    """A block covers (output pixel, tap) of one group. Outputs that are None are skipped."""
    rest, group = divmod32(tl.program_id(0), GROUPS)
    image, block = divmod32(rest, tl.cdiv(pixels * TAPS, BLOCK_SIZE))
    pixel, x, y, tap = output_pixels(block, out_width, TAPS, BLOCK_SIZE)
    mask = pixel < pixels
    pixel += image * pixels
    pairs_ptr, factors_ptr, first_offset, first_weight = _find_group(
        offsets_ptr, weights_ptr, pixel, group, offsets_pixel_stride, TAPS, GROUPS
    )
    at, weight = _load_tap(
        pairs_ptr,
        factors_ptr,
        tap,
        x,
        y,
        mask,
        height,
        width,
        WINDOW_Y,
        WINDOW_X,
        SCALE,
        TAPS,
        FLOAT,
    )

    if keys_ptr is not None:
        plane = image * GROUPS + group
        index = plane * pixels * TAPS + block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
        store_bilinear_sample(
            keys_ptr,
            records_ptr,
            lengths_ptr,
            tickets_ptr,
            plane,
            index,
            mask,
            at,
            weight,
            height,
            width,
        )

    if grad_offsets_ptr is not None or grad_weights_ptr is not None:
        plane_ptr = value_ptr + (image * height * width * GROUPS + group) * CHANNELS
        grad_x, grad_y, grad_weight = sample_gradients(
            grad_out_ptr=grad_out_ptr + (pixel * GROUPS + group) * CHANNELS,
            image_ptr=plane_ptr,
            at=at,
            weight=weight,
            height=height,
            width=width,
            CHANNELS=CHANNELS,
            PIXEL_STRIDE=GROUPS * CHANNELS,
            BLOCK_CHANNELS=BLOCK_CHANNELS,
        )
        if grad_offsets_ptr is not None:
            tl.store(grad_offsets_ptr + first_offset + 2 * tap, grad_x * SCALE, mask)
            tl.store(grad_offsets_ptr + first_offset + 2 * tap + 1, grad_y * SCALE, mask)
        if weights_ptr is None:
            tl.store(grad_offsets_ptr + first_weight + tap, grad_weight, mask)
        elif grad_weights_ptr is not None:
            tl.store(grad_weights_ptr + first_weight + tap, grad_weight, mask)
