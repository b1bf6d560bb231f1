"""A grid's blocks in the order of their coordinates, each with the blocks around it."""

import torch
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv
from inbounds.ops.sparse_grid.table_kernels import BITS, extend_code
from inbounds.runtime.launch import kernel, launch

AROUND = tl.constexpr(27)  # a block and its neighbours, x running fastest
BLOCK_SIZE = tl.constexpr(256)


def blocks_in_order(keys: Tensor, indices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The sorted codes of all `keys`, and the place and row of each one's neighbours, or -1."""
    size = keys.shape[0]
    codes = keys.new_empty(size, dtype=torch.long)
    programs = cdiv(size, BLOCK_SIZE.value)
    launch(
        sparse_grid_codes_kernel, programs, codes_ptr=codes, keys_ptr=keys.contiguous(), size=size
    )
    codes, order = codes.sort(stable=True)

    places, rows = (keys.new_empty((size, AROUND.value), dtype=torch.int32) for _ in range(2))
    launch(
        sparse_grid_neighbours_kernel,
        cdiv(places.numel(), BLOCK_SIZE.value),
        places_ptr=places,
        rows_ptr=rows,
        codes_ptr=codes,
        order_ptr=order,
        indices_ptr=indices.contiguous(),
        size=size,
        capacity=indices.shape[0],
        halvings=size.bit_length(),
    )
    return codes, places, rows


@kernel
def sparse_grid_codes_kernel(codes_ptr: tl.tensor, keys_ptr: tl.tensor, size: tl.int64) -> None:
    place = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    code = tl.zeros((BLOCK_SIZE,), tl.int64)
    for axis in tl.static_range(2, -1, -1):
        code = extend_code(code, tl.load(keys_ptr + place * 3 + axis, place < size, other=0))
    tl.store(codes_ptr + place, code, place < size)


@kernel
def sparse_grid_neighbours_kernel(
    places_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    codes_ptr: tl.tensor,
    order_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    size: tl.int64,
    capacity: tl.int64,
    halvings: tl.int32,
) -> None:
    """A binary search for each neighbour's code."""
    index = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask, number = index < size * AROUND, index % AROUND
    wanted = tl.load(codes_ptr + index // AROUND, mask, other=0)
    for axis in tl.static_range(3):
        wanted += (number // 3**axis % 3 - 1) << BITS * axis

    place = tl.zeros((BLOCK_SIZE,), tl.int32)
    for halving in range(halvings):
        later = place + (1 << halvings - 1 - halving)
        exists = mask & (later < size)
        is_reached = exists & (tl.load(codes_ptr + later, exists, other=0) <= wanted)
        place = tl.where(is_reached, later, place)

    found = mask & (tl.load(codes_ptr + place) == wanted)
    row = tl.load(indices_ptr + tl.load(order_ptr + place), found, other=-1)
    found &= (row >= 0) & (row < capacity)
    tl.store(places_ptr + index, tl.where(found, place, -1), mask)
    tl.store(rows_ptr + index, tl.where(found, row, -1), mask)
