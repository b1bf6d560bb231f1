"""The DCNv4 package's extension, `DCNv4.ext`, and its form of deformable attention."""

from typing import Any

import torch
from torch import Tensor

from inbounds.ops.dcnv4.function import OPERATOR, upstream_options
from inbounds.ops.ms_deform_attn.function import ms_deform_attn
from inbounds.patching.family import attention
from inbounds.runtime import checks
from inbounds.runtime.autocast import autocast_coordinates
from inbounds.runtime.dtypes import at_least_float32


def dcnv4_forward(value: Tensor, offset_mask: Tensor, *rest: Any) -> Tensor:
    """After the window's eleven numbers come these five."""
    *window, _im2col_step, remove_center, _d_stride, _threads, softmax = rest
    options = upstream_options(value, window, remove_center)
    offset_mask = autocast_coordinates(offset_mask, value)
    return OPERATOR("auto", value, _normalised(offset_mask, options, softmax), *options)


def dcnv4_backward(value: Tensor, offset_mask: Tensor, *rest: Any) -> list[Tensor]:
    *window, _im2col_step, grad_output, remove_center, _d_stride, _threads, softmax = rest
    options = upstream_options(value, window, remove_center)
    offset_mask = autocast_coordinates(offset_mask, value)
    if not softmax:
        return OPERATOR.gradients((0, 1), grad_output, value, offset_mask, *options)

    rows, pull_back, *_ = torch.func.vjp(lambda raw: _normalised(raw, options, True), offset_mask)
    grad_value, grad_rows = OPERATOR.gradients((0, 1), grad_output, value, rows, *options)
    return [grad_value, *pull_back(grad_rows)]


def _normalised(offset_mask: Tensor, options: tuple[Any, ...], softmax: bool) -> Tensor:
    """With a softmax over each group's weights, if one is asked for."""
    (height, width), *_, groups, _, remove_center = options
    taps = height * width - remove_center
    if not softmax or offset_mask.shape[-1] < groups * taps * 3:  # which the operator refuses
        return offset_mask
    rows = at_least_float32(offset_mask[..., : groups * taps * 3]).unflatten(-1, (groups, -1))
    return torch.cat([rows[..., : 2 * taps], rows[..., 2 * taps :].softmax(-1)], -1).flatten(-2)


class FlashDeformAttnFunction:
    """`ms_deform_attn` with its points in one tensor: a head's locations, and then its scores."""

    @staticmethod
    def apply(
        value: Tensor,
        value_spatial_shapes: Tensor,
        value_level_start_index: Tensor,
        sampling_loc_attn: Tensor,
        im2col_step: int,
        K: int = 8,
    ) -> Tensor:
        """Each level has `K` points. A softmax over all of a head's scores gives the weights."""
        points = _unpacked(sampling_loc_attn, value, len(value_spatial_shapes), K)
        return ms_deform_attn(value, value_spatial_shapes, value_level_start_index, *points)


def flash_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, packed: Tensor, step: int, K: int, *tuning: int
) -> Tensor:
    return FlashDeformAttnFunction.apply(value, shapes, starts, packed, step, K)


def flash_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    packed: Tensor,
    grad_output: Tensor,
    step: int,
    K: int,
    *tuning: int,
) -> list[Tensor]:
    locations, weights = _unpacked(packed, value, len(shapes), K)
    grad_value, *grads = attention.gradients(grad_output, value, shapes, starts, locations, weights)
    grad_locations, grad_weights = (grad.flatten(3) for grad in grads)

    weights = weights.flatten(3)
    grad_scores = weights * (grad_weights - (weights * grad_weights).sum(3, keepdim=True))
    return [grad_value, torch.cat([grad_locations, grad_scores], 3).to(packed.dtype)]


def _unpacked(packed: Tensor, value: Tensor, levels: int, points: int) -> tuple[Tensor, Tensor]:
    checks.tensors(value=value, sampling_loc_attn=packed)
    checks.dimensions("value", value, {4: "(N, S, heads, channels)"})
    heads, taps = value.shape[2], levels * points
    if packed.dim() < 3 or packed.shape[2:].numel() != heads * taps * 3:
        raise checks.ArgumentError(
            f"`sampling_loc_attn` has shape {tuple(packed.shape)}, but (N, queries, {heads}, "
            f"{taps * 3}) was expected: x, y and a score for each of {points} points in each of "
            f"{levels} levels. Check `K`."
        )
    rows = at_least_float32(packed).reshape(*packed.shape[:2], heads, taps * 3)
    locations, scores = rows.split([2 * taps, taps], 3)
    return (
        locations.unflatten(3, (levels, points, 2)),
        scores.softmax(3).unflatten(3, (levels, points)),
    )
