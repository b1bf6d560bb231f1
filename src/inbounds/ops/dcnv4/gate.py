"""The layers' `center_feature_scale`: a learned gate between a sample and its window's centre."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional


def blend_with_centres(layer: Any, out: Tensor, centres: Tensor, context: Tensor) -> Tensor:
    """All are (N, H, W, C). Each group has one gate, which is predicted from `context`."""
    weight, bias = layer.center_feature_scale_proj_weight, layer.center_feature_scale_proj_bias
    gate = functional.linear(context, weight, bias).sigmoid()
    gate = gate.unsqueeze(-1).expand(-1, -1, -1, -1, layer.group_channels).flatten(3)
    return out * (1 - gate) + centres * gate


class CenterFeatureScaleModule(nn.Module):
    """The gate alone. The DCNv4 package's layer holds one, so its pickles name this class."""

    def forward(
        self,
        query: Tensor,
        center_feature_scale_proj_weight: Tensor,
        center_feature_scale_proj_bias: Tensor,
    ) -> Tensor:
        weight, bias = center_feature_scale_proj_weight, center_feature_scale_proj_bias
        return functional.linear(query, weight, bias).sigmoid()
