"""dcnv4's public function, upstream's positional form of it, and its argument checks."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from inbounds.ops.dcnv4.reference import reference
from inbounds.runtime import checks
from inbounds.runtime.autocast import autocast_coordinates, under_autocast
from inbounds.runtime.backends import Backend
from inbounds.runtime.operator import Operator
from inbounds.runtime.signature import Output, Signature
from inbounds.runtime.window import output_size, pair


def dcnv4(
    value: Tensor,
    offset_mask: Tensor,
    kernel_size: int | Sequence[int] = 3,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    *,
    groups: int,
    offset_scale: float = 1.0,
    remove_center: bool = False,
    backend: Backend = "auto",
) -> Tensor:
    """Deformable convolution v4: each channel group is a weighted sum of K displaced samples.

    Along an axis, with ``c = dilation * (kernel_size - 1) // 2``, a tap is sampled bilinearly at
    ``out * stride - padding + c + (tap * dilation - c + offset) * offset_scale``. A tap outside the
    image, or with a NaN or infinite offset, is zero and has no gradient.

    Args:
        value: (N, H, W, C), in any floating dtype and with any strides.
        offset_mask: (N, H_out, W_out, at least groups * K * 3). For each group, K pairs (x, y) and
            then K weights, with no softmax. Taps run down each column of the kernel in turn. Values
            after the last group are ignored. It has ``value``'s dtype, or float32 for a half one.
        kernel_size: one integer, or (height, width). So are the next three.
        stride: the distance between windows.
        padding: zeros added on each side.
        dilation: the distance between undisplaced taps.
        groups: how many channel groups have offsets of their own. It must divide C.
        offset_scale: a factor on each tap's distance from the window's centre.
        remove_center: leave out the centre tap, so that K is one less.
        backend: as for :func:`grid_sample`.

    Returns:
        (N, H_out, W_out, C), contiguous, in ``value``'s dtype.
    """
    checks.tensors(value=value, offset_mask=offset_mask)
    if under_autocast(value):
        offset_mask = autocast_coordinates(offset_mask, value)
    window = (kernel_size, stride, padding, dilation)
    options = plain_options(*window, groups, offset_scale, remove_center)
    return OPERATOR(backend, value, offset_mask, *options)


def plain_options(
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int],
    padding: int | Sequence[int],
    dilation: int | Sequence[int],
    groups: int,
    offset_scale: float,
    remove_center: bool | int,
) -> tuple[Any, ...]:
    """As `OPTIONS` describes them."""
    checks.at_least("groups", 1, groups)
    return (
        pair("kernel_size", kernel_size),
        pair("stride", stride),
        pair("padding", padding),
        pair("dilation", dilation),
        int(groups),
        float(offset_scale),
        bool(remove_center),
    )


class DCNv4Function:
    """:func:`dcnv4` under the name and arguments of the DCNv4 package's autograd function."""

    @staticmethod
    def apply(
        input: Tensor,
        offset_mask: Tensor,
        kernel_h: int,
        kernel_w: int,
        stride_h: int,
        stride_w: int,
        pad_h: int,
        pad_w: int,
        dilation_h: int,
        dilation_w: int,
        group: int,
        group_channels: int,
        offset_scale: float,
        im2col_step: int,
        remove_center: int,
    ) -> Tensor:
        """``im2col_step`` is accepted and has no effect: any batch size works."""
        window = (kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w)
        numbers = (*window, group, group_channels, offset_scale)
        *options, groups, scale, has_no_centre = upstream_options(input, numbers, remove_center)
        return dcnv4(
            input,
            offset_mask,
            *options,
            groups=groups,
            offset_scale=scale,
            remove_center=has_no_centre,
        )


def upstream_options(input: Tensor, numbers: Sequence[Any], remove_center: int) -> tuple[Any, ...]:
    """`plain_options` of the eleven numbers that DCNv3's and DCNv4's own functions take."""
    *window, group, group_channels, offset_scale = numbers
    checks.tensors(input=input)
    because = "its last size must be `group` times `group_channels`. Pass it channels last"
    checks.shape("input", input, (*input.shape[:-1], group * group_channels), because)
    kernel_size, stride, padding, dilation = zip(window[0::2], window[1::2], strict=True)
    return plain_options(kernel_size, stride, padding, dilation, group, offset_scale, remove_center)


def check_window(
    name: str,
    value: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    offset_scale: float,
    remove_center: bool,
) -> tuple[Output, int]:
    """Checks the image of that name, and the options. Returns the output, and a group's taps."""
    checks.floating(name, value)
    checks.dimensions(name, value, {4: "(N, H, W, C)"})
    checks.has_pixels(name, value, value.shape[1:3])
    checks.divides("groups", groups, channels=value.shape[3])
    size = output_size(value.shape[1:3], kernel_size, stride, padding, dilation)
    if not -math.inf < offset_scale < math.inf:
        raise checks.ArgumentError(f"`offset_scale` is {offset_scale}. Pass a finite number.")

    taps = kernel_size[0] * kernel_size[1] - int(remove_center)
    if taps == 0:
        raise checks.ArgumentError(
            "`remove_center` leaves a 1x1 kernel with no tap. Turn it off, or use a larger kernel."
        )
    return Output((value.shape[0], *size, value.shape[3]), value.dtype), taps


def check_arguments(value: Tensor, offset_mask: Tensor, *options: Any) -> list[Output]:
    checks.same_device(value=value, offset_mask=offset_mask)
    output, taps = check_window("value", value, *options)
    *_, groups, _, _ = options
    checks.dtype("offset_mask", offset_mask, "value", value.dtype, or_float32=True)
    checks.dimensions("offset_mask", offset_mask, {4: "(N, H_out, W_out, groups * K * 3)"})
    because = "it needs one row for each image and output pixel. Predict it at that size"
    checks.shape("offset_mask", offset_mask, (*output.shape[:3], offset_mask.shape[3]), because)
    if offset_mask.shape[3] < groups * taps * 3:
        raise checks.ArgumentError(
            f"`offset_mask` has rows of {offset_mask.shape[3]} values, but {groups * taps * 3} are "
            f"needed: x, y and a weight for each of {taps} taps in each of {groups} groups. Widen "
            "the layer that predicts it."
        )
    return [output]


OPTIONS = [
    "int[2] kernel_size",
    "int[2] stride",
    "int[2] padding",
    "int[2] dilation",
    "int groups",
    "float offset_scale",
    "bool remove_center",
]
OPERATOR = Operator(
    "dcnv4",
    Signature(differentiable=["Tensor value", "Tensor offset_mask"], constants=OPTIONS),
    check_arguments=check_arguments,
    reference=reference,
    kernels="inbounds.ops.dcnv4.kernels",
)
