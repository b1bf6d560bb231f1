"""ms_deform_attn in plain PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from inbounds.reference.gather import Taps, linear_taps, weighted_sum
from inbounds.runtime.dtypes import accumulation_dtype


def reference(
    value: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    points_per_level: Sequence[int],
) -> Tensor:
    dtype = accumulation_dtype(value.dtype)
    batch, pixels, heads, _ = value.shape
    shapes, starts = spatial_shapes.long(), level_start_index.long()
    fit = _levels_fit(shapes, starts, pixels)

    # Each point's height, width and start. Unless the levels fit, each is empty.
    levels = torch.cat([shapes, starts.unsqueeze(1)], 1) * fit
    counts = points_per_level or [sampling_locations.shape[4]] * len(levels)
    by_point = [levels[level].expand(count, 3) for level, count in enumerate(counts)]
    height, width, start = torch.cat(by_point).unbind(1)

    # These are (planes, queries, points).
    x, y = sampling_locations.to(dtype).transpose(1, 2).flatten(3, -2).flatten(0, 1).unbind(3)
    factor = attention_weights.to(dtype).transpose(1, 2).flatten(3).flatten(0, 1)
    across = linear_taps(x * width - 0.5, width.unsqueeze(1), open_below=True)
    down = linear_taps(y * height - 0.5, height.unsqueeze(1), open_below=True)

    row = start.unsqueeze(1) + down.index * width.unsqueeze(1)
    index = row.unsqueeze(-1) + across.index.unsqueeze(-2)
    inside = down.inside.unsqueeze(-1) & across.inside.unsqueeze(-2)
    weight = down.weight.unsqueeze(-1) * across.weight.unsqueeze(-2)
    weight = weight * torch.where(inside, factor[..., None, None], 0)

    table = value.transpose(1, 2).flatten(0, 1)
    out = weighted_sum(table, Taps(index.flatten(2), weight.flatten(2), inside.flatten(2)))
    out = out.unflatten(0, (batch, heads)).transpose(1, 2).flatten(2)
    return torch.where(fit, out, torch.nan).to(value.dtype).contiguous()


def _levels_fit(shapes: Tensor, starts: Tensor, pixels: int) -> Tensor:
    sizes = shapes.prod(1)
    ends = starts + sizes
    shared = torch.minimum(ends, ends.unsqueeze(1)) - torch.maximum(starts, starts.unsqueeze(1))
    are_sane = ((shapes >= 0) & (shapes < 2**30)).all()
    are_inside = ((starts >= 0) & (starts <= pixels - sizes)).all()
    return are_sane & are_inside & (shared.triu(1) <= 0).all()
