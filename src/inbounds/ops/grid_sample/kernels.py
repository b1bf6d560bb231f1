"""grid_sample's Triton kernels. A thread owns one sample and walks along its channels."""

import math
from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.layout import as_positions, unravel
from inbounds.ops.grid_sample.taps import axis_taps
from inbounds.runtime.launch import accumulator, cdiv, dense, kernel, launch
from inbounds.scatter.add import scatter_add
from inbounds.scatter.samples import DEAD, Samples, padded_index

LOADS_IN_FLIGHT = 32
READ_FORM = ("AXES", "MODE", "PADDING", "ALIGN", "FLOAT", "INDEX")


def forward(out: Tensor, input: Tensor, grid: Tensor, *options: Any) -> None:
    arguments, constants = _describe(input, grid, *options)
    batch, channels, count = *input.shape[:2], math.prod(grid.shape[1:-1])
    programs = batch * cdiv(channels, constants["WIDTH"]) * cdiv(count, constants["BLOCK"])
    launch(grid_sample_forward_kernel, programs, out, *arguments, **constants)


def backward(
    gradients: Sequence[Tensor | None], grad: Tensor, input: Tensor, grid: Tensor, *options: Any
) -> None:
    grad_input, grad_grid = gradients
    mode, source = options[0], as_positions(grad)
    batch, count = input.shape[0], math.prod(grid.shape[1:-1])
    arguments, constants = _describe(input, grid, *options)
    if grad_grid is not None and mode == "nearest":
        grad_grid.zero_()
    elif grad_grid is not None:
        launch(
            grid_sample_backward_kernel, batch * cdiv(count, constants["BLOCK"]), grad_grid,
            source, *source.stride(), *arguments, **constants,
        )  # fmt: skip
    if grad_input is not None:
        # Padding moves each bicubic tap on its own, so each is a sample of its own.
        taps, size = 16 if mode == "bicubic" else 1, tuple(input.shape[2:])
        samples = Samples(
            (batch, 1, count * taps), size, len(size) if mode == "bilinear" else 0,
            weighted=mode != "bilinear", repeat=taps, keys=None, records=dense(grid),
            read=_read_sample, form=tuple(constants[name] for name in READ_FORM),
        )  # fmt: skip
        scatter_add(samples, source, as_positions(grad_input))


def _describe(
    input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool, widen: bool
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments that both kernels end with. An image is a volume of depth 1."""
    axes, channels = input.dim() - 2, input.shape[1]
    points = grid.flatten(1, -2)
    size, strides = (1, *input.shape[2:])[-3:], (0, *input.stride()[2:])[-3:]
    # Offsets within one channel are 32-bit where they fit, with room for taps far outside.
    reach = sum(length * stride for length, stride in zip(size, strides, strict=True))
    narrow = max(reach, 16 * max(size), math.prod(length + 2 for length in size)) < 2**31
    corners = {"nearest": 1, "bilinear": 2, "bicubic": 4}[mode] ** axes
    width = min(channels, 8, LOADS_IN_FLIGHT // corners)
    warps = 8 if channels > 8 else 4
    arguments = (
        input, *input.stride()[:2], *strides, channels, *size,
        points, *points.stride(), points.shape[1],
    )  # fmt: skip
    return arguments, {
        "AXES": axes, "MODE": mode, "PADDING": padding_mode, "ALIGN": align_corners,
        "FLOAT": accumulator(input.dtype), "INDEX": tl.int32 if narrow else tl.int64,
        "ONE_PART": channels == width, "WIDTH": width, "BLOCK": 32 * warps, "warps": warps,
    }  # fmt: skip


@triton.jit
def _taps(
    points: tl.tensor, axis_stride: tl.tensor, real: tl.tensor, size: tl.tuple,
    AXES: tl.constexpr, MODE: tl.constexpr, PADDING: tl.constexpr, ALIGN: tl.constexpr,
    FLOAT: tl.constexpr, INDEX: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """`axis_taps` along x, y and, for volumes, z."""
    taps: tl.tuple = ()
    for axis in tl.static_range(AXES):
        point = tl.load(points + axis * axis_stride, real, other=0.0).to(FLOAT)
        taps += (axis_taps(point, real, size[axis].to(INDEX), MODE, PADDING, ALIGN),)
    return taps


@triton.jit
def _corner(taps: tl.tuple, strides: tl.tuple, CORNER: tl.constexpr, BY: tl.constexpr) -> tl.tuple:
    """One pixel of a sample: its offset, whether it exists, and its weight.

    With BY >= 0 the weight is differentiated along that axis.
    """
    COUNT: tl.constexpr = len(taps[0][0])
    for axis in tl.static_range(len(taps)):
        indices, insides, weights, slopes = taps[axis]
        index = indices[CORNER // COUNT**axis % COUNT]
        exists = insides[CORNER // COUNT**axis % COUNT]
        factor = (slopes if axis == BY else weights)[CORNER // COUNT**axis % COUNT]
        step = index * tl.cast(strides[axis], index.dtype)
        if axis == 0:
            offset, inside, weight = step, exists, factor
        else:
            offset, inside, weight = offset + step, inside & exists, weight * factor
    return offset, inside, weight


@kernel
def grid_sample_forward_kernel(
    out: tl.tensor, input: tl.tensor, input_n: tl.int64, input_c: tl.int64,
    input_z: tl.int64, input_y: tl.int64, input_x: tl.int64,
    channels: tl.int32, depth: tl.int64, height: tl.int64, width: tl.int64,
    grid: tl.tensor, grid_n: tl.int64, grid_sample: tl.int64, grid_axis: tl.int64, count: tl.int64,
    AXES: tl.constexpr, MODE: tl.constexpr, PADDING: tl.constexpr, ALIGN: tl.constexpr,
    FLOAT: tl.constexpr, INDEX: tl.constexpr, ONE_PART: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    if ONE_PART:  # then the compiler knows the count, and drops the masks along the channels
        channels = WIDTH
    rest, block = unravel(tl.program_id(0), tl.cdiv(count, BLOCK))
    image, part = unravel(rest, tl.cdiv(channels, WIDTH))
    sample = block * BLOCK + tl.arange(0, BLOCK)
    real = sample < count
    taps = _taps(
        grid + image * grid_n + sample * grid_sample, grid_axis, real, (width, height, depth),
        AXES, MODE, PADDING, ALIGN, FLOAT, INDEX,
    )  # fmt: skip

    # All loads come before the first store, so that they are in flight together.
    totals: tl.tuple = ()
    for c in tl.static_range(WIDTH):
        plane = input + image * input_n + tl.minimum(part * WIDTH + c, channels - 1) * input_c
        total = tl.zeros((BLOCK,), FLOAT)
        for corner in tl.static_range(len(taps[0][0]) ** AXES):
            offset, inside, weight = _corner(taps, (input_x, input_y, input_z), corner, -1)
            total = tl.fma(tl.load(plane + offset, inside, other=0.0).to(FLOAT), weight, total)
        totals += (total,)
    for c in tl.static_range(WIDTH):
        channel = part * WIDTH + c
        to = (image * channels + channel) * count + sample
        tl.store(out + to, totals[c], real & (channel < channels))


@kernel
def grid_sample_backward_kernel(
    grad_grid: tl.tensor,
    grad: tl.tensor, grad_n: tl.int64, grad_sample: tl.int64, grad_c: tl.int64,
    input: tl.tensor, input_n: tl.int64, input_c: tl.int64,
    input_z: tl.int64, input_y: tl.int64, input_x: tl.int64,
    channels: tl.int32, depth: tl.int64, height: tl.int64, width: tl.int64,
    grid: tl.tensor, grid_n: tl.int64, grid_sample: tl.int64, grid_axis: tl.int64, count: tl.int64,
    AXES: tl.constexpr, MODE: tl.constexpr, PADDING: tl.constexpr, ALIGN: tl.constexpr,
    FLOAT: tl.constexpr, INDEX: tl.constexpr, ONE_PART: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Writes the grid's gradient."""
    if ONE_PART:
        channels = WIDTH
    image, block = unravel(tl.program_id(0), tl.cdiv(count, BLOCK))
    sample = block * BLOCK + tl.arange(0, BLOCK)
    index, real = image * count + sample, sample < count
    taps = _taps(
        grid + image * grid_n + sample * grid_sample, grid_axis, real, (width, height, depth),
        AXES, MODE, PADDING, ALIGN, FLOAT, INDEX,
    )  # fmt: skip
    CORNERS: tl.constexpr = len(taps[0][0]) ** AXES
    strides = (input_x, input_y, input_z)
    upstream = grad + image * grad_n + sample * grad_sample
    # For each corner, its channels' dot product with the upstream gradient.
    dots = (tl.zeros((BLOCK,), FLOAT),) * CORNERS
    for first in range(0, channels, WIDTH):
        for c in tl.static_range(WIDTH):
            exists = first + c < channels
            plane = input + image * input_n + (first + c) * input_c
            seed = tl.load(upstream + (first + c) * grad_c, real & exists, other=0.0).to(FLOAT)
            updated: tl.tuple = ()
            for corner in tl.static_range(CORNERS):
                offset, inside, _ = _corner(taps, strides, corner, -1)
                value = tl.load(plane + offset, inside & exists, other=0.0).to(FLOAT)
                updated += (tl.fma(value, seed, dots[corner]),)
            dots = updated
    totals: tl.tuple = ()
    for axis in tl.static_range(AXES):
        total = tl.zeros((BLOCK,), FLOAT)
        for corner in tl.static_range(CORNERS):
            _, inside, slope = _corner(taps, strides, corner, axis)
            total = tl.where(inside, tl.fma(dots[corner], slope, total), total)
        totals += (total,)
    if AXES == 2:
        to = index[:, None] * 2 + tl.arange(0, 2)[None, :]
        tl.store(grad_grid + to, tl.join(totals[0], totals[1]), real[:, None])
    else:
        for axis in tl.static_range(AXES):
            tl.store(grad_grid + index * AXES + axis, totals[axis], real)


@triton.jit
def _read_sample(
    keys: None, grid: tl.tensor, index: tl.tensor, mask: tl.tensor, size: tl.tuple,
    FORM: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """A `Samples.read` that works from the grid itself, so that nothing has to be stored."""
    AXES: tl.constexpr = FORM[0]
    MODE: tl.constexpr = FORM[1]
    PADDING: tl.constexpr = FORM[2]
    ALIGN: tl.constexpr = FORM[3]
    FLOAT: tl.constexpr = FORM[4]
    INDEX: tl.constexpr = FORM[5]
    COUNT: tl.constexpr = 4 if MODE == "bicubic" else 1
    point = grid + index // COUNT**AXES * AXES
    taps = _taps(point, 1, mask, size, AXES, MODE, PADDING, ALIGN, FLOAT, INDEX)
    width, height = size[0].to(INDEX), size[1].to(INDEX)
    live, weight = mask, tl.full(index.shape, 1.0, FLOAT)
    if MODE == "bilinear":
        for axis in tl.static_range(AXES):
            live &= taps[axis][1][0] | taps[axis][1][1]
        key = padded_index(taps[0][0][0], taps[1][0][0], taps[AXES - 1][0][0], height, width, AXES)
        record = (taps[0][2][1], taps[1][2][1], taps[AXES - 1][2][1], weight)
    else:
        key = tl.zeros(index.shape, INDEX)
        for axis in tl.static_range(AXES - 1, -1, -1):
            indices, insides, weights, _ = taps[axis]
            pixel, inside, factor = indices[0], insides[0], weights[0]
            for tap in tl.static_range(1, COUNT):
                chosen = index.to(tl.uint32) // COUNT**axis % COUNT == tap
                pixel = tl.where(chosen, indices[tap], pixel)
                inside = tl.where(chosen, insides[tap], inside)
                factor = tl.where(chosen, weights[tap], factor)
            key = key * size[axis].to(INDEX) + pixel
            live, weight = live & inside, weight * factor
        record = (weight, weight, weight, weight)
    return tl.where(live, key, DEAD), record
