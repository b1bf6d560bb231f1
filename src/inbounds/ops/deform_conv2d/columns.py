"""Columns: the input's value at every tap of every output pixel, as (pixels, taps, channels)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels import bilinear
from inbounds.kernels.bilinear import Location, add_samples, locate, output_pixels, sample_gradients
from inbounds.kernels.indexing import cdiv, divmod32
from inbounds.kernels.layout import as_positions, to_rows
from inbounds.kernels.window import window_constants
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.records import store_bilinear_sample
from inbounds.scatter.samples import StoredSamples, store_arguments

SLICES = ("offset_ptr", "mask_ptr")  # of a batch, which may start anywhere


class Columns:
    """The columns of some images, held at the start of a workspace."""

    def __init__(
        self,
        workspace: Tensor,
        input: Tensor,
        offset: Tensor,
        mask: Tensor | None,
        window: Sequence[Sequence[int]],
    ) -> None:
        batch, _, height, width = input.shape
        _, offset_channels, out_height, out_width = offset.shape
        taps, pixels = workspace.shape[1], out_height * out_width
        self.values = workspace[: batch * pixels]
        self.groups = offset_channels // (2 * taps)
        self.count = pixels * taps  # the samples on one plane

        # (batch * offset groups, pixels, channels of a group)
        self._planes = to_rows(as_positions(input.reshape(batch * self.groups, -1, height, width)))
        self._shared: dict[str, Any] = {
            "columns_ptr": self.values,
            "planes_ptr": self._planes,
            "offset_ptr": offset.contiguous(),
            "mask_ptr": None if mask is None else mask.contiguous(),
            "height": height,
            "width": width,
            "out_width": out_width,
            "pixels": pixels,
            **window_constants(*window),
            "GROUPS": self.groups,
        }

    def sample(self) -> None:
        """Fill `values`."""
        programs, block = self._blocks(backward=False)
        launch(
            deform_conv2d_forward_kernel, programs, any_alignment=SLICES, **self._shared, **block
        )

    def backward(
        self,
        grad_offset: Tensor | None,
        grad_mask: Tensor | None,
        samples: StoredSamples | None,
    ) -> None:
        """With the columns' gradient in `values`, fill each argument that is not None."""
        programs, block = self._blocks(backward=True)
        launch(
            deform_conv2d_backward_kernel,
            programs,
            any_alignment=(*SLICES, "grad_offset_ptr", "grad_mask_ptr"),
            grad_offset_ptr=grad_offset,
            grad_mask_ptr=grad_mask,
            **store_arguments(samples),
            **self._shared,
            **block,
        )

    def _blocks(self, *, backward: bool) -> tuple[int, dict[str, Any]]:
        planes, _, channels = self._planes.shape
        block = bilinear.block_shape(self._planes, channels, backward=backward)
        return planes * cdiv(self.count, block["BLOCK_SIZE"]), block


class SampleBlock(NamedTuple):
    """One program's block of a plane's samples, which go by output pixel and then by tap."""

    in_range: tl.tensor
    at: Location
    weight: tl.tensor
    plane: tl.tensor
    row: tl.tensor  # each sample's place in the columns, in units of a group's channels
    sample_index: tl.tensor  # among all samples
    dy_index: tl.tensor  # in `offset`, where dx is one image further
    mask_index: tl.tensor


@triton.jit
def _load_samples(
    offset_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_width: tl.tensor,
    pixels: tl.tensor,
    WINDOW_Y: tl.constexpr,
    WINDOW_X: tl.constexpr,
    GROUPS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    FLOAT: tl.constexpr,
) -> SampleBlock:
    TAPS: tl.constexpr = WINDOW_Y.kernel_size * WINDOW_X.kernel_size
    count = pixels * TAPS
    rest, group = divmod32(tl.program_id(0), GROUPS)
    image, block = divmod32(rest, tl.cdiv(count, BLOCK_SIZE))
    plane = image * GROUPS + group
    pixel, out_x, out_y, tap = output_pixels(block, out_width, TAPS, BLOCK_SIZE)
    sample, in_range = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE), pixel < pixels

    mask_index = (plane * TAPS + tap) * pixels + pixel
    dy_index = 2 * mask_index - pixel
    dy = tl.load(offset_ptr + dy_index, in_range, other=0.0).to(FLOAT)
    dx = tl.load(offset_ptr + dy_index + pixels, in_range, other=0.0).to(FLOAT)
    weight = tl.full((BLOCK_SIZE,), 1.0, FLOAT)
    if mask_ptr is not None:
        weight = tl.load(mask_ptr + mask_index, in_range, other=0.0).to(FLOAT)

    y = out_y * WINDOW_Y.stride - WINDOW_Y.padding + tap // WINDOW_X.kernel_size * WINDOW_Y.dilation
    x = out_x * WINDOW_X.stride - WINDOW_X.padding + tap % WINDOW_X.kernel_size * WINDOW_X.dilation
    return SampleBlock(
        in_range=in_range,
        at=locate(x, y, dx, dy, in_range, height, width, OPEN_BELOW=False),
        weight=weight,
        plane=plane,
        row=(image * count + sample) * GROUPS + group,
        sample_index=plane * count + sample,
        dy_index=dy_index,
        mask_index=mask_index,
    )


@kernel
def deform_conv2d_forward_kernel(
    columns_ptr: tl.tensor,
    planes_ptr: tl.tensor,
    offset_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    out_width: tl.int32,
    pixels: tl.int64,
    WINDOW_Y: tl.constexpr,
    WINDOW_X: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    block = _load_samples(
        offset_ptr,
        mask_ptr,
        height,
        width,
        out_width,
        pixels,
        WINDOW_Y,
        WINDOW_X,
        GROUPS,
        BLOCK_SIZE,
        FLOAT,
    )
    row_ptr = columns_ptr + block.row * CHANNELS
    plane_ptr = planes_ptr + block.plane * height * width * CHANNELS

    for first in range(0, CHANNELS, BLOCK_CHANNELS):
        channel = first + tl.arange(0, BLOCK_CHANNELS)
        value = tl.zeros((BLOCK_SIZE, BLOCK_CHANNELS), FLOAT)
        value = add_samples(
            value, plane_ptr, block.at, block.weight, channel, height, width, CHANNELS, CHANNELS
        )
        in_range = block.in_range[:, None] & (channel < CHANNELS)[None, :]
        tl.store(row_ptr[:, None] + channel[None, :], value, in_range)


@kernel
def deform_conv2d_backward_kernel(
    grad_offset_ptr: tl.tensor,
    grad_mask_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    tickets_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    planes_ptr: tl.tensor,
    offset_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    out_width: tl.int32,
    pixels: tl.int64,
    WINDOW_Y: tl.constexpr,
    WINDOW_X: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    block = _load_samples(
        offset_ptr,
        mask_ptr,
        height,
        width,
        out_width,
        pixels,
        WINDOW_Y,
        WINDOW_X,
        GROUPS,
        BLOCK_SIZE,
        FLOAT,
    )
    row_ptr = columns_ptr + block.row * CHANNELS
    plane_ptr = planes_ptr + block.plane * height * width * CHANNELS

    if keys_ptr is not None:
        store_bilinear_sample(
            keys_ptr,
            records_ptr,
            lengths_ptr,
            tickets_ptr,
            block.plane,
            block.sample_index,
            block.in_range,
            block.at,
            block.weight,
            height,
            width,
        )

    if grad_offset_ptr is not None or grad_mask_ptr is not None:
        grad_x, grad_y, grad_weight = sample_gradients(
            grad_out_ptr=row_ptr,
            image_ptr=plane_ptr,
            at=block.at,
            weight=block.weight,
            height=height,
            width=width,
            CHANNELS=CHANNELS,
            PIXEL_STRIDE=CHANNELS,
            BLOCK_CHANNELS=BLOCK_CHANNELS,
        )
        if grad_offset_ptr is not None:
            tl.store(grad_offset_ptr + block.dy_index, grad_y, block.in_range)
            tl.store(grad_offset_ptr + block.dy_index + pixels, grad_x, block.in_range)
        if grad_mask_ptr is not None:
            tl.store(grad_mask_ptr + block.mask_index, grad_weight, block.in_range)
