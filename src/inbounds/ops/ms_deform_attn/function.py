"""ms_deform_attn's public function, and its argument checks."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from inbounds.ops.ms_deform_attn import levels
from inbounds.ops.ms_deform_attn.reference import reference
from inbounds.runtime import checks
from inbounds.runtime.autocast import autocast_coordinates, under_autocast
from inbounds.runtime.backends import Backend
from inbounds.runtime.operator import Operator
from inbounds.runtime.signature import Output, Signature


def ms_deform_attn(
    value: Tensor,
    spatial_shapes: levels.Shapes,
    level_start_index: levels.Starts,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    *,
    points_per_level: Sequence[int] | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """Multi-scale deformable attention: each query's heads sum a few points of each level.

    A point is sampled bilinearly, as by ``grid_sample`` with zero padding and without
    ``align_corners``. One outside its level, or with a NaN or infinite location, is zero and has
    no gradient.

    The levels must lie within ``value``, and must not overlap. If their sizes and starts are lists
    or CPU tensors, that is checked. On a GPU, checking would mean waiting for it, and
    ``torch.compile`` cannot read any tensor. There, levels that do not fit make the whole output
    NaN, and every gradient zero.

    Args:
        value: (N, S, heads, channels): each level's pixels row by row, and one level after
            another. It may have any floating dtype and any strides.
        spatial_shapes: (levels, 2): each level's height and width.
        level_start_index: (levels,): where each begins in S. None means that they fill S in order.
        sampling_locations: (N, queries, heads, levels, points, 2): x and y, from 0 at a level's
            top left corner to 1 at its bottom right. It has ``value``'s dtype, or float32 for a
            half one.
        attention_weights: (N, queries, heads, levels, points). No softmax is applied.
        points_per_level: if the levels have different numbers of points, those numbers. The last
            two tensors then have one axis for all the points, in place of (levels, points).
        backend: as for :func:`grid_sample`.

    Returns:
        (N, queries, heads * channels), contiguous, in ``value``'s dtype.

    Example:
        .. code-block:: python

            import torch
            import inbounds

            value = torch.randn(1, 8 * 8 + 4 * 4, 2, 16)
            locations = torch.rand(1, 5, 2, 2, 4, 2)
            weights = torch.rand(1, 5, 2, 2, 4)
            shapes = [(8, 8), (4, 4)]
            out = inbounds.ms_deform_attn(value, shapes, None, locations, weights)
            assert out.shape == (1, 5, 32)
    """
    arguments = (value, spatial_shapes, level_start_index, sampling_locations, attention_weights)
    return OPERATOR(backend, *operands(*arguments, points_per_level))


def operands(
    value: Tensor,
    shapes: levels.Shapes,
    starts: levels.Starts,
    locations: Tensor,
    weights: Tensor,
    points_per_level: Sequence[int] | None = None,
    *,
    widen: bool = False,
) -> tuple[Any, ...]:
    """The operator's arguments. With `widen`, dtypes are mixed as they may be under autocast."""
    checks.tensors(value=value, sampling_locations=locations, attention_weights=weights)
    if widen or under_autocast(value):
        locations, weights = (autocast_coordinates(t, value) for t in (locations, weights))
    counts = () if points_per_level is None else tuple(map(int, points_per_level))
    return value, locations, weights, *levels.as_tensors(value, shapes, starts), counts


def check_arguments(
    value: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    points_per_level: Sequence[int],
) -> list[Output]:
    points = {"sampling_locations": sampling_locations, "attention_weights": attention_weights}
    tables = {"spatial_shapes": spatial_shapes, "level_start_index": level_start_index}
    checks.same_device(value=value, **points, **tables)
    checks.floating("value", value)
    for name, tensor in points.items():
        checks.dtype(name, tensor, "value", value.dtype, or_float32=True)
    checks.dimensions("value", value, {4: "(N, S, heads, channels)"})
    checks.has_pixels("value", value, value.shape[1:2])

    checks.dimensions("spatial_shapes", spatial_shapes, {2: "(levels, 2)"})
    checks.indices(**tables)
    count = spatial_shapes.shape[0]
    checks.shape("spatial_shapes", spatial_shapes, (count, 2), "pass each (height, width)")
    checks.shape("level_start_index", level_start_index, (count,), "pass one for each level")

    batch, _, heads, channels = value.shape
    taps = _shape_of_points(sampling_locations, count, points_per_level)
    expected = (batch, sampling_locations.shape[1], heads, *taps)
    because = "the images and heads are `value`'s, and the levels those of `spatial_shapes`"
    checks.shape("sampling_locations", sampling_locations, (*expected, 2), because)
    checks.shape("attention_weights", attention_weights, expected, "pass one for each location")
    return [Output((batch, expected[1], heads * channels), value.dtype)]


def _shape_of_points(locations: Tensor, levels: int, per_level: Sequence[int]) -> tuple[Any, ...]:
    """The axes that follow the heads."""
    shape: tuple[Any, ...]
    if per_level:
        checks.dimensions("sampling_locations", locations, {5: "(N, queries, heads, points, 2)"})
        checks.at_least("points_per_level", 0, *per_level)
        if len(per_level) != levels:
            raise checks.ArgumentError(
                f"`points_per_level` is {list(per_level)}, but there are {levels} levels. Pass a "
                "number for each."
            )
        shape = (sum(per_level),)
    else:
        layout = "(N, queries, heads, levels, points, 2)"
        checks.dimensions("sampling_locations", locations, {6: layout})
        shape = (levels, locations.shape[4])

    if any(length == 0 for length in shape):
        raise checks.ArgumentError(
            f"`sampling_locations` has shape {tuple(locations.shape)}, and there are {levels} "
            "levels. At least one level and one point are needed."
        )
    return shape


OPERATOR = Operator(
    "ms_deform_attn",
    Signature(
        differentiable=["Tensor value", "Tensor sampling_locations", "Tensor attention_weights"],
        constants=["Tensor spatial_shapes", "Tensor level_start_index", "int[] points_per_level"],
    ),
    check_arguments=check_arguments,
    reference=reference,
    kernels="inbounds.ops.ms_deform_attn.kernels",
)
