"""The arguments that describe a convolution's sliding window."""

from collections.abc import Sequence
from typing import Any

from inbounds.runtime import checks

LONGEST = 2**29  # so that a position plus an offset fits in 32 bits


def output_size(
    size: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> tuple[int, int]:
    """The (height, width) of the output. Raises if the window is malformed or does not fit."""
    checks.at_least("kernel_size", 1, *kernel)
    checks.at_least("stride", 1, *stride)
    checks.at_least("padding", 0, *padding)
    checks.at_least("dilation", 1, *dilation)
    span = [dilation[axis] * (kernel[axis] - 1) + 1 for axis in (0, 1)]
    padded = [size[axis] + 2 * padding[axis] for axis in (0, 1)]
    if span[0] > padded[0] or span[1] > padded[1]:
        raise checks.ArgumentError(
            f"The kernel spans {span[0]}x{span[1]} pixels, but with `padding` the image is only "
            f"{padded[0]}x{padded[1]}. Pad more, or use a smaller kernel or dilation."
        )
    if any(length >= LONGEST for length in (*padded, *stride, *dilation)):
        raise checks.ArgumentError(
            f"With `padding` the image is {padded[0]}x{padded[1]}, `stride` is {list(stride)} and "
            f"`dilation` is {list(dilation)}. Keep each of these below {LONGEST}."
        )
    return (padded[0] - span[0]) // stride[0] + 1, (padded[1] - span[1]) // stride[1] + 1


def pair(name: str, value: Any) -> tuple[int, int]:
    """A (height, width) pair from one integer or two."""
    if type(value) is int:
        return value, value
    if type(value) is tuple and len(value) == 2 and type(value[0]) is type(value[1]) is int:
        return value
    is_one = isinstance(value, int)
    several = not is_one and (isinstance(value, (list, tuple)) or hasattr(value, "__len__"))
    values = list(value) if several else [value, value]
    if len(values) != 2 or not all(checks.is_integer(item) for item in values):
        raise checks.ArgumentError(
            f"`{name}` is {value!r}. Pass an integer or a (height, width) pair."
        )
    return int(values[0]), int(values[1])
