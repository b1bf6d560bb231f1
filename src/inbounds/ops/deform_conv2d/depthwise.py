"""The products of `products.py` where each group is one channel and one filter.

A batch of 1 x 9 matrix products wastes a GPU. These kernels make one pass over the columns each.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.layout import unravel
from inbounds.runtime.checks import wide
from inbounds.runtime.launch import cdiv, kernel, launch, power_of_two

ELEMENTS = 1024
BLOCKS_PER_SUM = tl.constexpr(16)


class Depthwise:
    copies = 1

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.flatten(1).T.to(wide(weight.dtype)).contiguous()  # (taps, channels)
        taps, channels = self.weight.shape
        width = min(power_of_two(channels), 128)
        self.block, self.parts = ELEMENTS // width, cdiv(channels, width)
        self.constants = {"TAPS": taps, "CHANNELS": channels, "BLOCK": self.block, "WIDTH": width}

    def _run(self, function: Any, blocks: int, columns: Tensor, *others: Tensor | None) -> None:
        launch(function, blocks * self.parts, columns, *others, len(columns), **self.constants)

    def output(self, columns: Tensor, bias: Tensor | None) -> Tensor:
        out = columns.new_empty((len(columns), columns.shape[2]))
        bias = None if bias is None else bias.contiguous()
        blocks = cdiv(len(columns), self.block)
        self._run(depthwise_output_kernel, blocks, columns, self.weight, bias, out)
        return out

    def weight_gradient(self, grad: Tensor, columns: Tensor) -> Tensor:
        spans = cdiv(len(columns), self.block * BLOCKS_PER_SUM.value)
        sums = self.weight.new_empty((spans, *self.weight.shape))
        self._run(depthwise_weight_gradient_kernel, spans * len(self.weight), columns, grad, sums)
        return sums.sum(0).T.unsqueeze(1)

    def columns_gradient(self, grad: Tensor, out: Tensor) -> None:
        blocks = cdiv(len(out), self.block)
        self._run(depthwise_columns_gradient_kernel, blocks, out, self.weight, grad)


@triton.jit
def _channels(CHANNELS: tl.constexpr, WIDTH: tl.constexpr) -> tl.tuple:
    """This program's block, and its (1, WIDTH) channels."""
    block, part = unravel(tl.program_id(0), (CHANNELS + WIDTH - 1) // WIDTH)
    return block, part.to(tl.int32) * WIDTH + tl.arange(0, WIDTH)[None, :]


@kernel
def depthwise_output_kernel(
    columns: tl.tensor, weight: tl.tensor, bias: tl.tensor, out: tl.tensor, pixels: tl.int64,
    TAPS: tl.constexpr, CHANNELS: tl.constexpr, BLOCK: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    block, channel = _channels(CHANNELS, WIDTH)
    pixel = block * BLOCK + tl.arange(0, BLOCK)[:, None]
    inside = (pixel < pixels) & (channel < CHANNELS)
    total = tl.zeros((BLOCK, WIDTH), weight.dtype.element_ty)
    for tap in range(TAPS):
        value = tl.load(columns + (pixel * TAPS + tap) * CHANNELS + channel, inside, other=0.0)
        factor = tl.load(weight + tap * CHANNELS + channel, channel < CHANNELS, other=0.0)
        total = tl.fma(value.to(total.dtype), factor, total)
    if bias is not None:
        total += tl.load(bias + channel, channel < CHANNELS, other=0.0).to(total.dtype)
    tl.store(out + pixel * CHANNELS + channel, total, inside)


@kernel
def depthwise_weight_gradient_kernel(
    columns: tl.tensor, grad: tl.tensor, sums: tl.tensor, pixels: tl.int64,
    TAPS: tl.constexpr, CHANNELS: tl.constexpr, BLOCK: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """A program sums one tap over one span of pixels."""
    row, channel = _channels(CHANNELS, WIDTH)
    span, tap = unravel(row, TAPS)
    total = tl.zeros((BLOCK, WIDTH), sums.dtype.element_ty)
    for step in range(BLOCKS_PER_SUM):
        pixel = (span * BLOCKS_PER_SUM + step) * BLOCK + tl.arange(0, BLOCK)[:, None]
        inside = (pixel < pixels) & (channel < CHANNELS)
        value = tl.load(columns + (pixel * TAPS + tap) * CHANNELS + channel, inside, other=0.0)
        seed = tl.load(grad + pixel * CHANNELS + channel, inside, other=0.0)
        total = tl.fma(value.to(total.dtype), seed.to(total.dtype), total)
    tl.store(sums + row * CHANNELS + channel, tl.sum(total, 0, keep_dims=True), channel < CHANNELS)


@kernel
def depthwise_columns_gradient_kernel(
    columns: tl.tensor, weight: tl.tensor, grad: tl.tensor, pixels: tl.int64,
    TAPS: tl.constexpr, CHANNELS: tl.constexpr, BLOCK: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    block, channel = _channels(CHANNELS, WIDTH)
    pixel = block * BLOCK + tl.arange(0, BLOCK)[:, None]
    inside = (pixel < pixels) & (channel < CHANNELS)
    seed = tl.load(grad + pixel * CHANNELS + channel, inside, other=0.0)
    for tap in range(TAPS):
        factor = tl.load(weight + tap * CHANNELS + channel, channel < CHANNELS, other=0.0)
        to = columns + (pixel * TAPS + tap) * CHANNELS + channel
        tl.store(to, seed.to(factor.dtype) * factor, inside)
