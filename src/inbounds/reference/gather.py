"""The interpolating gather in plain PyTorch, with a backward pass that adds in a fixed order.

Every operator's reference stands on this. It has derivatives of every order, forward and reverse.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from inbounds.reference.rows import can_sum_bags, sum_bags, take_rows
from inbounds.runtime.dtypes import accumulation_dtype

SPARE_ROWS = 1024


class Taps(NamedTuple):
    """The pixels that samples touch along one axis. Each tensor is (planes, samples, taps)."""

    index: Tensor  # type: ignore[assignment]
    weight: Tensor
    inside: Tensor


def linear_taps(
    shift: Tensor, size: Tensor | int, origin: Tensor | int = 0, *, open_below: bool = False
) -> Taps:
    """Linear interpolation at pixel `origin + shift`, with zeros outside and at NaN.

    The integer `origin` is added after the floor, so it costs the fraction no precision. A sample
    at exactly -1 is zero but has a slope, unless `open_below`.
    """
    valid = shift.abs() < 2.0**60
    shift = torch.where(valid, shift, 0)
    low = shift.detach().floor()
    fraction, first = shift - low, low.long() + origin
    if open_below:
        valid = valid & ((first != -1) | (fraction > 0))
    index = first.unsqueeze(-1) + torch.arange(2, device=shift.device)
    inside = valid.unsqueeze(-1) & (index >= 0) & (index < size)
    return Taps(index, torch.stack((1 - fraction, fraction), -1), inside)


def interpolate(
    table: Tensor, size: Sequence[int], axes: Sequence[Taps], factor: Tensor | None = None
) -> Tensor:
    """Sample a (planes, pixels, channels) table, giving (planes, samples, channels).

    `size` and `axes` both go from the slowest axis to the fastest. `factor` scales each sample.
    """
    index, weight, inside = axes[0]
    for length, axis in zip(size[1:], axes[1:], strict=True):
        index = (index.unsqueeze(-1) * length + axis.index.unsqueeze(-2)).flatten(2)
        weight = (weight.unsqueeze(-1) * axis.weight.unsqueeze(-2)).flatten(2)
        inside = (inside.unsqueeze(-1) & axis.inside.unsqueeze(-2)).flatten(2)
    if factor is not None:
        weight = weight * torch.where(inside, factor.unsqueeze(-1), 0)
    return weighted_sum(table, Taps(index, weight, inside))


def weighted_sum(table: Tensor, taps: Taps) -> Tensor:
    """Sum the rows of `table` that `taps` names. Taps that are not inside count as zeros."""
    # Bags need a copy of the table, which would cost more than a few samples do.
    is_dense = can_sum_bags(table) and table.shape[1] <= taps.index.shape[1] * taps.index.shape[2]
    if is_dense and table.numel():
        return _in_bags(table.to(taps.weight.dtype), taps)
    if table.requires_grad:  # then its gradient must be summed in float32 too
        table = table.to(accumulation_dtype(table.dtype))
    index = torch.where(taps.inside, taps.index, 0)
    rows = take_rows(table, index.flatten(1))
    rows = rows.unflatten(1, index.shape[1:]).to(taps.weight.dtype)
    inside = taps.inside.unsqueeze(-1)
    # Both `where`s matter: 0 * NaN is NaN, in the backward pass as well.
    rows = torch.where(inside, rows, 0)
    return torch.where(inside, rows * taps.weight.unsqueeze(-1), 0).sum(2)


def _in_bags(table: Tensor, taps: Taps) -> Tensor:
    """`weighted_sum` in one fused operator.

    Taps that are not inside read spare rows of zeros. There are many of those, because one thread
    would have to add up all the gradients of a single one.
    """
    (planes, pixels, channels), (_, samples, length) = table.shape, taps.index.shape
    rows = torch.cat([table.flatten(0, 1), table.new_zeros(SPARE_ROWS, channels)])
    first_row = torch.arange(planes, device=table.device).view(-1, 1, 1) * pixels
    spare = torch.arange(planes * samples, device=table.device) % SPARE_ROWS + planes * pixels
    index = torch.where(taps.inside, taps.index + first_row, spare.view(planes, samples, 1))
    weight = torch.where(taps.inside, taps.weight, 0).reshape(-1, length)
    return sum_bags(rows, index.reshape(-1, length), weight).view(planes, samples, channels)
