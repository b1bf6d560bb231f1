"""From a normalised coordinate to the pixels it touches, its *taps*, in Triton."""

from typing import NamedTuple

import triton
import triton.language as tl

from inbounds.ops.grid_sample import reference
from inbounds.scatter.records import NO_KEY, AxisTaps, PlaneSize, Record, padded_index, weight_only

CUBIC = tl.constexpr(reference.CUBIC)


class Sampling(NamedTuple):
    """How a grid is to be read. Kernels take it as a compile-time argument."""

    axes: int
    mode: str
    padding_mode: str
    align_corners: bool
    float64: bool  # whether coordinates and sums have 64 bits, and not 32
    int64: bool  # the same for offsets within one channel


@triton.jit
def _round_half_even(value: tl.tensor) -> tl.tensor:
    low = tl.floor(value)
    odd = tl.floor(low * 0.5) * 2 != low
    return tl.where((value - low > 0.5) | ((value - low == 0.5) & odd), low + 1, low)


@triton.jit
def _to_pixels(point: tl.tensor, size: tl.tensor, SAMPLING: tl.constexpr) -> tl.tuple:
    """The pixel coordinate, its derivative by `point`, and whether the point counts at all."""
    if SAMPLING.padding_mode == "border":
        valid = tl.abs(point) <= float("inf")
    else:
        valid = tl.abs(point) < float("inf")
    point = tl.where(valid, point, 0.0)
    length, last = size.to(point.dtype), (size - 1).to(point.dtype)
    slope = tl.where(valid, (last if SAMPLING.align_corners else length) * 0.5, 0.0)

    if SAMPLING.padding_mode == "reflection":
        point -= 4 * _round_half_even(point * 0.25)
        if SAMPLING.mode != "bicubic":
            slope = tl.where(tl.abs(point) > 1, -slope, slope)
            point = tl.where(point > 1, 2 - point, tl.where(point < -1, -2 - point, point))

    # Beyond 9 every tap is past the edge, however small the image.
    slope = tl.where(tl.abs(point) > 9, 0.0, slope)
    point = tl.minimum(tl.maximum(point, -9.0), 9.0)
    if SAMPLING.align_corners:
        position = (point + 1) * 0.5 * last
    else:
        position = tl.fma(point + 1, length, tl.full((), -1.0, point.dtype)) * 0.5

    if SAMPLING.padding_mode != "zeros" and SAMPLING.mode != "bicubic":
        slope = tl.where((position > 0) & (position < last), slope, 0.0)
        position = tl.minimum(tl.maximum(position, 0.0), last)
    return position, slope, valid


@triton.jit
def _inner_cubic(d: tl.tensor) -> tl.tuple:
    """The cubic weight and its derivative at distances `d` up to 1."""
    weight = ((CUBIC + 2) * d - (CUBIC + 3)) * d * d + 1
    return weight, (3 * (CUBIC + 2) * d - 2 * (CUBIC + 3)) * d


@triton.jit
def _outer_cubic(d: tl.tensor) -> tl.tuple:
    """The same at distances from 1 to 2."""
    weight = ((CUBIC * d - 5 * CUBIC) * d + 8 * CUBIC) * d - 4 * CUBIC
    return weight, (3 * CUBIC * d - 10 * CUBIC) * d + 8 * CUBIC


@triton.jit
def _pad_index(index: tl.tensor, size: tl.tensor, SAMPLING: tl.constexpr) -> tl.tensor:
    if SAMPLING.padding_mode == "reflection":
        period = tl.maximum(2 * size - 2, 1) if SAMPLING.align_corners else 2 * size
        index = (index % period + period) % period
        index = tl.minimum(index, period - index - (0 if SAMPLING.align_corners else 1))
    if SAMPLING.padding_mode != "zeros":
        index = tl.minimum(tl.maximum(index, 0), size - 1)
    return index


@triton.jit
def _load_axis_taps(
    point_ptr: tl.tensor,
    mask: tl.tensor,
    size: tl.tensor,
    SAMPLING: tl.constexpr,
) -> AxisTaps:
    point = tl.load(point_ptr, mask, other=0.0).to(tl.float64 if SAMPLING.float64 else tl.float32)
    size = size.to(tl.int64 if SAMPLING.int64 else tl.int32)
    position, slope, valid = _to_pixels(point, size, SAMPLING)
    if SAMPLING.mode == "nearest":
        indices: tl.tuple = (_round_half_even(position).to(size.dtype),)
        weights: tl.tuple = (tl.full(point.shape, 1.0, point.dtype),)
        slopes: tl.tuple = (tl.zeros_like(point),)
    else:
        low = tl.floor(position)
        t, first = position - low, low.to(size.dtype)
        if SAMPLING.mode == "bilinear":
            indices, weights, slopes = (first, first + 1), (1 - t, t), (-slope, slope)
        else:
            indices = ()
            for tap in tl.static_range(-1, 3):
                indices += (_pad_index(first + tap, size, SAMPLING),)
            weight0, slope0 = _outer_cubic(t + 1)
            weight1, slope1 = _inner_cubic(t)
            weight2, slope2 = _inner_cubic(1 - t)
            weight3, slope3 = _outer_cubic(2 - t)
            weights = (weight0, weight1, weight2, weight3)
            slopes = (slope0 * slope, slope1 * slope, -slope2 * slope, -slope3 * slope)

    inside: tl.tuple = ()
    for tap in tl.static_range(len(indices)):
        inside += (mask & valid & (indices[tap] >= 0) & (indices[tap] < size),)
    return AxisTaps(indices, inside, weights, slopes)


@triton.jit
def load_taps(
    point_ptr: tl.tensor,
    axis_stride: tl.tensor,
    mask: tl.tensor,
    size: PlaneSize,
    SAMPLING: tl.constexpr,
) -> tl.tuple:
    """The `AxisTaps` of a block of samples along x, y and, for volumes, z."""
    # Not a loop, because Triton 3.6 forgets the names in a tuple that is appended to another.
    x = _load_axis_taps(point_ptr, mask, size.width, SAMPLING)
    y = _load_axis_taps(point_ptr + axis_stride, mask, size.height, SAMPLING)
    if SAMPLING.axes == 2:
        taps: tl.tuple = (x, y)
    else:
        taps = (x, y, _load_axis_taps(point_ptr + 2 * axis_stride, mask, size.depth, SAMPLING))
    return taps


@triton.jit
def corner_of(
    taps: tl.tuple,
    strides: tl.tuple,
    CORNER: tl.constexpr,
    SLOPE_ALONG: tl.constexpr,
) -> tl.tuple:
    """One pixel of a sample: its offset, whether it exists, and its weight.

    If SLOPE_ALONG is an axis, and not None, the weight is differentiated along it.
    """
    TAPS: tl.constexpr = len(taps[0].indices)
    for axis in tl.static_range(len(taps)):
        indices, insides, weights, slopes = taps[axis]
        index = indices[CORNER // TAPS**axis % TAPS]
        exists = insides[CORNER // TAPS**axis % TAPS]
        factor = (slopes if axis == SLOPE_ALONG else weights)[CORNER // TAPS**axis % TAPS]
        step = index * tl.cast(strides[axis], index.dtype)
        if axis == 0:
            offset, inside, weight = step, exists, factor
        else:
            offset, inside, weight = offset + step, inside & exists, weight * factor
    return offset, inside, weight


@triton.jit
def read_footprint(
    grid_ptr: tl.tensor,
    index: tl.tensor,
    mask: tl.tensor,
    size: PlaneSize,
    SAMPLING: tl.constexpr,
) -> tl.tuple:
    """The `Footprints.read` of a contiguous grid."""
    return load_taps(grid_ptr + index * SAMPLING.axes, 1, mask, size, SAMPLING)


@triton.jit
def read_grid_sample(
    keys_ptr: None,
    grid_ptr: tl.tensor,
    index: tl.tensor,
    mask: tl.tensor,
    size: PlaneSize,
    SAMPLING: tl.constexpr,
) -> tl.tuple:
    """A `Samples.read` that works from the grid itself, so that nothing has to be stored.

    Padding moves each bicubic tap on its own, so the scatter gets each as a sample of its own.
    """
    AXES: tl.constexpr = SAMPLING.axes
    SPLIT: tl.constexpr = 4 if SAMPLING.mode == "bicubic" else 1  # samples, along each axis
    taps = load_taps(grid_ptr + index // SPLIT**AXES * AXES, 1, mask, size, SAMPLING)
    x, y, z = taps[0], taps[1], taps[AXES - 1]
    INDEX: tl.constexpr = x.indices[0].dtype
    width, height = size.width.to(INDEX), size.height.to(INDEX)
    valid, weight = mask, tl.full(index.shape, 1.0, x.weights[0].dtype)

    if SAMPLING.mode == "bilinear":
        for axis in tl.static_range(AXES):
            lower_inside, upper_inside = taps[axis].inside
            valid &= lower_inside | upper_inside
        key = padded_index(x.indices[0], y.indices[0], z.indices[0], height, width, AXES)
        # A fraction is the weight of the upper tap.
        record = Record((x.weights[1], y.weights[1], z.weights[1]), weight)
    else:
        key = tl.zeros(index.shape, INDEX)
        for axis in tl.static_range(AXES - 1, -1, -1):
            indices, insides, weights, _ = taps[axis]
            pixel, inside, factor = indices[0], insides[0], weights[0]
            for tap in tl.static_range(1, SPLIT):
                chosen = index.to(tl.uint32) // SPLIT**axis % SPLIT == tap
                pixel = tl.where(chosen, indices[tap], pixel)
                inside = tl.where(chosen, insides[tap], inside)
                factor = tl.where(chosen, weights[tap], factor)
            key = key * size[axis].to(INDEX) + pixel
            valid, weight = valid & inside, weight * factor
        record = weight_only(weight)
    return tl.where(valid, key, NO_KEY), record
