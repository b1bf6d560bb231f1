"""The products of `products.py` where each group is one channel and one filter.

A batch of 1 x 9 matrix products wastes a GPU. These kernels make one pass over the columns each.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv, divmod32, next_power_of_2
from inbounds.runtime.dtypes import accumulation_dtype
from inbounds.runtime.launch import kernel, launch

BLOCK_ELEMENTS = 1024
BLOCKS_PER_SUM = tl.constexpr(16)


class Depthwise:
    copies = 1

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.flatten(1).mT.to(accumulation_dtype(weight.dtype)).contiguous()
        taps, channels = self.weight.shape
        block_channels = min(next_power_of_2(channels), 128)
        self.block_size = BLOCK_ELEMENTS // block_channels
        self.channel_blocks = cdiv(channels, block_channels)
        self.constants: dict[str, Any] = {
            "TAPS": taps,
            "CHANNELS": channels,
            "BLOCK_SIZE": self.block_size,
            "BLOCK_CHANNELS": block_channels,
        }

    def output(self, columns: Tensor, bias: Tensor | None) -> Tensor:
        pixels, _, channels = columns.shape
        out = columns.new_empty((pixels, channels))
        launch(
            depthwise_output_kernel,
            cdiv(pixels, self.block_size) * self.channel_blocks,
            columns_ptr=columns,
            weight_ptr=self.weight,
            bias_ptr=None if bias is None else bias.contiguous(),
            out_ptr=out,
            pixels=pixels,
            **self.constants,
        )
        return out

    def weight_gradient(self, grad_out: Tensor, columns: Tensor) -> Tensor:
        pixels, taps, channels = columns.shape
        spans = cdiv(pixels, self.block_size * BLOCKS_PER_SUM.value)
        sums = self.weight.new_empty((spans, taps, channels))
        launch(
            depthwise_weight_gradient_kernel,
            spans * taps * self.channel_blocks,
            columns_ptr=columns,
            grad_out_ptr=grad_out,
            sums_ptr=sums,
            pixels=pixels,
            **self.constants,
        )
        return sums.sum(0).mT[:, None, None]

    def columns_gradient(self, grad_out: Tensor, out: Tensor) -> None:
        launch(
            depthwise_columns_gradient_kernel,
            cdiv(out.shape[0], self.block_size) * self.channel_blocks,
            grad_columns_ptr=out,
            weight_ptr=self.weight,
            grad_out_ptr=grad_out,
            pixels=out.shape[0],
            **self.constants,
        )


@triton.jit
def _block_and_channels(CHANNELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr) -> tl.tuple:
    """This program's block, and its (1, BLOCK_CHANNELS) channels."""
    CHANNEL_BLOCKS: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    block, channel_block = divmod32(tl.program_id(0), CHANNEL_BLOCKS)
    first_channel = channel_block.to(tl.int32) * BLOCK_CHANNELS
    return block, first_channel + tl.arange(0, BLOCK_CHANNELS)[None, :]


@kernel
def depthwise_output_kernel(
    columns_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    out_ptr: tl.tensor,
    pixels: tl.int64,
    TAPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    block, channel = _block_and_channels(CHANNELS, BLOCK_CHANNELS)
    pixel = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)[:, None]
    mask = (pixel < pixels) & (channel < CHANNELS)

    total = tl.zeros((BLOCK_SIZE, BLOCK_CHANNELS), weight_ptr.dtype.element_ty)
    for tap in range(TAPS):
        value = tl.load(columns_ptr + (pixel * TAPS + tap) * CHANNELS + channel, mask, other=0.0)
        weight = tl.load(weight_ptr + tap * CHANNELS + channel, channel < CHANNELS, other=0.0)
        total = tl.fma(value.to(total.dtype), weight, total)
    if bias_ptr is not None:
        total += tl.load(bias_ptr + channel, channel < CHANNELS, other=0.0).to(total.dtype)
    tl.store(out_ptr + pixel * CHANNELS + channel, total, mask)


@kernel
def depthwise_weight_gradient_kernel(
    columns_ptr: tl.tensor,
    grad_out_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    pixels: tl.int64,
    TAPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """A program sums one tap over one span of pixels."""
    row, channel = _block_and_channels(CHANNELS, BLOCK_CHANNELS)
    span, tap = divmod32(row, TAPS)

    total = tl.zeros((BLOCK_SIZE, BLOCK_CHANNELS), sums_ptr.dtype.element_ty)
    for step in range(BLOCKS_PER_SUM):
        pixel = (span * BLOCKS_PER_SUM + step) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)[:, None]
        mask = (pixel < pixels) & (channel < CHANNELS)
        value = tl.load(columns_ptr + (pixel * TAPS + tap) * CHANNELS + channel, mask, other=0.0)
        grad_out = tl.load(grad_out_ptr + pixel * CHANNELS + channel, mask, other=0.0)
        total = tl.fma(value.to(total.dtype), grad_out.to(total.dtype), total)
    sum_ptr = sums_ptr + row * CHANNELS + channel
    tl.store(sum_ptr, tl.sum(total, 0, keep_dims=True), channel < CHANNELS)


@kernel
def depthwise_columns_gradient_kernel(
    grad_columns_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    grad_out_ptr: tl.tensor,
    pixels: tl.int64,
    TAPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    block, channel = _block_and_channels(CHANNELS, BLOCK_CHANNELS)
    pixel = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)[:, None]
    mask = (pixel < pixels) & (channel < CHANNELS)

    grad_out = tl.load(grad_out_ptr + pixel * CHANNELS + channel, mask, other=0.0)
    for tap in range(TAPS):
        weight = tl.load(weight_ptr + tap * CHANNELS + channel, channel < CHANNELS, other=0.0)
        tap_ptr = grad_columns_ptr + (pixel * TAPS + tap) * CHANNELS + channel
        tl.store(tap_ptr, grad_out.to(weight.dtype) * weight, mask)
