"""Histograms and medians, as compositions of operators that repeat."""

import math

import torch
from torch import Tensor

from inbounds.runtime import checks
from inbounds.runtime.dtypes import at_least_float32


def has_floats(input: Tensor, *options: object) -> bool:
    return input.is_floating_point()


def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    checks.at_least("bins", 1, bins)
    values = at_least_float32(input.flatten())
    if min == max and len(values):
        min, max = torch.stack(values.aminmax()).tolist()
    if min == max:
        min, max = min - 1, max + 1
    if not (math.isfinite(min) and math.isfinite(max) and min < max):
        raise checks.ArgumentError(
            f"histc's range is [{min}, {max}], but it must be finite, with `max` larger than `min`."
        )

    # With a tensor for a divisor. PyTorch would multiply by a number's reciprocal.
    width = values.new_full((), max) - values.new_full((), min)
    is_counted = (values >= min) & (values <= max)
    bin = ((values - min) * bins / width).where(is_counted, 0).long().clamp(0, bins - 1)
    counts = values.new_zeros(bins).scatter_add_(0, bin, is_counted.to(values.dtype))
    return counts.to(input.dtype)


def has_weights(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> bool:
    return weights is not None


def weighted_bincount(input: Tensor, weights: Tensor, minlength: int = 0) -> Tensor:
    counts = torch.bincount(input, minlength=minlength)  # for the length, and for its errors
    checks.shape("weights", weights, input.shape, "one for each element of the input")
    if input.numel() == 0:
        return counts
    weights = weights if weights.dtype == torch.float32 else weights.double()
    return weights.new_zeros(len(counts)).scatter_add_(0, input.long(), weights)


def median(
    input: Tensor, dim: int, keepdim: bool = False, *, values: Tensor, indices: Tensor
) -> tuple[Tensor, Tensor]:
    """Equal values keep their order, so it is always the same one whose index is returned."""
    return _middle(input, dim, keepdim, values, indices, skips_nan=False)


def nanmedian(
    input: Tensor, dim: int, keepdim: bool = False, *, values: Tensor, indices: Tensor
) -> tuple[Tensor, Tensor]:
    return _middle(input, dim, keepdim, values, indices, skips_nan=True)


def _middle(
    input: Tensor, dim: int, keepdim: bool, values: Tensor, indices: Tensor, *, skips_nan: bool
) -> tuple[Tensor, Tensor]:
    is_nan = input.isnan()
    # One kind of NaN, which sorts last. On a GPU, one whose sign bit is set may sort first.
    order = input.masked_fill(is_nan, torch.nan) if input.is_floating_point() else input
    order = order.argsort(dim=dim, stable=True)
    length = input.shape[dim] if input.dim() else 1
    if length == 0:
        raise IndexError(f"median(): Expected reduction dim {dim} to have non-zero size.")

    numbers = (~is_nan).sum(dim, keepdim=True)
    rank = (numbers - 1).clamp(min=0) // 2
    if not skips_nan:
        rank = rank.where(numbers == length, numbers)  # the first NaN
    index = order.gather(dim, rank)
    for out, result in ((values, input.gather(dim, index)), (indices, index)):
        result = result if keepdim else result.squeeze(dim)
        out.resize_(result.shape).copy_(result)
    return values, indices
