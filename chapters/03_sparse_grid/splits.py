"""Two ways to split coordinates, given in cells, into a block and a cell of that block."""

import torch
from torch import Tensor

DIM = 8


def float_split(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The faulty arithmetic: (block, cell index, position within the cell)."""
    block = torch.floor(x / DIM)
    local = x - DIM * block
    return block.int(), flat(local.long()), local.frac()


def integer_split(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The patch: take the floor once, and do the rest in integers."""
    whole = torch.floor(x.detach())
    return (whole.long() // DIM).int(), flat(whole.long() % DIM), x - whole


def flat(cell: Tensor) -> Tensor:
    return cell[..., 0] + DIM * cell[..., 1] + DIM**2 * cell[..., 2]
