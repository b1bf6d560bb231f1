"""The DCNv4 layer."""

import math
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from inbounds.ops.dcnv4.function import dcnv4
from inbounds.ops.dcnv4.gate import blend_with_centres
from inbounds.runtime import checks
from inbounds.runtime.window import output_size


class DCNv4(nn.Module):
    """The DCNv4 package's layer, with its arguments, initial values and checkpoints.

    Where the output is smaller than the input, as with ``stride=2``, each output pixel's offsets
    are predicted from the input pixel at the centre of its window.

    Args:
        channels: the width of a token.
        kernel_size: one integer. For it, ``stride``, ``dilation``, ``offset_scale`` and
            ``remove_center``, see :func:`dcnv4`.
        pad: that function's ``padding``.
        group: that function's ``groups``.
        dw_kernel_size: the odd size of a depthwise convolution before the offsets' projection.
        center_feature_scale: blend each output with its undisplaced value by a learned gate.
        output_bias: whether the output projection has a bias.
        without_pointwise: leave out the value and output projections.
        **kwargs: ignored, because InternImage passes its DCNv3 options here too. `groups` and
            `padding` draw a warning.
    """

    def __init__(
        self,
        channels: int = 64,
        kernel_size: int = 3,
        stride: int = 1,
        pad: int = 1,
        dilation: int = 1,
        group: int = 4,
        offset_scale: float = 1.0,
        dw_kernel_size: int | None = None,
        center_feature_scale: bool = False,
        remove_center: bool = False,
        output_bias: bool = True,
        without_pointwise: bool = False,
        **kwargs: object,
    ) -> None:
        super().__init__()
        for given, meant in (("groups", "group"), ("padding", "pad")):
            if given in kwargs:
                warnings.warn(f"DCNv4 ignores `{given}`. Its name here is `{meant}`.", stacklevel=2)
        for name, size in (
            ("kernel_size", kernel_size),
            ("stride", stride),
            ("dilation", dilation),
        ):
            checks.at_least(name, 1, size)
        checks.at_least("pad", 0, pad)
        checks.divides("group", group, channels=channels)
        if dw_kernel_size is not None and dw_kernel_size % 2 == 0:
            raise checks.ArgumentError(
                f"`dw_kernel_size` is {dw_kernel_size}, which shrinks the map. Pass an odd size."
            )
        self.channels, self.group, self.group_channels = channels, group, channels // group
        self.kernel_size, self.stride, self.pad, self.dilation = kernel_size, stride, pad, dilation
        self.offset_scale, self.remove_center = offset_scale, int(remove_center)
        self.dw_kernel_size, self.without_pointwise = dw_kernel_size, without_pointwise
        self.center_feature_scale = center_feature_scale
        self.K = group * (kernel_size**2 - self.remove_center)

        if dw_kernel_size is not None:
            self.offset_mask_dw = nn.Conv2d(
                channels, channels, dw_kernel_size, padding=dw_kernel_size // 2, groups=channels
            )
        # Checkpoints pad a row to a multiple of 8.
        self.offset_mask = nn.Linear(channels, 8 * math.ceil(3 * self.K / 8))
        if not without_pointwise:
            self.value_proj = nn.Linear(channels, channels)
            self.output_proj = nn.Linear(channels, channels, bias=output_bias)
        if center_feature_scale:
            self.center_feature_scale_proj_weight = nn.Parameter(torch.zeros(group, channels))
            self.center_feature_scale_proj_bias = nn.Parameter(torch.zeros(group))
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        """InternImage calls this by name."""
        for parameter in self.offset_mask.parameters():
            nn.init.zeros_(parameter)
        for projection in () if self.without_pointwise else (self.value_proj, self.output_proj):
            nn.init.xavier_uniform_(projection.weight)
            if projection.bias is not None:
                nn.init.zeros_(projection.bias)

    def output_shape(self, shape: Sequence[int]) -> tuple[int, int]:
        """The (height, width) of the map that comes out when a map of this shape goes in."""
        window = (self.kernel_size, self.stride, self.pad, self.dilation)
        return output_size(shape, *[(value, value) for value in window])

    def forward(self, input: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        """Map (N, H * W, C) tokens to (N, H_out * W_out, C). Without ``shape``, H equals W."""
        tokens = self._as_map(input, shape)
        value = tokens if self.without_pointwise else self.value_proj(tokens)
        if self.dw_kernel_size is not None:
            tokens = self.offset_mask_dw(tokens.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        out = dcnv4(
            value,
            self.offset_mask(self._at_centres(tokens)),
            self.kernel_size,
            self.stride,
            self.pad,
            self.dilation,
            groups=self.group,
            offset_scale=self.offset_scale,
            remove_center=bool(self.remove_center),
        )
        if self.center_feature_scale:
            out = blend_with_centres(self, out, self._at_centres(value), context=out)
        out = out.flatten(1, 2)
        return out if self.without_pointwise else self.output_proj(out)

    def _as_map(self, input: Tensor, shape: Sequence[int] | None) -> Tensor:
        checks.tensors(input=input)
        checks.dimensions("input", input, {3: "(N, H * W, C)"})
        because = "the layer was built for that many `channels`. Put the channels last"
        checks.shape("input", input, (*input.shape[:2], self.channels), because)
        count = input.shape[1]
        height, width = (int(count**0.5),) * 2 if shape is None else shape
        if height < 1 or height * width != count:
            described = "a square map" if shape is None else f"a {height}x{width} map"
            raise checks.ArgumentError(
                f"`input` has {count} tokens, which do not fill {described}. Pass the map's size "
                "as `shape=(height, width)`."
            )
        return input.unflatten(1, (height, width))

    def _at_centres(self, tokens: Tensor) -> Tensor:
        """The pixel at the centre of each window, or zeros where that is in the padding."""
        margin = self.pad - self.dilation * (self.kernel_size - 1) // 2
        height, width = self.output_shape(tokens.shape[1:3])
        if margin:
            tokens = functional.pad(tokens, (0, 0, margin, margin, margin, margin))
        if tokens.shape[1:3] == (height, width):
            return tokens
        return tokens[:, : height * self.stride : self.stride, : width * self.stride : self.stride]
