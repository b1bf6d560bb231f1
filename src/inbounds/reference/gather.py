"""The interpolating gather in plain PyTorch, with a backward pass that adds in a fixed order.

Every operator's reference stands on this. It has derivatives of every order, forward and reverse.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from inbounds.runtime.checks import wide
from inbounds.runtime.modes import is_exported, is_transformed


class Taps(NamedTuple):
    """The pixels that samples touch along one axis. Each tensor is (planes, samples, taps)."""

    index: Tensor  # type: ignore[assignment]
    weight: Tensor
    inside: Tensor


def linear_taps(
    shift: Tensor, size: int, origin: Tensor | int = 0, *, open_below: bool = False
) -> Taps:
    """Linear interpolation at pixel `origin + shift`, with zeros outside and at NaN.

    The integer `origin` is added after the floor, so it costs the fraction no precision. A sample
    at exactly -1 is zero but has a slope, unless `open_below`.
    """
    live = shift.abs() < 2.0**60
    shift = torch.where(live, shift, 0)
    low = shift.detach().floor()
    fraction, first = shift - low, low.long() + origin
    if open_below:
        live = live & ((first != -1) | (fraction > 0))
    index = first.unsqueeze(-1) + torch.arange(2, device=shift.device)
    inside = live.unsqueeze(-1) & (index >= 0) & (index < size)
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
    if table.requires_grad:  # then its gradient must be summed in float32 too
        table = table.to(wide(table.dtype))
    index = torch.where(taps.inside, taps.index, 0)
    rows = _take_in_order(table, index.flatten(1))
    rows = rows.unflatten(1, index.shape[1:]).to(taps.weight.dtype)
    inside = taps.inside.unsqueeze(-1)
    # Both `where`s matter: 0 * NaN is NaN, in the backward pass as well.
    rows = torch.where(inside, rows, 0)
    return torch.where(inside, rows * taps.weight.unsqueeze(-1), 0).sum(2)


def _take_in_order(table: Tensor, index: Tensor) -> Tensor:
    if torch.compiler.is_compiling() and not is_exported():
        if not is_transformed():
            return _opaque_take(table, index)
        torch._dynamo.graph_break("inbounds runs eagerly inside torch.func and forward mode")
    return _take(table, index)


# Whatever PyTorch's flags say, the backward of indexing sorts on CUDA but races on the CPU, and
# the backward of `gather` is serial on the CPU but races on CUDA.
def _take(table: Tensor, index: Tensor) -> Tensor:
    if table.is_cuda:
        return table[_planes(index), index]
    return table.gather(1, index.unsqueeze(-1).expand(-1, -1, table.shape[2]))


def _put(rows: Tensor, index: Tensor, pixels: int) -> Tensor:
    table = rows.new_zeros((rows.shape[0], pixels, rows.shape[2]))
    if rows.is_cuda:
        return table.index_put_((_planes(index), index), rows, accumulate=True)
    return table.scatter_add_(1, index.unsqueeze(-1).expand_as(rows), rows)


def _planes(index: Tensor) -> Tensor:
    return torch.arange(index.shape[0], device=index.device).unsqueeze(1)


# torch.compile would turn either backward into float atomics, so it is shown neither.
@torch.library.custom_op("inbounds::take_rows", mutates_args=())
def _opaque_take(table: Tensor, index: Tensor) -> Tensor:
    return _take(table, index).contiguous()


def _remember(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.pixels = inputs[0].shape[1]


_opaque_put = torch.library.custom_op("inbounds::put_rows", _put, mutates_args=())
_opaque_put.register_fake(lambda rows, _, n: rows.new_empty((rows.shape[0], n, rows.shape[2])))
_opaque_take.register_fake(lambda table, index: table.new_empty((*index.shape, table.shape[2])))
_opaque_take.register_autograd(
    lambda ctx, grad: (_opaque_put(grad, *ctx.saved_tensors, ctx.pixels), None),
    setup_context=_remember,
)
