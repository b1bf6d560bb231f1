"""The backward pass of adaptive pooling, and of pooling in three dimensions."""

import functools
from collections.abc import Sequence

from torch import Tensor

from inbounds.aten.axes import Rule
from inbounds.aten.formats import in_format_of
from inbounds.aten.gather import Mapping, gather_gradient
from inbounds.aten.maxima import put_at_maxima

FEW_OUTPUTS = 4  # in a plane. So few are quicker to scatter than to look for

_ADAPTIVE = Mapping(Rule("adaptive"))


def adaptive_avg_pool2d_backward(grad: Tensor, input: Tensor) -> Tensor:
    return in_format_of(input, gather_gradient(grad, input, [_ADAPTIVE] * 2), axes=2)


def adaptive_avg_pool3d_backward(grad: Tensor, input: Tensor) -> Tensor:
    return gather_gradient(grad, input, [_ADAPTIVE] * 3).contiguous()


def adaptive_max_pool2d_backward(grad: Tensor, input: Tensor, indices: Tensor) -> Tensor:
    if grad.shape[-2] * grad.shape[-1] <= FEW_OUTPUTS and input.is_contiguous():
        planes = grad.new_zeros(input.shape).flatten(-2)
        return planes.scatter_add_(-1, indices.flatten(-2), grad.flatten(-2)).view(input.shape)
    result = gather_gradient(grad, input, [_ADAPTIVE] * 2, indices=indices, divisor=1)
    return in_format_of(input, result, axes=2)


def adaptive_max_pool3d_backward(grad: Tensor, input: Tensor, indices: Tensor) -> Tensor:
    return gather_gradient(grad, input, [_ADAPTIVE] * 3, indices=indices, divisor=1).contiguous()


def avg_pool3d_backward(
    grad: Tensor,
    input: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    kind = "window" if count_include_pad else "window of pixels"
    windows = _windows(kind, *map(tuple, (kernel_size, stride, padding, [1])))
    return gather_gradient(grad, input, windows, divisor=divisor_override).contiguous()


def max_pool3d_backward(
    grad: Tensor,
    input: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
    indices: Tensor,
) -> Tensor:
    windows = _windows("window", *map(tuple, (kernel_size, stride, padding, dilation)))
    overlap = any(rule.size > rule.stride for rule, _ in windows)
    if not overlap and input.is_contiguous() and grad.numel() and input.numel():
        return put_at_maxima(grad, input, indices, axes=3)
    result = gather_gradient(grad, input, windows, indices=indices, divisor=1)
    return in_format_of(input, result, axes=3)


@functools.lru_cache
def _windows(
    kind: str,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[Mapping]:
    """Each option has one value for all three axes, or one for each. No stride means the size."""
    options = (kernel_size, stride or kernel_size, padding, dilation)
    by_axis = zip(
        *([*values] * 3 if len(values) == 1 else values for values in options), strict=True
    )
    return [
        Mapping(Rule(kind, size=(taps - 1) * spacing + 1, stride=step), before)
        for taps, step, before, spacing in by_axis
    ]
