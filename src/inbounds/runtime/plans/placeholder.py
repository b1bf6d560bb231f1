"""What a launcher gets in place of a tensor while it is traced.

A placeholder has no values, so nothing can depend on them by mistake. It has only the methods that
launchers need. To give them another, add it here, as an allocation and a call that fills it.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from inbounds.runtime.plans.layout import Layout

if TYPE_CHECKING:
    from inbounds.runtime.plans.trace import Trace


class Memory(NamedTuple):
    """Where a slot's first element is. For one that a plan allocates, these are all zero."""

    address: Any = 0
    storage_offset: Any = 0
    storage_bytes: Any = 0

    def nbytes(self) -> Any:
        return self.storage_bytes


@dataclasses.dataclass(frozen=True, eq=False)
class Placeholder(Layout):
    trace: "Trace"
    slot: int
    device: torch.device
    memory: Memory

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def data_ptr(self) -> Any:
        """Good for its alignment and nothing else."""
        return self.memory.address + self.offset * self.itemsize

    def storage_offset(self) -> Any:
        return self.memory.storage_offset + self.offset

    def untyped_storage(self) -> Memory:
        return self.memory

    def new_empty(self, shape: Any, dtype: torch.dtype | None = None) -> "Placeholder":
        shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        return self.trace.allocate(shape, dtype or self.dtype)

    def zero_(self) -> "Placeholder":
        if self.numel() != 0:
            self.trace.zero(self)
        return self

    def copy_(self, source: "Placeholder") -> "Placeholder":
        return self._fill(Tensor.copy_, source)

    def add_(self, other: "Placeholder") -> "Placeholder":
        return self._fill(Tensor.add_, other)

    def clone(self) -> "Placeholder":
        return self.new_empty(self.shape).copy_(self)

    def contiguous(self) -> "Placeholder":
        return self if self.is_contiguous() else self.clone()

    def to(self, dtype: torch.dtype) -> "Placeholder":
        return self if dtype == self.dtype else _empty_like(self, dtype).copy_(self)

    def reshape(self, *shape: Any) -> "Placeholder":
        viewed = self.view_if_possible(shape)
        return self.clone().view(*shape) if viewed is None else viewed

    def flatten(self, first: int = 0, last: int = -1) -> "Placeholder":
        first, end = first % self.dim(), last % self.dim() + 1
        if end - first == 1:
            return self
        merged = math.prod(self.shape[first:end])
        return self.reshape(*self.shape[:first], merged, *self.shape[end:])

    def sum(self, dim: int | tuple[int, ...], dtype: torch.dtype | None = None) -> "Placeholder":
        """For floats."""
        dims = [d % self.dim() for d in ((dim,) if isinstance(dim, int) else dim)]
        total = self.new_empty([n for d, n in enumerate(self.shape) if d not in dims], dtype)
        return total._fill(lambda out, x: torch.sum(x, dims, dtype=dtype, out=out), self)

    def cumsum(self, dim: int, dtype: torch.dtype) -> "Placeholder":
        sums = self.new_empty(self.shape, dtype)
        return sums._fill(lambda out, x: torch.cumsum(x, dim, dtype=dtype, out=out), self)

    def sort(self, *, stable: bool) -> tuple["Placeholder", "Placeholder"]:
        def sort(values: Tensor, order: Tensor, x: Tensor) -> None:
            torch.sort(x, stable=stable, dim=-1, out=(values, order))

        order = self.new_empty(self.shape, torch.int64)
        return self.new_empty(self.shape)._fill(sort, order, self), order

    def _fill(self, function: Callable[..., Any], *others: "Placeholder") -> "Placeholder":
        self.trace.call(function, self, *others)
        return self

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if function is torch.empty_like:
            return _empty_like(*args, **(kwargs or {}))
        if function in (torch.mm, torch.bmm, torch.addmm, torch.baddbmm):
            return _product(function, *args, **(kwargs or {}))
        return NotImplemented


def _empty_like(like: Placeholder, dtype: torch.dtype | None = None) -> Placeholder:
    empty = like.new_empty(like.shape, dtype)
    if like.is_contiguous() or not like.has_no_gaps():
        return empty
    return dataclasses.replace(empty, strides=like.strides)


def _product(
    multiply: Callable[..., Tensor],
    *arguments: Placeholder,
    out: Placeholder | None = None,
    **options: Any,
) -> Placeholder:
    """With `out`, PyTorch's matrix products ignore autocast, as a launcher needs them to."""
    left, right = arguments[-2:]
    if out is None:
        out = left.new_empty((*left.shape[:-1], right.shape[-1]), options.get("out_dtype"))
    return out._fill(lambda out, *tensors: multiply(*tensors, **options, out=out), *arguments)
