"""Block coordinates: where a point's block is, and how blocks are sorted and searched."""

import torch
from torch import Tensor

from inbounds.runtime import checks

BITS = 21  # for each axis of a block's code
REACH = 2 ** (BITS - 1) - 2  # the largest block coordinate; its neighbours still have codes
UNUSED = 2**63 - 1
FARTHEST = 2.0**30  # in cells; a point beyond is in no block
# A region of level n is a cube of 2^(n * LEVEL_BITS) blocks along each edge.
LEVELS, LEVEL_BITS = 7, 3


def split(
    points: Tensor, grid_dim: int, farthest: float = FARTHEST
) -> tuple[Tensor, Tensor, Tensor]:
    """Each point's block, its cell within that block, and whether it is nearer than `farthest`.

    The floor comes first and the rest is integer arithmetic, so the cell is always in
    [0, grid_dim). In floats, x - grid_dim * floor(x / grid_dim) can round up to grid_dim.
    """
    near = (points.abs() < farthest).all(-1)
    cells = torch.where(near.unsqueeze(-1), points.detach(), 0).floor().long()
    return cells // grid_dim, cells % grid_dim, near


def encode(blocks: Tensor) -> Tensor:
    """One int64 for each (x, y, z) within reach. Codes sort by z, then y, then x."""
    x, y, z = (blocks.long() + 2 ** (BITS - 1)).unbind(-1)
    return (z * 2**BITS + y) * 2**BITS + x


def within_reach(blocks: Tensor) -> Tensor:
    return ((blocks >= -REACH) & (blocks <= REACH)).all(-1)


def cube(low: int, high: int, device: torch.device) -> Tensor:
    """Every (x, y, z) with low <= coordinate < high, x running fastest."""
    steps = torch.arange(low, high, device=device)
    return torch.cartesian_prod(steps, steps, steps).flip(1)


def place_in_cube(offsets: Tensor, edge: int) -> Tensor:
    """The inverse of `cube(0, edge)`. The coordinates run along the second dimension."""
    x, y, z = offsets.long().unbind(1)
    return (z * edge + y) * edge + x


def sorted_codes(keys: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """The codes of the first `size` keys in order, then UNUSED; and where each came from."""
    used = torch.arange(len(keys), device=keys.device) < size
    codes, order = torch.where(used, encode(keys), UNUSED).sort()
    return codes, order


def search(codes: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
    """Where each block stands in the sorted `codes`, and whether it is there at all."""
    near = within_reach(blocks)
    wanted = encode(torch.where(near.unsqueeze(-1), blocks, 0))
    place = torch.searchsorted(codes, wanted).clamp(max=len(codes) - 1)
    return place, near & (codes[place] == wanted)


def distinct(blocks: Tensor) -> Tensor:
    """The different blocks among these, sorted by code, as int32."""
    if blocks.numel() and (farthest := int(blocks.long().abs().max())) > REACH:
        raise checks.ArgumentError(
            f"A block is {farthest} blocks from the origin, but a grid reaches {REACH}. Centre "
            "the points, or use larger cells."
        )
    codes = encode(blocks).unique()
    axes = [codes // 2 ** (BITS * axis) % 2**BITS for axis in range(3)]
    return (torch.stack(axes, 1) - 2 ** (BITS - 1)).int()
