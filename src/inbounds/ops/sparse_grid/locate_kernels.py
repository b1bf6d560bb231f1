"""The Triton kernel that finds each point's rows. See `reference.find`."""

import triton.language as tl
from torch import Tensor

from inbounds.kernels import hashing
from inbounds.kernels.indexing import cdiv
from inbounds.ops.sparse_grid.table_kernels import extend_code, hash_table, split
from inbounds.runtime.launch import kernel, launch

BLOCK_ELEMENTS = 256


def forward(
    rows: Tensor,
    points: Tensor,
    keys: Tensor,
    indices: Tensor,
    size: Tensor,
    grid_dim: int,
    corners: int,
) -> None:
    table, places = hash_table(keys, size)
    block_size = BLOCK_ELEMENTS // int(corners)
    launch(
        sparse_grid_locate_kernel,
        cdiv(points.shape[0], block_size),
        rows_ptr=rows,
        points_ptr=points.contiguous(),
        **table,
        places_ptr=places,
        indices_ptr=indices.contiguous(),
        count=points.shape[0],
        capacity=keys.shape[0],
        GRID_DIM=grid_dim,
        CORNERS=corners,
        BLOCK_SIZE=block_size,
        num_warps=2,
    )


@kernel
def sparse_grid_locate_kernel(
    rows_ptr: tl.tensor,
    points_ptr: tl.tensor,
    owners_ptr: tl.tensor,
    places_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    slots: tl.int64,
    count: tl.int64,
    capacity: tl.int64,
    GRID_DIM: tl.constexpr,
    CORNERS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """A block covers (point, corner). Most corners of a point read the same slot."""
    entry = tl.program_id(0).to(tl.int64) * BLOCK_SIZE * CORNERS
    entry += tl.arange(0, BLOCK_SIZE * CORNERS)
    point, corner = entry // CORNERS, tl.arange(0, BLOCK_SIZE * CORNERS) % CORNERS
    mask = point < count

    # For each corner: the code of its block, and its cell there.
    near, code = mask, tl.zeros_like(entry)
    within = tl.zeros((BLOCK_SIZE * CORNERS,), rows_ptr.dtype.element_ty)
    for axis in tl.static_range(2, -1, -1):
        position = tl.load(points_ptr + point * 3 + axis, mask, other=0.0)
        block, cell, near_along_axis = split(position, GRID_DIM)
        near &= near_along_axis
        cell += corner >> axis & 1
        code = extend_code(code, block + (cell == GRID_DIM).to(tl.int32))
        within = within * GRID_DIM + tl.where(cell == GRID_DIM, 0, cell)

    slot, found = hashing.find(owners_ptr, code, near, slots)
    place = tl.load(places_ptr + slot, found, other=0)
    block_row = tl.load(indices_ptr + place, found, other=-1)
    found &= (block_row >= 0) & (block_row < capacity)
    row = block_row.to(within.dtype) * (GRID_DIM * GRID_DIM * GRID_DIM) + within

    # A point has all of its rows, or none.
    row = tl.reshape(tl.where(found, row, -1), (BLOCK_SIZE, CORNERS))
    row = tl.where((tl.min(row, 1) >= 0)[:, None], row, -1)
    tl.store(rows_ptr + entry, tl.reshape(row, (BLOCK_SIZE * CORNERS,)), mask)
