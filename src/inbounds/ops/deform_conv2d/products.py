"""The three products between a convolution's weight, its columns and its output.

Columns are (pixels, taps, channels) and outputs are (pixels, filters), both contiguous. Matrix
products go to cuBLAS, so they follow PyTorch's TF32 flags.
"""

import torch
from torch import Tensor

from inbounds.ops.deform_conv2d.depthwise import Depthwise
from inbounds.runtime.dtypes import HALVES, accumulation_dtype


class Grouped:
    """One matrix product for each group. With a single group nothing is copied."""

    def __init__(self, weight: Tensor, groups: int, dtype: torch.dtype) -> None:
        self.groups, self.dtype, self.copies = groups, dtype, min(groups, 2)
        by_tap = weight.permute(0, 2, 3, 1)
        by_tap = weight.new_empty(by_tap.shape, dtype=dtype).copy_(by_tap)
        # (groups, filters of a group, taps * channels of a group)
        self.weight = by_tap.flatten(1).unflatten(0, (groups, -1))

    def _by_group(self, tensor: Tensor) -> Tensor:
        """(pixels, [taps,] channels) as (groups, pixels, everything else)."""
        return tensor.unflatten(-1, (self.groups, -1)).movedim(-2, 0).flatten(2)

    def output(self, columns: Tensor, bias: Tensor | None) -> Tensor:
        left, right = self._by_group(columns), self.weight.mT
        if bias is None:
            out = torch.bmm(left, right)
        elif self.groups == 1:  # which adds the bias without a pass of its own
            return torch.addmm(bias.to(self.dtype), left[0], right[0])
        else:
            out = torch.baddbmm(bias.to(self.dtype).reshape(self.groups, 1, -1), left, right)
        return out.transpose(0, 1).flatten(1).contiguous()

    def weight_gradient(self, grad_out: Tensor, columns: Tensor) -> Tensor:
        """(groups, filters of a group, channels of a group, taps), in at least float32."""
        # With few filters, cuBLAS is twice as fast this way round.
        left, right = self._by_group(columns).mT, self._by_group(grad_out)
        if self.dtype in HALVES and grad_out.is_cuda:
            product = torch.bmm(left, right, out_dtype=torch.float32)
        else:
            dtype = accumulation_dtype(self.dtype)
            product = torch.bmm(left.to(dtype), right.to(dtype))
        return product.unflatten(1, (columns.shape[1], -1)).permute(0, 3, 2, 1)

    def columns_gradient(self, grad_out: Tensor, out: Tensor) -> None:
        if self.groups == 1:
            torch.mm(grad_out, self.weight[0], out=out.flatten(1))
        else:
            product = torch.bmm(self._by_group(grad_out), self.weight)
            product = product.unflatten(2, (out.shape[1], -1))
            out.unflatten(2, (self.groups, -1)).copy_(product.movedim(0, 2))


def products_for(weight: Tensor, input: Tensor) -> Grouped | Depthwise:
    """Its `copies` is how many times the columns are in memory at once."""
    channels = input.shape[1]
    if weight.shape[:2] == (channels, 1):
        return Depthwise(weight)
    return Grouped(weight, channels // weight.shape[1], input.dtype)
