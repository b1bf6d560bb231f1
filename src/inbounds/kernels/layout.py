"""The two dense layouts of a (batch, positions, channels) tensor, and the copy between them.

In *rows* layout a position's channels are adjacent, as in a channels-last image. In *planar*
layout a channel's positions are adjacent, as in an NCHW image.
"""

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv, divmod32, next_power_of_2
from inbounds.runtime.launch import is_aligned, kernel, launch


def as_positions(image: Tensor) -> Tensor:
    """(batch, channels, *size) as (batch, positions, channels); a view if the image is dense."""
    return image.flatten(2).transpose(1, 2)


def is_planar(tensor: Tensor) -> bool:
    return not tensor.is_contiguous() and tensor.transpose(1, 2).is_contiguous()


def has_planar_images(tensor: Tensor) -> bool:
    """True also of some of a planar tensor's channels, which leave gaps between the images."""
    return is_planar(tensor[:1])


def aligned_contiguous(tensor: Tensor) -> Tensor:
    """The same values, contiguous and 16-byte aligned.

    Alignment decides how Triton spreads a row over threads, and with that the order of a sum
    along the row, so a kernel that sums along rows must never see an unaligned pointer.
    """
    tensor = tensor.contiguous()
    return tensor if is_aligned(tensor) else tensor.clone()


def to_rows(tensor: Tensor) -> Tensor:
    """The same values in rows layout."""
    if not has_planar_images(tensor):
        return aligned_contiguous(tensor)
    rows = tensor.new_empty(tensor.shape)
    copy(tensor, rows)
    return rows


def gap_after_image(tensor: Tensor) -> int:
    """How many elements lie between one image and the next."""
    return tensor.stride(0) - tensor.shape[1] * tensor.shape[2]


def copy(source: Tensor, out: Tensor) -> None:
    """Copy between tensors in either layout. Only a planar source may have gaps."""
    batch, length, channels = source.shape
    block_channels = min(next_power_of_2(channels), 64)
    block_size = 4096 // block_channels
    source_is_planar = has_planar_images(source)
    launch(
        copy_kernel,
        batch * cdiv(length, block_size) * cdiv(channels, block_channels),
        any_alignment=("source_ptr",) * source_is_planar + ("out_ptr",) * is_planar(out),
        source_ptr=source,
        out_ptr=out,
        source_gap=gap_after_image(source),
        length=length,
        CHANNELS=channels,
        SOURCE_PLANAR=source_is_planar,
        OUT_PLANAR=is_planar(out),
        BLOCK_SIZE=block_size,
        BLOCK_CHANNELS=block_channels,
        num_warps=8,
    )


@triton.jit
def element_offset(
    image: tl.tensor,
    position: tl.tensor,
    channel: tl.tensor,
    length: tl.tensor,
    CHANNELS: tl.constexpr,
    PLANAR: tl.constexpr,
) -> tl.tensor:
    """Where one element is, in either layout. `image` and `length` must be int64."""
    if PLANAR:
        offset = (image * CHANNELS + channel) * length + position
    else:
        offset = (image * length + position) * CHANNELS + channel
    return offset


@kernel
def copy_kernel(
    source_ptr: tl.tensor,
    out_ptr: tl.tensor,
    source_gap: tl.int64,
    length: tl.int64,
    CHANNELS: tl.constexpr,
    SOURCE_PLANAR: tl.constexpr,
    OUT_PLANAR: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    CHANNEL_BLOCKS: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    rest, channel_block = divmod32(tl.program_id(0), CHANNEL_BLOCKS)
    image, block = divmod32(rest, tl.cdiv(length, BLOCK_SIZE))
    position = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)[:, None]
    channel = channel_block * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    mask = (position < length) & (channel < CHANNELS)

    if SOURCE_PLANAR:
        source_ptr += image * source_gap
    source_offset = element_offset(image, position, channel, length, CHANNELS, SOURCE_PLANAR)
    out_offset = element_offset(image, position, channel, length, CHANNELS, OUT_PLANAR)
    tl.store(out_ptr + out_offset, tl.load(source_ptr + source_offset, mask), mask)
