"""From a normalised coordinate to the pixels it touches along one axis, in Triton."""

import triton
import triton.language as tl

from inbounds.ops.grid_sample import reference

CUBIC = tl.constexpr(reference.CUBIC)


@triton.jit
def _round_half_even(value: tl.tensor) -> tl.tensor:
    low = tl.floor(value)
    odd = tl.floor(low * 0.5) * 2 != low
    return tl.where((value - low > 0.5) | ((value - low == 0.5) & odd), low + 1, low)


@triton.jit
def _locate(
    point: tl.tensor, size: tl.tensor,
    MODE: tl.constexpr, PADDING: tl.constexpr, ALIGN: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """The pixel coordinate, its derivative by `point`, and whether the point counts at all."""
    live = tl.abs(point) <= float("inf") if PADDING == "border" else tl.abs(point) < float("inf")
    point = tl.where(live, point, 0.0)
    length, last = size.to(point.dtype), (size - 1).to(point.dtype)
    slope = tl.where(live, (last if ALIGN else length) * 0.5, 0.0)
    if PADDING == "reflection":
        point -= 4 * _round_half_even(point * 0.25)
        if MODE != "bicubic":
            slope = tl.where(tl.abs(point) > 1, -slope, slope)
            point = tl.where(point > 1, 2 - point, tl.where(point < -1, -2 - point, point))
    slope = tl.where(tl.abs(point) > 9, 0.0, slope)
    point = tl.minimum(tl.maximum(point, -9.0), 9.0)
    if ALIGN:
        position = (point + 1) * 0.5 * last
    else:
        position = tl.fma(point + 1, length, tl.full((), -1.0, point.dtype)) * 0.5
    if PADDING != "zeros" and MODE != "bicubic":
        slope = tl.where((position > 0) & (position < last), slope, 0.0)
        position = tl.minimum(tl.maximum(position, 0.0), last)
    return position, slope, live


@triton.jit
def _inner(d: tl.tensor) -> tl.tuple:
    """The cubic kernel and its derivative at distances up to 1."""
    value = ((CUBIC + 2) * d - (CUBIC + 3)) * d * d + 1
    return value, (3 * (CUBIC + 2) * d - 2 * (CUBIC + 3)) * d


@triton.jit
def _outer(d: tl.tensor) -> tl.tuple:
    """The same at distances from 1 to 2."""
    value = ((CUBIC * d - 5 * CUBIC) * d + 8 * CUBIC) * d - 4 * CUBIC
    return value, (3 * CUBIC * d - 10 * CUBIC) * d + 8 * CUBIC


@triton.jit
def _pad(
    index: tl.tensor, size: tl.tensor, PADDING: tl.constexpr, ALIGN: tl.constexpr
) -> tl.tensor:
    if PADDING == "reflection":
        period = tl.maximum(2 * size - 2, 1) if ALIGN else 2 * size
        index = (index % period + period) % period
        index = tl.minimum(index, period - index - (0 if ALIGN else 1))
    if PADDING != "zeros":
        index = tl.minimum(tl.maximum(index, 0), size - 1)
    return index


@triton.jit
def axis_taps(
    point: tl.tensor, real: tl.tensor, size: tl.tensor,
    MODE: tl.constexpr, PADDING: tl.constexpr, ALIGN: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """(indices, whether each is inside, weights, the weights' derivatives by `point`).

    Each is a tuple with one entry for each tap: 1, 2 or 4. Indices have the dtype of `size`.
    """
    position, slope, live = _locate(point, size, MODE, PADDING, ALIGN)
    if MODE == "nearest":
        indices: tl.tuple = (_round_half_even(position).to(size.dtype),)
        weights: tl.tuple = (tl.full(point.shape, 1.0, point.dtype),)
        slopes: tl.tuple = (tl.zeros_like(point),)
    else:
        low = tl.floor(position)
        t, first = position - low, low.to(size.dtype)
        if MODE == "bilinear":
            indices, weights, slopes = (first, first + 1), (1 - t, t), (-slope, slope)
        else:
            indices = ()
            for tap in tl.static_range(-1, 3):
                indices += (_pad(first + tap, size, PADDING, ALIGN),)
            a, b, c, d = _outer(t + 1), _inner(t), _inner(1 - t), _outer(2 - t)
            weights = (a[0], b[0], c[0], d[0])
            slopes = (a[1] * slope, b[1] * slope, -c[1] * slope, -d[1] * slope)
    inside: tl.tuple = ()
    for tap in tl.static_range(len(indices)):
        inside += (real & live & (indices[tap] >= 0) & (indices[tap] < size),)
    return indices, inside, weights, slopes
