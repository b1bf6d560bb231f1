"""dcnv4 in plain PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from inbounds.reference.gather import interpolate, linear_taps
from inbounds.runtime.dtypes import accumulation_dtype


def reference(
    value: Tensor,
    offset_mask: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    offset_scale: float,
    remove_center: bool,
) -> Tensor:
    dtype, device = accumulation_dtype(value.dtype), value.device
    batch, *size, channels = value.shape
    out_size = offset_mask.shape[1:3]
    planes, pixels = batch * groups, out_size[0] * out_size[1]
    taps = kernel_size[0] * kernel_size[1] - int(remove_center)

    rows = offset_mask[..., : groups * taps * 3].to(dtype).reshape(batch, pixels, groups, taps * 3)
    rows = rows.transpose(1, 2).reshape(planes, pixels, taps * 3)
    tap = torch.arange(taps, device=device)
    if remove_center:
        tap = tap + (tap >= kernel_size[1] // 2 * kernel_size[0] + kernel_size[0] // 2)
    pixel = torch.arange(pixels, device=device).unsqueeze(1)
    in_kernel = (tap % kernel_size[0], tap // kernel_size[0])
    in_output = (pixel // out_size[1], pixel % out_size[1])

    axes = []
    for axis in (0, 1):
        centre = dilation[axis] * (kernel_size[axis] - 1) // 2
        reach = (in_kernel[axis] * dilation[axis] - centre).to(dtype) * offset_scale
        origin = in_output[axis] * stride[axis] - padding[axis] + centre + reach.floor().long()
        shift = rows[..., 1 - axis : 2 * taps : 2] * offset_scale + (reach - reach.floor())
        axes.append(linear_taps(shift.flatten(1), size[axis], origin.flatten(), open_below=True))

    table = value.reshape(batch, size[0] * size[1], groups, channels // groups).transpose(1, 2)
    out = interpolate(table.flatten(0, 1), size, axes, rows[..., 2 * taps :].flatten(1))
    out = out.unflatten(1, (pixels, taps)).sum(2).unflatten(0, (batch, groups)).transpose(1, 2)
    return out.reshape(batch, *out_size, channels).to(value.dtype).contiguous()
