"""`scatter_add`, which is also the backward pass of `gather`.

PyTorch's deterministic version sorts an index for every single value. That is quick for wide rows
and for a few values in a large tensor, which are left to it. The rest goes one of three ways, by
shape alone. A *line* is all that differs only along `dim`.

| Way | For | How |
|---|---|---|
| in turn | short lines | one thread adds a line's values one after another |
| by rows | an index that is expanded over channels | the package's ordered scatter |
| as integers | all else | 64-bit integer atomics, whose order does not matter |
"""

import math
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from inbounds.aten import integer_sums
from inbounds.aten.lines import Lines, load_entry, load_position
from inbounds.kernels.floats import accumulator
from inbounds.kernels.indexing import cdiv
from inbounds.runtime.dtypes import FLOATS
from inbounds.runtime.launch import kernel, launch
from inbounds.runtime.plans.cache import PlanCache
from inbounds.scatter.methods import SHORT_ROW, write_sums
from inbounds.scatter.records import NO_KEY
from inbounds.scatter.samples import StoredSamples

SHORT_LINE = 32
THIN = 8  # places for each value
WIDE_ROW = 32
BLOCK_SIZE = 128


def is_ours(self: Tensor, dim: int, index: Tensor, src: Tensor) -> bool:
    """Wrong arguments are not, so that the original says what is wrong with them."""
    dims = self.dim()
    if not (dims == index.dim() == src.dim() and -dims <= dim < dims and self.is_contiguous()):
        return False
    if self.dtype not in FLOATS or src.dtype != self.dtype or index.dtype != torch.int64:
        return False
    if not self.device == index.device == src.device or not self.numel() or not index.numel():
        return False
    dim %= dims
    for axis, (places, values, given) in enumerate(
        zip(self.shape, index.shape, src.shape, strict=True)
    ):
        if values > given or (axis != dim and values != places):
            return False
    if self.untyped_storage().data_ptr() == src.untyped_storage().data_ptr():
        return False

    count, length = index.shape[dim], self.shape[dim]
    has_wide_rows = dim == 0 and not any(index.stride()[1:]) and index.numel() >= WIDE_ROW * count
    if count <= SHORT_LINE:
        return True
    if has_wide_rows or THIN * count < length or count >= 2**31:
        return False
    return self.dtype != torch.float64


def scatter_add(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter_add_(self.clone(), dim, index, src)


def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    _ADD((self, index, src), (dim % self.dim(),))
    return self


def _add(out: Tensor, index: Tensor, src: Tensor, dim: int) -> tuple[None]:
    src = src[tuple(slice(length) for length in index.shape)]
    others = [axis for axis in range(out.dim()) if axis != dim]
    channels = [axis for axis in others if index.stride(axis) == 0]
    row_bytes = math.prod(out.shape[axis] for axis in channels) * out.itemsize

    if index.shape[dim] <= SHORT_LINE:
        _add_in_turn(out, Lines.of(out, dim, index, src))
    elif row_bytes >= SHORT_ROW:
        batch = [axis for axis in others if axis not in channels]
        order = (*batch, dim, *channels)
        _add_by_rows(out.permute(*order), index.permute(*order), src.permute(*order), len(batch))
    else:
        integer_sums.add(out, Lines.of(out, dim, index, src))
    return (None,)


_ADD = PlanCache(_add, ("self", "index", "src"))


def _add_in_turn(out: Tensor, lines: Lines) -> None:
    launch(
        add_in_turn_kernel,
        cdiv(lines.outer * lines.inner, BLOCK_SIZE),
        asserts=True,
        any_alignment=("out_ptr", "index_ptr", "src_ptr"),
        out_ptr=out,
        **lines.arguments(),
        FLOAT=accumulator(out.dtype),
        BLOCK_SIZE=BLOCK_SIZE,
    )


def _add_by_rows(out: Tensor, index: Tensor, src: Tensor, dim: int) -> None:
    """The axes before `dim` are a batch, and the index does not change along those after it."""
    batch, count, length = math.prod(out.shape[:dim]), index.shape[dim], out.shape[dim]
    first_channel: Any = (..., *[0] * (index.dim() - dim - 1))
    samples = StoredSamples.empty(out, (batch, 1, count), (length,), weighted=False)
    launch(
        store_keys_kernel,
        cdiv(batch * count, 4 * BLOCK_SIZE),
        asserts=True,
        any_alignment=("index_ptr",),
        keys_ptr=samples.keys,
        records_ptr=samples.records,
        index_ptr=index[first_channel].contiguous(),
        total=batch * count,
        length=length,
        BLOCK_SIZE=4 * BLOCK_SIZE,
    )
    source = src.reshape(batch, count, -1)
    sums = out.new_empty((batch, length, source.shape[2]))
    write_sums(sums, samples, source)
    out.add_(sums.view(*out.shape))


@kernel
def add_in_turn_kernel(
    out_ptr: tl.tensor,
    index_ptr: tl.tensor,
    src_ptr: tl.tensor,
    index_outer_stride: tl.int64,
    index_stride: tl.int64,
    index_inner_stride: tl.int64,
    src_outer_stride: tl.int64,
    src_stride: tl.int64,
    src_inner_stride: tl.int64,
    outer: tl.int64,
    count: tl.int64,
    inner: tl.int64,
    length: tl.int64,
    FLOAT: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Each line has exactly one thread, which sees its own stores."""
    line = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    before, after = line // inner, line % inner
    index_ptr += before * index_outer_stride + after * index_inner_stride
    src_ptr += before * src_outer_stride + after * src_inner_stride
    for step in range(count):
        position, value, mask = load_entry(
            index_ptr + step * index_stride, src_ptr + step * src_stride, before < outer, length
        )
        sum_ptr = out_ptr + (before * length + position) * inner + after
        tl.store(sum_ptr, tl.load(sum_ptr, mask).to(FLOAT) + value.to(FLOAT), mask)


@kernel
def store_keys_kernel(
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    index_ptr: tl.tensor,
    total: tl.int64,
    length: tl.int64,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    entry = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    position, is_valid = load_position(index_ptr + entry, entry < total, length)
    tl.store(keys_ptr + entry, tl.where(is_valid, position, NO_KEY), entry < total)
    tl.store(records_ptr + entry, 1.0, entry < total)
