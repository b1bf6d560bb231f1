"""transformers' three forms of deformable attention, which it builds on `grid_sample`."""

from typing import Any

import torch
from torch import Tensor

from inbounds.ops.ms_deform_attn.function import OPERATOR, operands
from inbounds.runtime.autocast import under_autocast
from inbounds.runtime.dtypes import at_least_float32


def layer_forward(
    self: Any,
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_spatial_shapes_list: Any,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    """The original reads only the list of shapes, so the tensors may hold anything."""
    return _attend(value, value_spatial_shapes_list, sampling_locations, attention_weights)


def attention(
    value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    return _attend(value, value_spatial_shapes, sampling_locations, attention_weights)


def attention_v2(
    value: Tensor,
    value_spatial_shapes: Any,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    num_points_list: list[int],
    method: str = "default",
) -> Tensor:
    points = (sampling_locations, attention_weights, num_points_list)
    return _attend(value, value_spatial_shapes, *points)


def _attend(
    value: Tensor, shapes: Any, locations: Tensor, weights: Tensor, per_level: Any = None
) -> Tensor:
    if not isinstance(shapes, Tensor):  # a side may be a tensor, which the original reads too
        shapes = [[n.item() if isinstance(n, Tensor) else n for n in shape] for shape in shapes]
    taps = locations.shape[:-1]  # to which the original broadcasts or reshapes the weights
    weights = weights.reshape(taps) if weights.numel() == taps.numel() else weights
    out = OPERATOR(
        "auto", *operands(value, shapes, None, locations, weights, per_level, widen=True)
    )

    # Autocast runs the original's `grid_sample` and sum in float32.
    if under_autocast(value):
        return at_least_float32(out)
    return out.to(torch.promote_types(value.dtype, weights.dtype))
