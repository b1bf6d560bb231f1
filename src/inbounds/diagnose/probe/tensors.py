"""Read, copy and restore a tensor's memory without the script or autograd noticing."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from inbounds._base.strides import extent
from inbounds._compat import tensor_state

LARGEST_COPY = 1 << 30  # bytes


def is_plain(value: object) -> bool:
    """Whether this is a tensor whose elements simply lie in its storage."""
    return (
        isinstance(value, Tensor)
        and type(value).__torch_dispatch__ is Tensor.__torch_dispatch__
        and tensor_state.has_storage(value)
        and value.layout == torch.strided
        and not (value.is_meta or value.is_nested or value.is_quantized)
        and not tensor_state.is_symbolic_zero(value)
    )


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The plain tensors in nested lists and tuples."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
    elif is_plain(value):
        yield value


def alias(tensor: Tensor) -> Tensor:
    """The same memory, unknown to autograd and writable in any mode."""
    fresh = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return fresh.set_(
        tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def flat_copy(tensor: Tensor) -> Tensor:
    """Its elements in one dimension, which can be viewed as bytes."""
    return alias(tensor).clone(memory_format=torch.contiguous_format).view(-1)


def unravel_index(index: int, shape: Sequence[int]) -> tuple[int, ...]:
    """NumPy's, in Python's integers."""
    return tuple(map(int, numpy.unravel_index(index, tuple(shape))))


def can_copy(tensors: Iterable[Tensor]) -> bool:
    """Whether that is affordable. One may be a whole data set, mapped from a file."""
    return sum(extent(tensor) * tensor.element_size() for tensor in tensors) <= LARGEST_COPY


class Snapshot:
    """A copy of some tensors, for undoing whatever a call writes to them."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._spans = [_span(tensor) for tensor in tensors]
        self._copies = [span.clone() for span in self._spans]

    def written(self) -> list[int]:
        """Which of them have changed."""
        return [i for i, span in enumerate(self._spans) if not span.equal(self._copies[i])]

    def restore(self) -> None:
        for i in self.written():  # the others may be read-only
            self._spans[i].copy_(self._copies[i])


def _span(tensor: Tensor) -> Tensor:
    """The bytes of its extent, as far as its storage has them."""
    everything = torch.empty(0, dtype=torch.uint8, device=tensor.device)
    first, size = tensor.storage_offset(), tensor.element_size()
    return everything.set_(tensor.untyped_storage())[first * size : (first + extent(tensor)) * size]
