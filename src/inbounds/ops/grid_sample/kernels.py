"""grid_sample's Triton kernels. A thread owns one sample and walks along its channels."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from inbounds.kernels.floats import accumulator
from inbounds.kernels.indexing import cdiv, divmod32
from inbounds.kernels.layout import aligned_contiguous, as_positions
from inbounds.ops.grid_sample.taps import (
    Sampling,
    corner_of,
    load_taps,
    read_footprint,
    read_grid_sample,
)
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.methods import peaks_for, write_sums
from inbounds.scatter.records import PlaneSize
from inbounds.scatter.samples import Footprints, Samples
from inbounds.scatter.units import count_patches, find_runs, note_peaks

LOADS_IN_FLIGHT = 32
TAPS_PER_AXIS = {"nearest": 1, "bilinear": 2, "bicubic": 4}


def forward(out: Tensor, input: Tensor, grid: Tensor, *options: Any) -> None:
    shared = _shared_arguments(input, grid, *options)
    batch, channels = input.shape[:2]
    blocks = cdiv(shared["count"], shared["BLOCK_SIZE"])
    channel_blocks = cdiv(channels, shared["BLOCK_CHANNELS"])
    launch(grid_sample_forward_kernel, batch * channel_blocks * blocks, out_ptr=out, **shared)


def backward(
    gradients: Sequence[Tensor | None],
    grad_out: Tensor,
    input: Tensor,
    grid: Tensor,
    *options: Any,
) -> None:
    grad_input, grad_grid = gradients
    shared = _shared_arguments(input, grid, *options)
    sampling: Sampling = shared["SAMPLING"]
    grad_out = as_positions(grad_out)
    batch, count, _ = grad_out.shape

    samples, peaks = None, None
    if grad_input is not None:
        grad_input, samples = as_positions(grad_input), _samples(input, grid, sampling)
        peaks = peaks_for(grad_input, samples)
    if grad_grid is not None and sampling.mode == "nearest":
        grad_grid.zero_()
        grad_grid = None

    if grad_grid is not None or peaks is not None:
        launch(
            grid_sample_backward_kernel,
            batch * cdiv(count, shared["BLOCK_SIZE"]),
            grad_grid_ptr=grad_grid,
            peaks_ptr=peaks,
            grad_out_ptr=grad_out,
            grad_out_batch_stride=grad_out.stride(0),
            grad_out_sample_stride=grad_out.stride(1),
            grad_out_channel_stride=grad_out.stride(2),
            **shared,
        )
    if grad_input is not None and samples is not None:
        write_sums(grad_input, samples, grad_out, peaks=peaks)


def _samples(input: Tensor, grid: Tensor, sampling: Sampling) -> Samples:
    repeat = 16 if sampling.mode == "bicubic" else 1
    return Samples(
        shape=(grid.shape[0], 1, math.prod(grid.shape[1:-1]) * repeat),
        size=tuple(input.shape[2:]),
        axes=sampling.axes if sampling.mode == "bilinear" else 0,
        weighted=sampling.mode != "bilinear",
        repeat=repeat,
        keys=None,
        records=aligned_contiguous(grid),
        read=read_grid_sample,
        format=sampling,
        footprints=Footprints(read_footprint, TAPS_PER_AXIS[sampling.mode]),
    )


def _shared_arguments(
    input: Tensor,
    grid: Tensor,
    mode: str,
    padding_mode: str,
    align_corners: bool,
    widen: bool,
) -> dict[str, Any]:
    """The arguments that both kernels take. An image is a volume of depth 1."""
    axes, channels = input.dim() - 2, input.shape[1]
    points = grid.flatten(1, -2)
    depth, height, width = size = (1, *input.shape[2:])[-3:]
    z_stride, y_stride, x_stride = (0, *input.stride()[2:])[-3:]

    # Offsets within one channel are 32-bit where they fit, with room for taps far outside.
    reach = depth * z_stride + height * y_stride + width * x_stride
    offsets = (reach, *(16 * length for length in size), math.prod(length + 2 for length in size))
    sampling = Sampling(
        axes=axes,
        mode=mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
        float64=input.dtype == torch.float64,
        int64=any(offset >= 2**31 for offset in offsets),
    )

    corners = TAPS_PER_AXIS[mode] ** axes
    block_channels = min(channels, 8, LOADS_IN_FLIGHT // corners)
    warps = 8 if channels > 8 else 4
    return {
        "any_alignment": ("input_ptr", "grid_ptr"),
        "input_ptr": input,
        "input_batch_stride": input.stride(0),
        "input_channel_stride": input.stride(1),
        "input_z_stride": z_stride,
        "input_y_stride": y_stride,
        "input_x_stride": x_stride,
        "channels": channels,
        "depth": depth,
        "height": height,
        "width": width,
        "grid_ptr": points,
        "grid_batch_stride": points.stride(0),
        "grid_sample_stride": points.stride(1),
        "grid_axis_stride": points.stride(2),
        "count": points.shape[1],
        "SAMPLING": sampling,
        "CORNERS": corners,
        "FLOAT": accumulator(input.dtype),
        "ONE_CHANNEL_BLOCK": channels == block_channels,
        "BLOCK_CHANNELS": block_channels,
        "BLOCK_SIZE": 32 * warps,
        "num_warps": warps,
    }


@kernel
def grid_sample_forward_kernel(
    out_ptr: tl.tensor,
    input_ptr: tl.tensor,
    input_batch_stride: tl.int64,
    input_channel_stride: tl.int64,
    input_z_stride: tl.int64,
    input_y_stride: tl.int64,
    input_x_stride: tl.int64,
    channels: tl.int32,
    depth: tl.int64,
    height: tl.int64,
    width: tl.int64,
    grid_ptr: tl.tensor,
    grid_batch_stride: tl.int64,
    grid_sample_stride: tl.int64,
    grid_axis_stride: tl.int64,
    count: tl.int64,
    SAMPLING: tl.constexpr,
    CORNERS: tl.constexpr,
    FLOAT: tl.constexpr,
    ONE_CHANNEL_BLOCK: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    if ONE_CHANNEL_BLOCK:  # then the compiler knows the count, and drops the channels' masks
        channels = BLOCK_CHANNELS
    rest, block = divmod32(tl.program_id(0), tl.cdiv(count, BLOCK_SIZE))
    image, channel_block = divmod32(rest, tl.cdiv(channels, BLOCK_CHANNELS))
    sample = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = sample < count
    point_ptr = grid_ptr + image * grid_batch_stride + sample * grid_sample_stride
    taps = load_taps(point_ptr, grid_axis_stride, mask, PlaneSize(width, height, depth), SAMPLING)
    strides = (input_x_stride, input_y_stride, input_z_stride)
    image_ptr = input_ptr + image * input_batch_stride

    # All loads come before the first store, so that they are in flight together.
    totals: tl.tuple = ()
    for c in tl.static_range(BLOCK_CHANNELS):
        channel = tl.minimum(channel_block * BLOCK_CHANNELS + c, channels - 1)
        plane_ptr = image_ptr + channel * input_channel_stride
        total = tl.zeros((BLOCK_SIZE,), FLOAT)
        for corner in tl.static_range(CORNERS):
            offset, inside, weight = corner_of(taps, strides, corner, SLOPE_ALONG=None)
            total = tl.fma(tl.load(plane_ptr + offset, inside, other=0.0).to(FLOAT), weight, total)
        totals += (total,)

    for c in tl.static_range(BLOCK_CHANNELS):
        channel = channel_block * BLOCK_CHANNELS + c
        out_offset = (image * channels + channel) * count + sample
        tl.store(out_ptr + out_offset, totals[c], mask & (channel < channels))


@kernel
def grid_sample_backward_kernel(
    grad_grid_ptr: tl.tensor,
    peaks_ptr: tl.tensor,
    grad_out_ptr: tl.tensor,
    grad_out_batch_stride: tl.int64,
    grad_out_sample_stride: tl.int64,
    grad_out_channel_stride: tl.int64,
    input_ptr: tl.tensor,
    input_batch_stride: tl.int64,
    input_channel_stride: tl.int64,
    input_z_stride: tl.int64,
    input_y_stride: tl.int64,
    input_x_stride: tl.int64,
    channels: tl.int32,
    depth: tl.int64,
    height: tl.int64,
    width: tl.int64,
    grid_ptr: tl.tensor,
    grid_batch_stride: tl.int64,
    grid_sample_stride: tl.int64,
    grid_axis_stride: tl.int64,
    count: tl.int64,
    SAMPLING: tl.constexpr,
    CORNERS: tl.constexpr,
    FLOAT: tl.constexpr,
    ONE_CHANNEL_BLOCK: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Writes the grid's gradient, and finds the scatter's peaks. Either may be None."""
    AXES: tl.constexpr = SAMPLING.axes
    if ONE_CHANNEL_BLOCK:
        channels = BLOCK_CHANNELS
    image, block = divmod32(tl.program_id(0), tl.cdiv(count, BLOCK_SIZE))
    sample = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    index, mask, size = image * count + sample, sample < count, PlaneSize(width, height, depth)
    point_ptr = grid_ptr + image * grid_batch_stride + sample * grid_sample_stride
    taps = load_taps(point_ptr, grid_axis_stride, mask, size, SAMPLING)
    strides = (input_x_stride, input_y_stride, input_z_stride)
    grad_out_ptr += image * grad_out_batch_stride
    sample_grad_ptr = grad_out_ptr + sample * grad_out_sample_stride
    if peaks_ptr is not None:
        runs = find_runs(taps, size)

    # For each corner, its channels' dot product with the output's gradient.
    dots = (tl.zeros((BLOCK_SIZE,), FLOAT),) * CORNERS
    for first in range(0, channels, BLOCK_CHANNELS):
        grads: tl.tuple = ()
        for c in tl.static_range(BLOCK_CHANNELS):
            channel = first + c
            exists = channel < channels
            channel_grad_ptr = sample_grad_ptr + channel * grad_out_channel_stride
            grads += (tl.load(channel_grad_ptr, mask & exists, other=0.0).to(FLOAT),)
            if grad_grid_ptr is not None:
                plane_ptr = input_ptr + image * input_batch_stride + channel * input_channel_stride
                updated: tl.tuple = ()
                for corner in tl.static_range(CORNERS):
                    offset, inside, _ = corner_of(taps, strides, corner, SLOPE_ALONG=None)
                    value = tl.load(plane_ptr + offset, inside & exists, other=0.0).to(FLOAT)
                    updated += (tl.fma(value, grads[c], dots[corner]),)
                dots = updated
        if peaks_ptr is not None:
            patches = count_patches(size)
            first_ptr = peaks_ptr + (image * channels + first) * patches
            note_peaks(first_ptr, patches, runs, grads, channels - first)

    if grad_grid_ptr is not None:
        totals: tl.tuple = ()
        for axis in tl.static_range(AXES):
            total = tl.zeros((BLOCK_SIZE,), FLOAT)
            for corner in tl.static_range(CORNERS):
                _, inside, slope = corner_of(taps, strides, corner, SLOPE_ALONG=axis)
                total = tl.where(inside, tl.fma(dots[corner], slope, total), total)
            totals += (total,)

        if AXES == 2:
            pair_offset = index[:, None] * 2 + tl.arange(0, 2)[None, :]
            tl.store(grad_grid_ptr + pair_offset, tl.join(totals[0], totals[1]), mask[:, None])
        else:
            for axis in tl.static_range(AXES):
                tl.store(grad_grid_ptr + index * AXES + axis, totals[axis], mask)
