"""A convolution's sliding window, as compile-time arguments."""

from collections.abc import Sequence
from typing import NamedTuple


class WindowAxis(NamedTuple):
    kernel_size: int
    stride: int
    padding: int
    dilation: int


def window_constants(
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> dict[str, WindowAxis]:
    """Each argument is a (height, width) pair."""
    y, x = map(WindowAxis, kernel_size, stride, padding, dilation)
    return {"WINDOW_Y": y, "WINDOW_X": x}
