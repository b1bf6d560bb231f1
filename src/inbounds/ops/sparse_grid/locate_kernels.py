"""The Triton kernel that finds each point's rows. See `reference.locate`."""

import triton.language as tl
from torch import Tensor

from inbounds.kernels.floats import floor
from inbounds.kernels.indexing import cdiv
from inbounds.ops.sparse_grid import blocks, reference
from inbounds.runtime.launch import kernel, launch

BITS = tl.constexpr(blocks.BITS)
CENTRE = tl.constexpr(2 ** (blocks.BITS - 1))
REACH = tl.constexpr(blocks.REACH)
FARTHEST = tl.constexpr(reference.FARTHEST)
BLOCK_SIZE = 128


def forward(
    rows: Tensor,
    points: Tensor,
    codes: Tensor,
    neighbours: Tensor,
    grid_dim: int,
    corners: int,
) -> None:
    launch(
        sparse_grid_locate_kernel,
        cdiv(points.shape[0], BLOCK_SIZE),
        rows_ptr=rows,
        points_ptr=points.contiguous(),
        codes_ptr=codes.contiguous(),
        neighbours_ptr=neighbours.contiguous(),
        count=points.shape[0],
        capacity=codes.numel(),
        capacity_bits=codes.numel().bit_length(),
        GRID_DIM=grid_dim,
        CORNERS=corners,
        BLOCK_SIZE=BLOCK_SIZE,
    )


@kernel
def sparse_grid_locate_kernel(
    rows_ptr: tl.tensor,
    points_ptr: tl.tensor,
    codes_ptr: tl.tensor,
    neighbours_ptr: tl.tensor,
    count: tl.int64,
    capacity: tl.int32,
    capacity_bits: tl.int32,
    GRID_DIM: tl.constexpr,
    CORNERS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    point = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    corner = tl.arange(0, CORNERS)[None, :]
    mask = point < count

    # The code of each point's block. For each corner: which of the eight neighbouring blocks it is
    # in, and its cell there.
    found, code = mask, tl.zeros((BLOCK_SIZE,), tl.int64)
    neighbour = tl.zeros((BLOCK_SIZE, CORNERS), tl.int32)
    within = tl.zeros((BLOCK_SIZE, CORNERS), rows_ptr.dtype.element_ty)
    for axis in tl.static_range(2, -1, -1):
        position = tl.load(points_ptr + point * 3 + axis, mask, other=0.0)
        near = tl.abs(position) < FARTHEST
        whole = floor(tl.where(near, position, 0.0)).to(tl.int32)
        cell = (whole % GRID_DIM + GRID_DIM) % GRID_DIM  # Triton's % keeps the sign of a negative
        block = (whole - cell) // GRID_DIM
        found &= near & (tl.abs(block) <= REACH)
        code = (code << BITS) + block + CENTRE
        reached = cell[:, None] + (corner >> axis & 1)
        neighbour = neighbour * 2 + (reached == GRID_DIM).to(tl.int32)
        within = within * GRID_DIM + tl.where(reached == GRID_DIM, 0, reached)

    # A binary search for the last place whose code is at most ours, one bit at a time.
    place = tl.zeros((BLOCK_SIZE,), tl.int32)
    step = tl.full((), 1, tl.int32) << capacity_bits - 1
    while step > 0:
        probe = place + step
        exists = found & (probe < capacity)
        not_past = exists & (tl.load(codes_ptr + probe, exists, other=0) <= code)
        place = tl.where(not_past, probe, place)
        step >>= 1
    found &= place < capacity
    found &= tl.load(codes_ptr + place, found, other=-1) == code

    neighbour_ptr = neighbours_ptr + place.to(tl.int64)[:, None] * 8 + neighbour
    block_row = tl.load(neighbour_ptr, found[:, None], other=-1).to(within.dtype)
    complete = (tl.min(block_row, 1) >= 0)[:, None]
    row = tl.where(complete, block_row * (GRID_DIM * GRID_DIM * GRID_DIM) + within, -1)
    tl.store(rows_ptr + point[:, None] * CORNERS + corner, row, mask[:, None])
