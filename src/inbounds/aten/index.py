"""Rarer operators that write through an index, as compositions of ones that repeat."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from inbounds.aten.formats import in_format_of
from inbounds.runtime import checks
from inbounds.runtime.dtypes import at_least_float32

MAX = 2  # among EmbeddingBag's modes


def fractional_max_pool_backward(
    grad: Tensor,
    input: Tensor,
    kernel_size: Sequence[int],
    output_size: Sequence[int],
    indices: Tensor,
) -> Tensor:
    first_axis = -len(output_size)
    result = grad.new_zeros(input.shape)
    result.flatten(first_axis).scatter_add_(
        -1, indices.flatten(first_axis), grad.flatten(first_axis)
    )
    return result


def max_unpool(input: Tensor, indices: Tensor, output_size: Sequence[int], *window: Any) -> Tensor:
    """Where two values have one index, the later one stays."""
    axes = len(output_size)
    checks.dimensions("input", input, {axes + 1: "(C, ...)", axes + 2: "(N, C, ...)"})
    checks.shape("indices", indices, input.shape, "that is the input's shape")
    checks.has_pixels("input", input, input.shape[-axes:])
    result = input.new_zeros((*input.shape[:-axes], *output_size))
    result.flatten(-axes).scatter_(-1, indices.flatten(-axes), input.flatten(-axes))
    return result if input.is_cuda else in_format_of(input, result, axes=2)


def put_(self: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    if index.dtype != torch.int64:
        raise checks.ArgumentError(f"`index` is {index.dtype}, but put_ takes int64.")
    if index.numel() != source.numel():
        raise IndexError(
            f"`index` has {index.numel()} elements and `source` {source.numel()}, but put_ needs "
            "the same number."
        )
    flat = self.reshape(-1)
    flat.index_put_((index.flatten(),), source.flatten(), accumulate)
    return self if flat.data_ptr() == self.data_ptr() else self.copy_(flat.view(self.shape))


def is_max_mode(*arguments: Any) -> bool:
    return arguments[7] == MAX


def embedding_bag_max_backward(
    grad: Tensor,
    indices: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    maximum_indices: Tensor,
    num_weights: int,
    scale_grad_by_freq: bool,
    mode: int,
    per_sample_weights: Tensor | None,
    padding_idx: int = -1,
) -> Tensor:
    rows = maximum_indices[: len(grad)].long()  # -1 for an empty bag
    values = grad.where((rows >= 0) & (rows != padding_idx), 0)
    return grad.new_zeros(num_weights, grad.shape[1]).scatter_add_(0, rows.clamp(min=0), values)


def is_product(self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, **_: Any) -> bool:
    return reduce == "prod"


def scatter_product(
    self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Sorts the values by their place, and multiplies each run."""
    reached = torch.zeros_like(self, dtype=torch.int32, memory_format=torch.contiguous_format)
    reached.scatter_(dim, index, 1)  # which also checks the index
    checks.dtype("src", src, "self", self.dtype, or_float32=False)
    if index.numel() == 0:
        return self.clone(memory_format=torch.contiguous_format)

    numbers = torch.arange(self.numel(), device=self.device)
    places, order = numbers.view(self.shape).gather(dim, index).flatten().sort(stable=True)
    values = src[tuple(map(slice, index.shape))].flatten() if src.dim() else src.flatten()
    products = _running_products(at_least_float32(values[order]), places)
    last = torch.searchsorted(places, numbers, right=True) - 1
    products = products[last].view(self.shape)
    return (products * self if include_self else products).to(self.dtype).where(reached > 0, self)


def _running_products(values: Tensor, runs: Tensor) -> Tensor:
    """Within each run of equal numbers. Every round doubles how far back a product reaches."""
    for step in (1 << bit for bit in range(math.ceil(math.log2(len(values))))):
        earlier = values[:-step].where(runs[step:] == runs[:-step], values.new_ones(()))
        values = torch.cat([values[:step], values[step:] * earlier])
    return values


def index_reduce(
    self: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    checks.one_of("reduce", reduce, ("prod", "mean", "amax", "amin"))
    checks.indices(index=index)
    if index.dim() > 1:
        raise IndexError(f"`index` has shape {tuple(index.shape)}, but a vector was expected.")
    target, source = torch.atleast_1d(self, source)
    expected, along = list(target.shape), [1] * target.dim()
    expected[dim] = along[dim] = index.numel()
    checks.shape("source", source, expected, "one slice of the input for each index")
    expanded = index.long().view(along).expand(expected)
    result = target.scatter_reduce(dim, expanded, source, reduce, include_self=include_self)
    return result.view(self.shape)


def scatter_product_(self: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return self.copy_(scatter_product(self, *arguments, **options))


def index_reduce_(self: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return self.copy_(index_reduce(self, *arguments, **options))
