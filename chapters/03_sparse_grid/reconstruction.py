"""A reconstruction, not torch-ash: the least code that does the same arithmetic and look-ups.

It has a fixed cube of blocks where the library has a hash map, and no backward pass.
"""

import torch
import triton
import triton.language as tl
from splits import DIM, flat, float_split
from torch import Tensor

SIDE = 8  # blocks along each axis, centred on the origin


def cube(side: int) -> Tensor:
    return torch.cartesian_prod(*[torch.arange(side, device="cuda")] * 3).flip(1)


@triton.jit
def interpolate(
    out: tl.tensor, features: tl.tensor, blocks: tl.tensor, cells: tl.tensor, offsets: tl.tensor,
    masks: tl.tensor, neighbours: tl.tensor, which_neighbour: tl.tensor, which_cell: tl.tensor,
    count: tl.int32,
) -> None:  # fmt: skip
    point = tl.program_id(0) * 128 + tl.arange(0, 128)
    live = tl.load(masks + point, point < count, other=0) != 0
    block, cell = tl.load(blocks + point, live), tl.load(cells + point, live)
    feature = tl.arange(0, 4)[None, :]
    total = tl.zeros((128, 4), tl.float32)
    for corner in tl.static_range(8):
        # Both tables have 512 rows, and nothing compares `cell` with that.
        neighbour = tl.load(which_neighbour + cell * 8 + corner, live)
        within = tl.load(which_cell + cell * 8 + corner, live)
        row = tl.load(neighbours + block * 8 + neighbour, live, other=-1)
        live &= row != -1
        weight = tl.full((128,), 1.0, tl.float32)
        for axis in tl.static_range(3):
            t = tl.load(offsets + point * 3 + axis, live, other=0.0)
            weight *= t if corner >> axis & 1 else 1 - t
        at = features + (row * 512 + within)[:, None] * 3 + feature
        total += weight[:, None] * tl.load(at, live[:, None] & (feature < 3), other=0.0)
    tl.store(out + point[:, None] * 3 + feature, total, live[:, None] & (feature < 3))


class Grid:
    """Each cell's three features are its own world position."""

    def __init__(self, cell_size: float) -> None:
        self.cell_size = cell_size
        reached = cube(DIM)[:, None] + cube(2)  # (512, 8, 3)
        self.which_neighbour = (reached // DIM * reached.new_tensor([1, 2, 4])).sum(-1)
        self.which_cell = flat(reached % DIM)
        blocks = cube(SIDE) - SIDE // 2
        rows, found = self.find(blocks[:, None] + cube(2))
        self.neighbours = torch.where(found, rows, -1)
        self.features = (blocks[:, None] * DIM + cube(DIM)) * cell_size

    def find(self, blocks: Tensor) -> tuple[Tensor, Tensor]:
        x, y, z = (blocks.long() + SIDE // 2).unbind(-1)
        found = ((blocks >= -SIDE // 2) & (blocks < SIDE // 2)).all(-1)
        return (x + SIDE * (y + SIDE * z)) * found, found

    def query(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        blocks, cells, offsets = float_split(x)
        rows, found = self.find(blocks)
        return rows, cells, offsets, found

    def __call__(self, x: Tensor, interpolation: str) -> tuple[Tensor, Tensor]:
        found = self.query(x.detach() / self.cell_size)
        out = torch.zeros_like(x)
        tables = (self.neighbours, self.which_neighbour, self.which_cell)
        interpolate[(triton.cdiv(len(x), 128),)](out, self.features, *found, *tables, len(x))
        return out, found[3]
