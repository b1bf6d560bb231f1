"""The two dense layouts of a (batch, positions, channels) tensor, and the copy between them.

In *rows* layout a position's channels are adjacent, as in a channels-last image. In *planar*
layout a channel's positions are adjacent, as in an NCHW image.
"""

import triton
import triton.language as tl
from torch import Tensor

from inbounds.runtime.launch import cdiv, dense, kernel, launch, power_of_two


def as_positions(image: Tensor) -> Tensor:
    """(batch, channels, *size) as (batch, positions, channels); a view if the image is dense."""
    return image.flatten(2).transpose(1, 2)


def is_planar(tensor: Tensor) -> bool:
    return not tensor.is_contiguous() and tensor.transpose(1, 2).is_contiguous()


def to_rows(tensor: Tensor) -> Tensor:
    """The same values in rows layout."""
    if not is_planar(tensor):
        return dense(tensor)
    rows = tensor.new_empty(tensor.shape)
    copy(tensor, rows)
    return rows


def copy(source: Tensor, out: Tensor) -> None:
    """Copy between dense tensors in either layout."""
    batch, length, channels = source.shape
    width = min(power_of_two(channels), 64)
    block = 4096 // width
    launch(
        copy_kernel, batch * cdiv(length, block) * cdiv(channels, width), source, out, length,
        CHANNELS=channels, SOURCE_PLANAR=is_planar(source), OUT_PLANAR=is_planar(out),
        BLOCK=block, WIDTH=width, warps=8,
    )  # fmt: skip


@triton.jit
def element(
    image: tl.tensor, position: tl.tensor, channel: tl.tensor, length: tl.tensor,
    CHANNELS: tl.constexpr, PLANAR: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The offset of one element. `image` and `length` must be int64."""
    if PLANAR:
        offset = (image * CHANNELS + channel) * length + position
    else:
        offset = (image * length + position) * CHANNELS + channel
    return offset


@triton.jit
def unravel(index: tl.tensor, inner: tl.tensor) -> tl.tuple:
    """divmod of a program index. It is below 2^31, so divide in 32 bits and widen afterwards."""
    index, divisor = index.to(tl.uint32), tl.cast(inner, tl.uint32)
    return (index // divisor).to(tl.int64), (index % divisor).to(tl.int64)


@kernel
def copy_kernel(
    source: tl.tensor, out: tl.tensor, length: tl.int64, CHANNELS: tl.constexpr,
    SOURCE_PLANAR: tl.constexpr, OUT_PLANAR: tl.constexpr, BLOCK: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    rest, part = unravel(tl.program_id(0), (CHANNELS + WIDTH - 1) // WIDTH)
    image, block = unravel(rest, tl.cdiv(length, BLOCK))
    position = block * BLOCK + tl.arange(0, BLOCK)[:, None]
    channel = part * WIDTH + tl.arange(0, WIDTH)[None, :]
    inside = (position < length) & (channel < CHANNELS)
    at = element(image, position, channel, length, CHANNELS, SOURCE_PLANAR)
    to = element(image, position, channel, length, CHANNELS, OUT_PLANAR)
    tl.store(out + to, tl.load(source + at, inside), inside)
