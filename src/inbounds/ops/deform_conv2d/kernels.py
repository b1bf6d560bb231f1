"""deform_conv2d on Triton: sample the input into columns, then multiply them by the weight.

Columns are several times the size of the input, so the batch is worked through a few images at a
time, and the backward pass samples them again instead of keeping them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels import layout
from inbounds.kernels.layout import as_positions, to_rows, unravel
from inbounds.ops import bilinear
from inbounds.ops.bilinear import add_samples, locate, output_pixels, sample_gradients, write_cell
from inbounds.ops.deform_conv2d.products import products_for
from inbounds.runtime.checks import wide
from inbounds.runtime.launch import cdiv, kernel, launch
from inbounds.scatter.add import scatter_add
from inbounds.scatter.samples import StoredSamples

INDEX_BYTES = 56  # what sorting needs for each sample, at its peak
SMALLEST_WORKSPACE, LARGEST_WORKSPACE = 32 << 20, 512 << 20


class _Pass:
    """Some images of the batch, ready to be sampled."""

    def __init__(
        self, images: slice, columns: Tensor, input: Tensor, offset: Tensor, mask: Tensor | None,
        kernel_size: Sequence[int], window: Sequence[Sequence[int]],
    ) -> None:  # fmt: skip
        input, offset = input[images], offset[images].contiguous()
        batch, _, height, width = input.shape
        taps, pixels = columns.shape[1], offset.shape[2] * offset.shape[3]
        self.images, self.columns = images, columns[: batch * pixels]
        self.groups, self.count = offset.shape[1] // (2 * taps), pixels * taps
        # (batch * offset groups, pixels, channels of a group)
        planes = to_rows(as_positions(input.reshape(batch * self.groups, -1, height, width)))
        mask = None if mask is None else mask[images].contiguous()
        self.arguments = (planes, offset, mask, height, width, offset.shape[3], pixels)
        geometry = tuple(value for pair in (kernel_size, *window) for value in pair)
        self.constants: dict[str, Any] = {"WINDOW": geometry, "GROUPS": self.groups}
        self.planes = planes

    def run(self, function: Any, *outputs: Tensor | None) -> None:
        """Launch the forward kernel, which has no outputs but the columns, or the backward one."""
        shape = bilinear.block_shape(self.planes, self.planes.shape[2], backward=bool(outputs))
        programs = len(self.planes) * cdiv(self.count, shape["BLOCK"])
        launch(
            function, programs, *outputs, self.columns, *self.arguments, **self.constants, **shape
        )


def _passes(
    copies: int, input: Tensor, offset: Tensor, weight: Tensor, mask: Tensor | None,
    window: Sequence[Sequence[int]], *, sorts: bool,
) -> Iterator[_Pass]:  # fmt: skip
    """Split the batch so that a pass needs a little over half the memory of all its columns."""
    batch, channels = input.shape[:2]
    taps, pixels = weight.shape[2] * weight.shape[3], offset.shape[2] * offset.shape[3]
    values = pixels * taps * channels
    each = copies * values * input.element_size() + sorts * INDEX_BYTES * offset[0].numel() // 2
    allowed = batch * values * input.element_size() * 5 // 8
    allowed = min(max(allowed, SMALLEST_WORKSPACE), LARGEST_WORKSPACE)
    step = cdiv(batch, cdiv(batch, max(allowed // each, 1)))
    columns = input.new_empty((step * pixels, taps, channels))
    for first in range(0, batch, step):
        images = slice(first, first + step)
        yield _Pass(images, columns, input, offset, mask, weight.shape[2:], window)


def forward(
    out: Tensor, input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None,
    mask: Tensor | None, *window: Sequence[int],
) -> None:  # fmt: skip
    products = products_for(weight, input.shape[1])
    for part in _passes(products.copies, input, offset, weight, mask, window, sorts=False):
        part.run(deform_conv2d_forward_kernel)
        target = as_positions(out[part.images])
        layout.copy(products.output(part.columns, bias).view(target.shape), target)


def backward(
    gradients: Sequence[Tensor | None], grad: Tensor, input: Tensor, offset: Tensor,
    weight: Tensor, bias: Tensor | None, mask: Tensor | None, *window: Sequence[int],
) -> None:  # fmt: skip
    grad_input, grad_offset, grad_weight, grad_bias, grad_mask = gradients
    if grad_bias is not None:
        grad_bias.copy_(grad.contiguous().sum((0, 2, 3), dtype=wide(grad.dtype)))
    through_columns = any(g is not None for g in (grad_input, grad_offset, grad_mask))
    if grad_weight is None and not through_columns:
        return

    products, total = products_for(weight, input.shape[1]), None
    sorts = grad_input is not None
    for part in _passes(products.copies, input, offset, weight, mask, window, sorts=sorts):
        upstream = to_rows(as_positions(grad[part.images]))
        batch, upstream = len(upstream), upstream.flatten(0, 1)
        if grad_weight is not None:
            part.run(deform_conv2d_forward_kernel)
            share = products.weight_gradient(upstream, part.columns)
            total = share if total is None else total.add_(share)
        if not through_columns:
            continue
        products.columns_gradient(upstream, out=part.columns)
        samples = None
        if grad_input is not None:
            shape, size = (batch, part.groups, part.count), tuple(input.shape[2:])
            samples = StoredSamples.empty(input, shape, size, weighted=True)
        part.run(
            deform_conv2d_backward_kernel,
            *(None if g is None else g[part.images] for g in (grad_offset, grad_mask)),
            *((None, None) if samples is None else (samples.keys, samples.records)),
        )
        if samples is not None and grad_input is not None:
            source = part.columns.view(batch, part.count, -1)
            scatter_add(samples, source, as_positions(grad_input[part.images]))
    if grad_weight is not None and total is not None:
        grad_weight.flatten(2).copy_(total)


@triton.jit
def _samples(
    columns: tl.tensor, planes: tl.tensor, offset: tl.tensor, mask: tl.tensor,
    height: tl.tensor, width: tl.tensor, out_width: tl.tensor, pixels: tl.tensor,
    WINDOW: tl.constexpr, GROUPS: tl.constexpr, CHANNELS: tl.constexpr, BLOCK: tl.constexpr,
    FLOAT: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """This program's block of a plane's samples, which run over (output pixel, tap).

    WINDOW holds (height, width) pairs: the kernel's size, then stride, padding and dilation.
    """
    TAPS: tl.constexpr = WINDOW[0] * WINDOW[1]
    count = pixels * TAPS
    rest, group = unravel(tl.program_id(0), GROUPS)
    image, block = unravel(rest, tl.cdiv(count, BLOCK))
    plane = image * GROUPS + group
    pixel, column, row, tap = output_pixels(block, out_width, TAPS, BLOCK)
    sample, real = block * BLOCK + tl.arange(0, BLOCK), pixel < pixels

    in_mask = (plane * TAPS + tap) * pixels + pixel
    in_offset = 2 * in_mask - pixel
    dy = tl.load(offset + in_offset, real, other=0.0).to(FLOAT)
    dx = tl.load(offset + in_offset + pixels, real, other=0.0).to(FLOAT)
    weight = tl.full((BLOCK,), 1.0, FLOAT)
    if mask is not None:
        weight = tl.load(mask + in_mask, real, other=0.0).to(FLOAT)
    y = row * WINDOW[2] - WINDOW[4] + tap // WINDOW[1] * WINDOW[6]
    x = column * WINDOW[3] - WINDOW[5] + tap % WINDOW[1] * WINDOW[7]
    cell = locate(x, y, dx, dy, real, height, width, False)
    rows = columns + ((image * count + sample) * GROUPS + group) * CHANNELS
    source = planes + plane * height * width * CHANNELS
    return source, rows, cell, weight, real, (plane * count + sample, in_offset, in_mask)


@kernel
def deform_conv2d_forward_kernel(
    columns: tl.tensor, planes: tl.tensor, offset: tl.tensor, mask: tl.tensor,
    height: tl.int32, width: tl.int32, out_width: tl.int32, pixels: tl.int64,
    WINDOW: tl.constexpr, GROUPS: tl.constexpr, CHANNELS: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr, FLOAT: tl.constexpr,
) -> None:  # fmt: skip
    source, rows, cell, weight, real, _ = _samples(
        columns, planes, offset, mask, height, width, out_width, pixels,
        WINDOW, GROUPS, CHANNELS, BLOCK, FLOAT,
    )  # fmt: skip
    for first in range(0, CHANNELS, WIDTH):
        channel = first + tl.arange(0, WIDTH)
        value = tl.zeros((BLOCK, WIDTH), FLOAT)
        value = add_samples(value, source, cell, weight, channel, height, width, CHANNELS, CHANNELS)
        inside = real[:, None] & (channel < CHANNELS)[None, :]
        tl.store(rows[:, None] + channel[None, :], value, inside)


@kernel
def deform_conv2d_backward_kernel(
    grad_offset: tl.tensor, grad_mask: tl.tensor, keys: tl.tensor, records: tl.tensor,
    columns: tl.tensor, planes: tl.tensor, offset: tl.tensor, mask: tl.tensor,
    height: tl.int32, width: tl.int32, out_width: tl.int32, pixels: tl.int64,
    WINDOW: tl.constexpr, GROUPS: tl.constexpr, CHANNELS: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr, FLOAT: tl.constexpr,
) -> None:  # fmt: skip
    """`columns` holds their gradient. Writes each of the first four arguments that is not None."""
    source, rows, cell, weight, real, places = _samples(
        columns, planes, offset, mask, height, width, out_width, pixels,
        WINDOW, GROUPS, CHANNELS, BLOCK, FLOAT,
    )  # fmt: skip
    index, in_offset, in_mask = places
    if keys is not None:
        write_cell(keys, records, index, real, cell, weight, height, width)
    if grad_offset is not None or grad_mask is not None:
        by_x, by_y, by_weight = sample_gradients(
            rows, source, cell, weight, height, width, CHANNELS, CHANNELS, WIDTH
        )
        if grad_offset is not None:
            tl.store(grad_offset + in_offset, by_y, real)
            tl.store(grad_offset + in_offset + pixels, by_x, real)
        if grad_mask is not None:
            tl.store(grad_mask + in_mask, by_weight, real)
