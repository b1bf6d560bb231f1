"""The DeformConv2d layer."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from inbounds.ops.deform_conv2d.function import deform_conv2d
from inbounds.runtime import checks
from inbounds.runtime.window import pair


class DeformConv2d(nn.Module):
    """:func:`deform_conv2d` with its own weight and bias, as ``torchvision.ops.DeformConv2d``.

    It loads that module's checkpoints, and the same seed gives it the same initial values.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        checks.divides("groups", groups, in_channels=in_channels, out_channels=out_channels)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = pair("kernel_size", kernel_size)
        self.stride = pair("stride", stride)
        self.padding = pair("padding", padding)
        self.dilation = pair("dilation", dilation)
        self.weight = nn.Parameter(
            torch.empty((out_channels, in_channels // groups, *self.kernel_size))
        )
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and bias as ``nn.Conv2d`` does."""
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            limit = 1 / math.sqrt(math.prod(self.weight.shape[1:]))
            nn.init.uniform_(self.bias, -limit, limit)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        """See :func:`deform_conv2d` for the shapes."""
        window = (self.stride, self.padding, self.dilation)
        return deform_conv2d(input, offset, self.weight, self.bias, *window, mask)

    def extra_repr(self) -> str:
        shown = [f"{self.in_channels}, {self.out_channels}"]
        usual = {"kernel_size": 0, "stride": 0, "padding": (0, 0), "dilation": (1, 1), "groups": 1}
        shown += [f"{k}={getattr(self, k)}" for k, v in usual.items() if getattr(self, k) != v]
        return ", ".join(shown + ["bias=False"] * (self.bias is None))
