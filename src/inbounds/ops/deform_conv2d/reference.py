"""deform_conv2d in plain PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from inbounds.reference.gather import interpolate, linear_taps
from inbounds.runtime.dtypes import accumulation_dtype


def reference(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    dtype = accumulation_dtype(input.dtype)
    batch, channels, *size = input.shape
    outputs, per_group, *kernel = weight.shape
    taps, pixels = kernel[0] * kernel[1], offset.shape[2] * offset.shape[3]
    groups, offset_groups = channels // per_group, offset.shape[1] // (2 * taps)
    planes = batch * offset_groups

    # Samples run over (kernel row, kernel column, output row, output column).
    steps = [torch.arange(n, device=input.device) for n in (*kernel, *offset.shape[2:])]
    lattice = torch.meshgrid(*steps, indexing="ij")
    shifts = offset.to(dtype).reshape(planes, taps, 2, pixels)
    axes = []
    for axis in (0, 1):
        origin = lattice[2 + axis] * stride[axis] - padding[axis] + lattice[axis] * dilation[axis]
        axes.append(linear_taps(shifts[:, :, axis].flatten(1), size[axis], origin.flatten()))
    factor = None if mask is None else mask.to(dtype).reshape(planes, taps * pixels)

    table = input.reshape(planes, channels // offset_groups, size[0] * size[1]).transpose(1, 2)
    columns = interpolate(table, size, axes, factor).transpose(1, 2)
    columns = columns.reshape(batch, groups, per_group * taps, pixels)
    out = weight.to(dtype).reshape(groups, outputs // groups, per_group * taps) @ columns
    out = out.reshape(batch, outputs, *offset.shape[2:])
    if bias is not None:
        out = out + bias.to(dtype).view(outputs, 1, 1)
    return out.to(input.dtype).contiguous()
