"""`MultiScaleDeformableAttention` and `groundingdino._C`."""

import warnings
from typing import Any

from torch import Tensor

from inbounds._base.errors import ArgumentError
from inbounds.ops.ms_deform_attn.function import OPERATOR, operands


def ms_deform_attn_forward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_loc: Tensor,
    attn_weight: Tensor,
    im2col_step: int,
) -> Tensor:
    arguments = (value, spatial_shapes, level_start_index, sampling_loc, attn_weight)
    try:
        return OPERATOR("auto", *operands(*arguments, widen=True))
    except ArgumentError as error:
        # Mask2Former and its descendants catch every error, and go on without a word.
        warnings.warn(f"Deformable attention refused a call. {error}", RuntimeWarning, stacklevel=2)
        raise


def ms_deform_attn_backward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_loc: Tensor,
    attn_weight: Tensor,
    grad_output: Tensor,
    im2col_step: int,
) -> list[Tensor]:
    arguments = (value, spatial_shapes, level_start_index, sampling_loc, attn_weight)
    return gradients(grad_output, *arguments)


def gradients(grad_output: Tensor, *arguments: Any) -> list[Tensor]:
    """Of the values, the locations and the weights."""
    return OPERATOR.gradients((0, 1, 2), grad_output, *operands(*arguments, widen=True))
