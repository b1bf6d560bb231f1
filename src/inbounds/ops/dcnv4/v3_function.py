"""dcnv3: dcnv4's forerunner, which keeps the offsets and the weights in two tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from inbounds.ops.dcnv4 import function as v4
from inbounds.ops.dcnv4.reference import reference as v4_reference
from inbounds.runtime import checks
from inbounds.runtime.autocast import autocast_coordinates, under_autocast
from inbounds.runtime.backends import Backend
from inbounds.runtime.operator import Operator
from inbounds.runtime.signature import Output, Signature


def dcnv3(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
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
    """Deformable convolution v3, InternImage's operator. It samples as :func:`dcnv4` does.

    Args:
        input: (N, H, W, C), in any floating dtype and with any strides.
        offset: (N, H_out, W_out, groups * K * 2): for each group, K pairs (x, y). It has the
            input's dtype, or float32 for a half input.
        mask: (N, H_out, W_out, groups * K): each tap's weight. No softmax is applied.
        kernel_size: as for :func:`dcnv4`, like all that follow.

    Returns:
        (N, H_out, W_out, C), contiguous, in the input's dtype.
    """
    checks.tensors(input=input, offset=offset, mask=mask)
    if under_autocast(input):
        offset, mask = autocast_coordinates(offset, input), autocast_coordinates(mask, input)
    window = (kernel_size, stride, padding, dilation)
    options = v4.plain_options(*window, groups, offset_scale, remove_center)
    return OPERATOR(backend, input, offset, mask, *options)


def check_arguments(input: Tensor, offset: Tensor, mask: Tensor, *options: Any) -> list[Output]:
    checks.same_device(input=input, offset=offset, mask=mask)
    output, taps = v4.check_window("input", input, *options)
    *_, groups, _, _ = options
    for name, tensor, each in (("offset", offset, 2), ("mask", mask, 1)):
        checks.dtype(name, tensor, "input", input.dtype, or_float32=True)
        because = (
            f"each output pixel needs {'x and y' if each == 2 else 'a weight'} for each of {taps} "
            f"taps in each of {groups} groups. Predict it at that size"
        )
        checks.shape(name, tensor, (*output.shape[:3], groups * taps * each), because)
    return [output]


def reference(input: Tensor, offset: Tensor, mask: Tensor, *options: Any) -> Tensor:
    *_, groups, _, _ = options
    by_group = [rows.unflatten(3, (groups, rows.shape[3] // groups)) for rows in (offset, mask)]
    return v4_reference(input, torch.cat(by_group, 4).flatten(3), *options)


OPERATOR = Operator(
    "dcnv3",
    Signature(
        differentiable=["Tensor input", "Tensor offset", "Tensor mask"], constants=v4.OPTIONS
    ),
    check_arguments=check_arguments,
    reference=reference,
    kernels="inbounds.ops.dcnv4.v3_kernels",
)
