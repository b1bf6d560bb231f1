"""Along one axis: which outputs were made from an input pixel, and with what weight.

Resizing, pooling and padding all answer that from the shapes alone. `candidates` gives a short
run of outputs that holds them all, and `tap` looks at one of those.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from inbounds.kernels.floats import floor, from_bits


class Rule(NamedTuple):
    """How an axis was mapped. It is compiled in, and an axis's `parameter` is not.

    | kind                            | parameter                                 |
    | "linear", "cubic"               | the bits of a float64 scale, if one is given |
    | "smooth linear", "smooth cubic" | the same. These are the antialiased kinds |
    | "window", "window of pixels"    | the padding, which the second does not count |
    | "reflect", "replicate"          | the padding before the first pixel        |
    | "adaptive", "absent"            | none                                      |
    """

    kind: str
    align_corners: bool = False
    has_scale: bool = False
    size: int = 1  # of a window, from its first pixel to its last
    stride: int = 1


ABSENT = Rule("absent")


class Axis(NamedTuple):
    length: tl.tensor
    out_length: tl.tensor
    parameter: tl.tensor
    scale: tl.tensor  # input pixels for each output pixel


@triton.jit
def make_axis(
    length: tl.tensor,
    out_length: tl.tensor,
    parameter: tl.tensor,
    RULE: tl.constexpr,
    INDEX: tl.constexpr,
    FLOAT: tl.constexpr,
) -> Axis:
    if RULE.align_corners:
        scale = _divide((length - 1).to(FLOAT), tl.maximum(out_length - 1, 1).to(FLOAT))
        scale = tl.where(out_length > 1, scale, 0.0)
    elif RULE.has_scale:
        scale = from_bits(parameter, FLOAT)
    else:
        scale = _divide(length.to(FLOAT), out_length.to(FLOAT))
    return Axis(length.to(INDEX), out_length.to(INDEX), parameter.to(INDEX), scale)


@triton.jit
def _divide(top: tl.tensor, bottom: tl.tensor) -> tl.tensor:
    """Rounded to nearest, as on the host. Triton's `/` is approximate in float32."""
    return tl.math.div_rn(top, bottom) if top.dtype == tl.float32 else top / bottom


@triton.jit
def candidates(pixel: tl.tensor, axis: Axis, RULE: tl.constexpr) -> tl.tuple:
    """The first output to look at, and how many. The count may be negative."""
    if RULE.kind == "absent":
        first, last = pixel, pixel
    elif RULE.kind == "reflect":
        first = tl.zeros_like(pixel)
        last = _is_mirrored_before(pixel, axis).to(pixel.dtype) + _is_mirrored_after(pixel, axis)
    elif RULE.kind == "replicate":
        first = tl.where(pixel == 0, 0, tl.maximum(pixel + axis.parameter, 0))
        last = tl.where(pixel == axis.length - 1, axis.out_length, pixel + axis.parameter)
        last = tl.minimum(last, axis.out_length - 1)
    elif RULE.kind == "adaptive":
        first = pixel * axis.out_length // axis.length
        last = ((pixel + 1) * axis.out_length - 1) // axis.length
    elif RULE.kind == "window" or RULE.kind == "window of pixels":
        padded = pixel + axis.parameter
        first = tl.maximum(padded - RULE.size + RULE.stride, 0) // RULE.stride
        last = tl.minimum(padded // RULE.stride, axis.out_length - 1)
    else:
        first, last = _within_reach(pixel, axis, RULE)
    return first, last - first + 1


@triton.jit
def _is_mirrored_before(pixel: tl.tensor, axis: Axis) -> tl.tensor:
    return (pixel > 0) & (pixel <= axis.parameter)


@triton.jit
def _is_mirrored_after(pixel: tl.tensor, axis: Axis) -> tl.tensor:
    mirrored = axis.parameter + 2 * (axis.length - 1) - pixel
    return (pixel < axis.length - 1) & (mirrored < axis.out_length)


@triton.jit
def reach_of(axis: Axis, RULE: tl.constexpr) -> tl.tensor:
    """How many input pixels a resizing filter extends to each side."""
    RADIUS: tl.constexpr = 1.0 if RULE.kind == "linear" or RULE.kind == "smooth linear" else 2.0
    if RULE.kind == "linear" or RULE.kind == "cubic":
        reach = tl.zeros_like(axis.scale) + RADIUS
    else:
        reach = tl.maximum(axis.scale, 1.0) * RADIUS
    return reach


@triton.jit
def _within_reach(pixel: tl.tensor, axis: Axis, RULE: tl.constexpr) -> tl.tuple:
    """Inverts `position_of`, with a margin for rounding. The end pixels take what lies beyond."""
    FLOAT: tl.constexpr = axis.scale.dtype
    outputs = axis.out_length.to(FLOAT)
    distance = pixel.to(FLOAT) - position_of(tl.zeros_like(pixel), axis, RULE)
    step, reach, margin = tl.maximum(axis.scale, 1e-20), reach_of(axis, RULE), outputs * 2.0**-20
    low = tl.minimum(tl.maximum((distance - reach) / step - margin, 0.0), outputs)
    high = tl.minimum(tl.maximum((distance + reach) / step + margin, 0.0), outputs)
    first = tl.where(pixel == 0, 0, tl.ceil(low).to(pixel.dtype))
    last = tl.where(pixel == axis.length - 1, axis.out_length, high.to(pixel.dtype))
    return first, tl.minimum(last, axis.out_length - 1)


@triton.jit
def position_of(output: tl.tensor, axis: Axis, RULE: tl.constexpr) -> tl.tensor:
    """Where in the input a resized pixel lies, rounded as PyTorch's forward kernel rounds it."""
    at = output.to(axis.scale.dtype)
    if RULE.align_corners and (RULE.kind == "linear" or RULE.kind == "cubic"):
        position = at * axis.scale
    else:
        position = tl.fma(at + 0.5, axis.scale + tl.zeros_like(at), tl.zeros_like(at) - 0.5)
    return position


@triton.jit
def _cubic(distance: tl.tensor, A: tl.constexpr) -> tl.tensor:
    """The cubic convolution filter, for a distance from 0 to 2."""
    near = ((A + 2) * distance - (A + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * A
    return tl.where(distance < 1, near, far)


@triton.jit
def smooth_weight(
    pixel: tl.tensor, position: tl.tensor, axis: Axis, RULE: tl.constexpr
) -> tl.tuple:
    """An antialiasing filter's weight, before it is divided by the output's total; and if any."""
    distance = tl.abs(pixel.to(position.dtype) - position)
    scaled = distance / tl.maximum(axis.scale, 1.0)
    weight = 1 - scaled if RULE.kind == "smooth linear" else _cubic(scaled, -0.5)
    return weight, distance < reach_of(axis, RULE)


@triton.jit
def tap(pixel: tl.tensor, candidate: tl.tensor, axis: Axis, RULE: tl.constexpr) -> tl.tuple:
    """A candidate's output pixel, its weight, and whether it was made from `pixel` at all."""
    FLOAT: tl.constexpr = axis.scale.dtype
    output, weight, is_tap = candidate, tl.full(pixel.shape, 1.0, FLOAT), pixel >= 0
    last = axis.length - 1

    if RULE.kind == "reflect":
        goes_before = (candidate == 1) & _is_mirrored_before(pixel, axis)
        mirrored = tl.where(goes_before, -pixel, 2 * last - pixel)
        output = axis.parameter + tl.where(candidate == 0, pixel, mirrored)
        is_tap = (output >= 0) & (output < axis.out_length)  # a negative padding crops
    elif RULE.kind == "adaptive":
        start = output * axis.length // axis.out_length
        end = ((output + 1) * axis.length - 1) // axis.out_length + 1
        weight /= (end - start).to(FLOAT)
    elif RULE.kind == "window":
        start = output * RULE.stride - axis.parameter
        weight /= (tl.minimum(start + RULE.size, axis.length + axis.parameter) - start).to(FLOAT)
    elif RULE.kind == "window of pixels":
        start = output * RULE.stride - axis.parameter
        weight /= (tl.minimum(start + RULE.size, axis.length) - tl.maximum(start, 0)).to(FLOAT)
    elif RULE.kind == "linear":
        position = tl.maximum(position_of(output, axis, RULE), 0.0)
        low = position.to(pixel.dtype)
        fraction = position - low.to(FLOAT)
        is_low, is_high = tl.minimum(low, last) == pixel, tl.minimum(low + 1, last) == pixel
        weight = tl.where(is_low, 1 - fraction, 0.0) + tl.where(is_high, fraction, 0.0)
        is_tap = is_low | is_high
    elif RULE.kind == "cubic":
        position = position_of(output, axis, RULE)
        low = floor(position)
        weight, is_tap = tl.zeros_like(weight), pixel < 0
        for step in tl.static_range(-1, 3):
            is_here = tl.minimum(tl.maximum(low.to(pixel.dtype) + step, 0), last) == pixel
            weight += tl.where(is_here, _cubic(tl.abs(position - low - step), -0.75), 0.0)
            is_tap |= is_here
    elif RULE.kind == "smooth linear" or RULE.kind == "smooth cubic":
        weight, is_tap = smooth_weight(pixel, position_of(output, axis, RULE), axis, RULE)
    return output, weight, is_tap
