"""deform_conv2d's public function and its argument checks."""

from collections.abc import Sequence

from torch import Tensor

from inbounds.ops.deform_conv2d.reference import reference
from inbounds.runtime import checks
from inbounds.runtime.autocast import autocast_coordinates, under_autocast
from inbounds.runtime.backends import Backend
from inbounds.runtime.dtypes import HALVES, accumulation_dtype
from inbounds.runtime.operator import Operator
from inbounds.runtime.signature import Output, Signature
from inbounds.runtime.window import output_size, pair


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] = (0, 0),
    dilation: int | Sequence[int] = (1, 1),
    mask: Tensor | None = None,
    *,
    backend: Backend = "auto",
) -> Tensor:
    """A convolution whose taps are displaced, as ``torchvision.ops.deform_conv2d``.

    A tap with a NaN or infinite offset is zero and has no gradient, like one outside the image.
    Under autocast the products are in the input's dtype. The offset and mask stay precise, and so
    do the gradients of a float32 weight and bias.

    Args:
        input: (N, C, H, W), in any floating dtype and with any strides.
        offset: (N, offset_groups * kH * kW * 2, H_out, W_out) displacements (y, x), in pixels. It
            has the input's dtype, or float32 for a half input.
        weight: (C_out, C / groups, kH, kW).
        bias: (C_out,).
        stride: one integer, or (height, width). So are ``padding`` and ``dilation``.
        padding: zeros added on each side.
        dilation: the distance between undisplaced taps.
        mask: (N, offset_groups * kH * kW, H_out, W_out), a factor on each tap.
        backend: as for :func:`grid_sample`.

    Returns:
        (N, C_out, H_out, W_out), contiguous, in the input's dtype.
    """
    optional = {name: t for name, t in (("bias", bias), ("mask", mask)) if t is not None}
    checks.tensors(input=input, offset=offset, weight=weight, **optional)
    if under_autocast(input):
        weight, offset = _autocast_parameter(weight, input), autocast_coordinates(offset, input)
        bias = None if bias is None else _autocast_parameter(bias, input)
        mask = None if mask is None else autocast_coordinates(mask, input)
    elif input.dtype in HALVES:
        checks.dtype("weight", weight, "input", input.dtype, or_float32=False)
        checks.dtype("bias", bias, "input", input.dtype, or_float32=False)
    return OPERATOR(
        backend,
        input,
        offset,
        weight,
        bias,
        mask,
        pair("stride", stride),
        pair("padding", padding),
        pair("dilation", dilation),
    )


def _autocast_parameter(parameter: Tensor, input: Tensor) -> Tensor:
    """A float32 one stays so. Its gradient sums over every pixel, and would overflow float16."""
    is_precise = parameter.dtype == accumulation_dtype(input.dtype)
    return parameter if is_precise else parameter.to(input.dtype)


def check_arguments(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[Output]:
    checks.same_device(input=input, offset=offset, mask=mask, weight=weight, bias=bias)
    checks.floating("input", input)
    checks.dimensions("input", input, {4: "(N, C, H, W)"})
    checks.dimensions("weight", weight, {4: "(C_out, C / groups, kH, kW)"})
    checks.dimensions("offset", offset, {4: "(N, offset_groups * kH * kW * 2, H_out, W_out)"})
    checks.has_pixels("input", input, input.shape[2:])
    size = output_size(input.shape[2:], weight.shape[2:], stride, padding, dilation)

    (batch, channels), (outputs, per_group) = input.shape[:2], weight.shape[:2]
    if not 0 < per_group <= channels or channels % per_group or outputs % (channels // per_group):
        raise checks.ArgumentError(
            f"`weight` has shape {tuple(weight.shape)}, but `input` has {channels} channels. Pass "
            f"(C_out, {channels} / groups, kH, kW), where groups divides {channels} and C_out."
        )
    taps = weight.shape[2] * weight.shape[3]
    offset_groups = offset.shape[1] // (2 * taps)
    if offset_groups == 0 or offset.shape[1] % (2 * taps) or channels % offset_groups:
        raise checks.ArgumentError(
            f"`offset` has {offset.shape[1]} channels, but each offset group needs {2 * taps}: "
            f"(y, x) for each of {taps} taps. Change the shape of the offset to {2 * taps} times a "
            f"divisor of the input's {channels} channels."
        )
    because = "it needs one entry for each image and output pixel. Predict it at that size"
    checks.shape("offset", offset, (batch, offset.shape[1], *size), because)
    if mask is not None:
        because = "it needs one factor for each (y, x) pair of `offset`. Predict it at that size"
        if mask.dim() == 4 and mask.shape[1] != offset_groups * taps:
            because = f"mask.shape[1] is not valid, since {because}"  # torchvision's tests ask so
        checks.shape("mask", mask, (batch, offset_groups * taps, *size), because)
    if bias is not None:
        checks.shape("bias", bias, (outputs,), "pass one value for each filter of `weight`")

    # Last, since torchvision too complains of a size first.
    for name, tensor in (("offset", offset), ("mask", mask), ("weight", weight), ("bias", bias)):
        checks.dtype(name, tensor, "input", input.dtype, or_float32=True)
    return [Output((batch, outputs, *size), input.dtype)]


OPERATOR = Operator(
    "deform_conv2d",
    Signature(
        differentiable=[
            "Tensor input",
            "Tensor offset",
            "Tensor weight",
            "Tensor? bias",
            "Tensor? mask",
        ],
        constants=["int[2] stride", "int[2] padding", "int[2] dilation"],
    ),
    check_arguments=check_arguments,
    reference=reference,
    kernels="inbounds.ops.deform_conv2d.kernels",
)
