"""A grid's blocks as a hash table for kernels to search. It is built anew for each call."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels import hashing
from inbounds.kernels.floats import floor
from inbounds.kernels.indexing import cdiv, divmod32
from inbounds.ops.sparse_grid import coordinates
from inbounds.runtime.launch import kernel, launch

BITS = tl.constexpr(coordinates.BITS)
CENTRE = tl.constexpr(2 ** (coordinates.BITS - 1))
REACH = tl.constexpr(coordinates.REACH)
FARTHEST = tl.constexpr(coordinates.FARTHEST)
LEVEL_BITS = tl.constexpr(coordinates.LEVEL_BITS)
SLOTS_PER_BLOCK = 4
BLOCK_SIZE = 128


def hash_table(keys: Tensor, size: Tensor, levels: int = 1) -> tuple[dict[str, Any], Tensor]:
    """The arguments that name the table to a kernel, and for each slot its place among `keys`.

    There is a table for each level of regions. The places are those of level 0, the blocks.
    """
    capacity = keys.shape[0]
    slots = SLOTS_PER_BLOCK * capacity
    owners = keys.new_empty((levels, slots), dtype=torch.int64).zero_()
    places = keys.new_empty((slots,), dtype=torch.int32)
    launch(
        sparse_grid_table_kernel,
        levels * cdiv(capacity, BLOCK_SIZE),
        owners_ptr=owners,
        places_ptr=places,
        keys_ptr=keys.contiguous(),
        size_ptr=size,
        capacity=capacity,
        slots=slots,
        BLOCK_SIZE=BLOCK_SIZE,
    )
    return {"owners_ptr": owners, "slots": slots}, places


@triton.jit
def split(position: tl.tensor, GRID_DIM: tl.constexpr) -> tl.tuple:
    """`coordinates.split` along one axis. A block that is out of reach is not near."""
    near = tl.abs(position) < FARTHEST
    whole = floor(tl.where(near, position, 0.0)).to(tl.int32)
    cell = (whole % GRID_DIM + GRID_DIM) % GRID_DIM  # Triton's % keeps the sign of a negative
    block = (whole - cell) // GRID_DIM
    return block, cell, near & (tl.abs(block) <= REACH)


@triton.jit
def extend_code(code: tl.tensor, coordinate: tl.tensor) -> tl.tensor:
    """`coordinates.encode`, one axis at a time from z to x. No code within reach is 0."""
    return (code << BITS) + coordinate + CENTRE


@kernel
def sparse_grid_table_kernel(
    owners_ptr: tl.tensor,
    places_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    size_ptr: tl.tensor,
    capacity: tl.int64,
    slots: tl.int64,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    level, part = divmod32(tl.program_id(0), tl.cdiv(capacity, BLOCK_SIZE))
    place = part * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    used = place < tl.minimum(tl.load(size_ptr), capacity)

    code = tl.zeros((BLOCK_SIZE,), tl.int64)
    for axis in tl.static_range(2, -1, -1):
        block = tl.load(keys_ptr + place * 3 + axis, used, other=0).to(tl.int64)
        used &= tl.abs(block) <= REACH
        code = extend_code(code, block >> level * LEVEL_BITS)

    # Idle lanes touch a slot too, and should not all queue for the same one.
    slot = hashing.claim(owners_ptr + level * slots, tl.where(used, code, place), used, slots)
    tl.store(places_ptr + slot, place, used & (level == 0))
