import math

from torch import Tensor, nn


def offset_mask_layer(channels: int, groups: int, taps: int = 9) -> nn.Linear:
    """In your module's __init__, use this for the layer that predicts the offsets:

    self.offset_mask = offset_mask_layer(channels, group)
    """
    needed = groups * taps * 3  # x, y and a weight for each tap of each group
    row = 8 * math.ceil(needed / 8)  # DCNv4 also insists on a multiple of 8
    layer = nn.Linear(channels, row)
    nn.init.zeros_(layer.weight)  # start with no displacement, as DCNv4 does
    nn.init.zeros_(layer.bias)
    return layer


def check_row(offset_mask: Tensor, groups: int, taps: int = 9) -> None:
    """In its forward, call this just before DCNv4Function.apply."""
    row, needed = offset_mask.shape[-1], groups * taps * 3
    if row < needed:
        raise ValueError(f"offset_mask rows hold {row} values, need {needed}")
