"""The reconstruction's autograd function, and how it sizes a thread block."""

from typing import Any

import torch
from DCNv4 import ext
from torch import Tensor


def choose(pixels: int, channels: int, d_stride: int, most: int) -> tuple[int, int]:
    """Take as many pixels as fit `most` threads and divide the *batch's* pixels."""
    per_pixel = channels // d_stride
    fitting = [n for n in range(2, 65) if pixels % n == 0 and n * per_pixel <= most]
    return d_stride, max(fitting, default=1) * per_pixel


def findspec(
    batch: int, height: int, width: int, groups: int, group_width: int
) -> tuple[int, int]:
    return choose(batch * height * width, groups * group_width, d_stride=8, most=512)


def find_spec_bwd(
    batch: int, height: int, width: int, groups: int, group_width: int
) -> tuple[int, int]:
    return choose(batch * height * width, groups * group_width, d_stride=1, most=256)


class DCNv4Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, offset_mask: Tensor, *options: Any) -> Tensor:
        ctx.save_for_backward(value, offset_mask)
        ctx.options, ctx.sizes = options, (*value.shape[:3], *options[8:10])
        spec = findspec(*ctx.sizes)
        return ext.dcnv4_forward(value, offset_mask, *options, *spec, False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *options, remove_center = ctx.options
        rest = (grad.contiguous(), remove_center, *find_spec_bwd(*ctx.sizes), False)
        gradients = ext.dcnv4_backward(*ctx.saved_tensors, *options, *rest)
        return *gradients, *[None] * len(ctx.options)
