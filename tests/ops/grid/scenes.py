"""Grids to test with, and a dense copy of one to check against."""

import torch

import inbounds


def scattered(device="cpu", dim=4, features=2, share=0.4, extent=3, seed=0):
    """Random blocks on both sides of the origin, in rows that have nothing to do with places."""
    generator = torch.Generator().manual_seed(seed)
    steps = torch.arange(-extent, extent)
    blocks = torch.cartesian_prod(steps, steps, steps)
    blocks = blocks[torch.randperm(len(blocks), generator=generator)[: int(share * len(blocks))]]
    grid = inbounds.UnBoundedSparseDenseGrid(3, len(blocks) + 5, features, dim, 0.25)
    for some in blocks.chunk(4):
        grid.engine.insert_keys(some)
    grid.embeddings.data.normal_(generator=generator)
    return grid.to(device)


def filled_with(grid, function):
    """`function` of each cell's world position, shaped as one feature of the embeddings."""
    blocks, cells, rows, indices = grid.items()
    values = torch.zeros_like(grid.embeddings[..., 0].detach())
    values[rows, indices] = function(grid.cell_to_world(blocks, cells)).view(len(rows), -1)
    return values


def dense(grid, values, extent=3):
    """(z, y, x, ...) with zeros where there is no block, and a way to read the blocks back."""
    blocks, cells, rows, indices = grid.items()
    x, y, z = ((blocks + extent) * grid.grid_dim + cells).long().unbind(-1)
    volume = values.new_zeros(*[2 * extent * grid.grid_dim] * 3, *values.shape[2:])
    volume[z, y, x] = values[rows, indices]
    return volume, lambda other: other[z, y, x]
