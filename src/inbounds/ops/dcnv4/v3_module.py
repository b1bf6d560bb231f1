"""The DCNv3 layer."""

import torch
from torch import Tensor, nn

from inbounds.ops.dcnv4.gate import blend_with_centres
from inbounds.ops.dcnv4.v3_function import dcnv3
from inbounds.runtime import checks

_ACTIVATIONS = {"GELU": nn.GELU, "ReLU": nn.ReLU, "SiLU": nn.SiLU}


class DCNv3(nn.Module):
    """InternImage's layer, with its arguments, initial values and checkpoints.

    Args:
        channels: the width of a pixel.
        kernel_size: one integer. For it, ``stride``, ``dilation``, ``offset_scale`` and
            ``remove_center``, see :func:`dcnv3`. The window must keep the map's size.
        dw_kernel_size: the odd size of the depthwise convolution from which the offsets are
            predicted. It defaults to ``kernel_size``.
        pad: that function's ``padding``.
        group: that function's ``groups``.
        act_layer: "GELU", "ReLU" or "SiLU", after that convolution and its normalisation.
        norm_layer: "LN" for layer norm, or "BN" for batch norm.
        center_feature_scale: blend each output with its undisplaced value by a learned gate.
    """

    def __init__(
        self,
        channels: int = 64,
        kernel_size: int = 3,
        dw_kernel_size: int | None = None,
        stride: int = 1,
        pad: int = 1,
        dilation: int = 1,
        group: int = 4,
        offset_scale: float = 1.0,
        act_layer: str = "GELU",
        norm_layer: str = "LN",
        center_feature_scale: bool = False,
        remove_center: bool = False,
    ) -> None:
        super().__init__()
        dw_kernel_size = kernel_size if dw_kernel_size is None else dw_kernel_size
        checks.divides("group", group, channels=channels)
        checks.one_of("act_layer", act_layer, _ACTIVATIONS)
        checks.one_of("norm_layer", norm_layer, ("LN", "BN"))
        checks.at_least("kernel_size", 1, kernel_size)
        if stride != 1 or 2 * pad != dilation * (kernel_size - 1) or dw_kernel_size % 2 == 0:
            raise checks.ArgumentError(
                "DCNv3 predicts offsets for each input pixel, so it must keep the map's size. Pass "
                "`stride=1`, `pad=dilation * (kernel_size - 1) / 2` and an odd `dw_kernel_size`."
            )
        self.channels, self.group, self.group_channels = channels, group, channels // group
        self.kernel_size, self.stride, self.pad, self.dilation = kernel_size, stride, pad, dilation
        self.offset_scale, self.remove_center = offset_scale, int(remove_center)
        self.dw_kernel_size, self.center_feature_scale = dw_kernel_size, center_feature_scale

        # Checkpoints number the norm by its place among the changes of layout.
        norm = [_ChannelsLast(), nn.LayerNorm(channels, eps=1e-6)]
        if norm_layer == "BN":
            norm = [nn.BatchNorm2d(channels), _ChannelsLast()]
        self.dw_conv = nn.Sequential(
            nn.Conv2d(
                channels, channels, dw_kernel_size, padding=dw_kernel_size // 2, groups=channels
            ),
            nn.Sequential(*norm),
            _ACTIVATIONS[act_layer](),
        )
        taps = group * (kernel_size**2 - self.remove_center)
        self.offset, self.mask = nn.Linear(channels, 2 * taps), nn.Linear(channels, taps)
        self.input_proj = nn.Linear(channels, channels)
        self.output_proj = nn.Linear(channels, channels)
        if center_feature_scale:
            self.center_feature_scale_proj_weight = nn.Parameter(torch.zeros(group, channels))
            self.center_feature_scale_proj_bias = nn.Parameter(torch.zeros(group))
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        """InternImage calls this by name."""
        for parameter in (*self.offset.parameters(), *self.mask.parameters()):
            nn.init.zeros_(parameter)
        for projection in (self.input_proj, self.output_proj):
            nn.init.xavier_uniform_(projection.weight)
            nn.init.zeros_(projection.bias)

    def forward(self, input: Tensor) -> Tensor:
        """Map (N, H, W, C) pixels to as many new ones."""
        checks.tensors(input=input)
        checks.dimensions("input", input, {4: "(N, H, W, C)"})
        because = "the layer was built for that many `channels`. Put the channels last"
        checks.shape("input", input, (*input.shape[:3], self.channels), because)

        value, context = self.input_proj(input), self.dw_conv(input.permute(0, 3, 1, 2))
        out = dcnv3(
            value,
            self.offset(context),
            self.mask(context).unflatten(3, (self.group, -1)).softmax(4).flatten(3),
            self.kernel_size,
            self.stride,
            self.pad,
            self.dilation,
            groups=self.group,
            offset_scale=self.offset_scale,
            remove_center=bool(self.remove_center),
        )
        if self.center_feature_scale:
            out = blend_with_centres(self, out, value, context)
        return self.output_proj(out)


class _ChannelsLast(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        return input.permute(0, 2, 3, 1)
