"""A scatter's index and values as (outer, count, inner), with the scatter along the middle axis."""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor


class Lines(NamedTuple):
    positions: Tensor
    values: Tensor
    length: int  # of the destination's middle axis

    @staticmethod
    def of(out: Tensor, dim: int, index: Tensor, src: Tensor) -> "Lines":
        shape = (math.prod(out.shape[:dim]), index.shape[dim], math.prod(out.shape[dim + 1 :]))
        return Lines(index.reshape(*shape), src.reshape(*shape), out.shape[dim])

    @property
    def outer(self) -> int:
        return self.values.shape[0]

    @property
    def inner(self) -> int:
        return self.values.shape[2]

    def arguments(self) -> dict[str, Any]:
        return {
            "index_ptr": self.positions,
            "src_ptr": self.values,
            "index_outer_stride": self.positions.stride(0),
            "index_stride": self.positions.stride(1),
            "index_inner_stride": self.positions.stride(2),
            "src_outer_stride": self.values.stride(0),
            "src_stride": self.values.stride(1),
            "src_inner_stride": self.values.stride(2),
            "outer": self.outer,
            "count": self.values.shape[1],
            "inner": self.inner,
            "length": self.length,
        }


@triton.jit
def load_position(index_ptr: tl.tensor, mask: tl.tensor, length: tl.tensor) -> tl.tuple:
    """An index, and whether to use it. One that is out of bounds is an error, as in PyTorch."""
    position = tl.load(index_ptr, mask, other=0)
    is_valid = (position >= 0) & (position < length)
    tl.device_assert(is_valid, "scatter gather kernel index out of bounds")
    return position, mask & is_valid


@triton.jit
def load_entry(
    index_ptr: tl.tensor, src_ptr: tl.tensor, mask: tl.tensor, length: tl.tensor
) -> tl.tuple:
    value = tl.load(src_ptr, mask, other=0.0)
    position, is_valid = load_position(index_ptr, mask, length)
    return position, value, is_valid
