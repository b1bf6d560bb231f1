"""The reconstruction's two launchers, which take the library's arguments."""

from typing import Any

import torch
import triton
from DCNv4.kernel import sample
from torch import Tensor


def dcnv4_forward(value: Tensor, offset_mask: Tensor, *options: Any) -> Tensor:
    out = torch.zeros_like(value)
    launch(value, offset_mask, out, None, None, options)
    return out


def dcnv4_backward(value: Tensor, offset_mask: Tensor, *options: Any) -> list[Tensor]:
    gradients = [torch.zeros_like(value), torch.zeros_like(offset_mask)]
    launch(value, offset_mask, options[12], *gradients, options)
    return gradients


def launch(
    value: Tensor,
    offset_mask: Tensor,
    out: Tensor,
    grad_value: Tensor | None,
    grad_offset_mask: Tensor | None,
    options: tuple[Any, ...],
) -> None:
    batch, height, width, channels = value.shape
    window, group_width, offset_scale = options[:8], options[9], options[10]
    remove_center, d_stride, threads, softmax = options[-4:]
    plain = window == (3, 3, 1, 1, 1, 1, 1, 1) and offset_scale == 1
    if not plain or remove_center or softmax or value.dtype != torch.float32:
        raise NotImplementedError("The reconstruction has only a plain 3×3 in float32.")

    # This is all that the library asks of a row.
    assert offset_mask.shape[3] % 8 == 0, "a row must be a multiple of 8 long"

    block_pixels = threads // (channels // d_stride)
    sample[batch * height * width // block_pixels, channels // d_stride](
        value_ptr=value,
        offset_mask_ptr=offset_mask,
        out_ptr=out,
        grad_value_ptr=grad_value,
        grad_offset_mask_ptr=grad_offset_mask,
        height=height,
        width=width,
        row_length=offset_mask.shape[3],
        block_pixels=block_pixels,
        CHANNELS=channels,
        GROUP_WIDTH=group_width,
        D_STRIDE=d_stride,
        LANES=triton.next_power_of_2(block_pixels),
        BACKWARD=grad_value is not None,
        num_warps=1,
    )
