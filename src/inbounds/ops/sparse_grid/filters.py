"""Filtering each feature over a window of cells. Cells of missing blocks count as zero.

Sums are elementwise and in a fixed order. A library's convolution would choose its algorithm, and
might use TF32.
"""

import math
from collections.abc import Callable
from numbers import Integral
from statistics import NormalDist

import torch
from torch import Tensor

from inbounds.ops.sparse_grid.blocks import BlockTable
from inbounds.ops.sparse_grid.coordinates import cube, place_in_cube
from inbounds.runtime import checks
from inbounds.runtime.dtypes import at_least_float32

CHUNK_ELEMENTS = 2**24


def gaussian(inputs: Tensor, size: int, sigma: float, table: BlockTable, grid_dim: int) -> Tensor:
    """As in torch-ash, the window spans `sigma` standard deviations to either side."""
    _check_odd("size", size)
    if not 0 < sigma < math.inf:
        raise checks.ArgumentError(f"`sigma` is {sigma}. Pass a positive number.")
    below = [NormalDist().cdf(sigma * (2 * i / size - 1)) for i in range(size + 1)]
    weights = [(below[i + 1] - below[i]) / (below[-1] - below[0]) for i in range(size)]

    def along_each_axis(padded: Tensor) -> Tensor:
        for dim in (1, 2, 3):
            total = padded.narrow(dim, 0, grid_dim) * weights[0]
            for shift in range(1, size):
                total += padded.narrow(dim, shift, grid_dim) * weights[shift]
            padded = total
        return padded

    return _for_each_block(along_each_axis, inputs, size // 2, table, grid_dim)


def convolution(inputs: Tensor, weights: Tensor, table: BlockTable, grid_dim: int) -> Tensor:
    """`weights` is indexed by z, y, x and feature."""
    checks.dimensions("weights", weights, {4: "(size, size, size, features)"})
    size, because = len(weights), "pass a cubic window for each feature"
    checks.shape("weights", weights, (size, size, size, inputs.shape[2]), because)
    _check_odd("weights.shape[0]", size)

    def over_the_window(padded: Tensor) -> Tensor:
        total = torch.zeros_like(padded[:, :grid_dim, :grid_dim, :grid_dim])
        for x, y, z in cube(0, size, torch.device("cpu")).tolist():
            shifted = padded[:, z : z + grid_dim, y : y + grid_dim, x : x + grid_dim]
            total += shifted * weights[z, y, x]
        return total

    return _for_each_block(over_the_window, inputs, size // 2, table, grid_dim)


def _check_odd(name: str, size: int) -> None:
    if not isinstance(size, Integral) or size < 1 or size % 2 != 1:
        raise checks.ArgumentError(f"`{name}` is {size}. Pass a positive odd integer.")


def _for_each_block(
    function: Callable[[Tensor], Tensor],
    inputs: Tensor,
    radius: int,
    table: BlockTable,
    grid_dim: int,
) -> Tensor:
    """`function` gets (blocks, z, y, x, features), with a margin of `radius` cells on each side."""
    reach = math.ceil(radius / grid_dim)
    around = cube(-reach, reach + 1, inputs.device)
    cells = cube(-radius, grid_dim + radius, inputs.device)
    beyond = place_in_cube(cells // grid_dim + reach, 2 * reach + 1)
    within = place_in_cube(cells % grid_dim, grid_dim)

    blocks, rows = table.items()
    neighbours = table.rows_around(blocks, around)
    outputs = torch.zeros_like(inputs)
    chunk = max(CHUNK_ELEMENTS // (len(cells) * max(inputs.shape[2], 1)), 1)
    for own_rows, their_rows in zip(rows.split(chunk), neighbours.split(chunk), strict=True):
        source = their_rows[:, beyond]
        padded = torch.where((source >= 0).unsqueeze(2), inputs[source, within], 0)
        padded = at_least_float32(padded).unflatten(1, (grid_dim + 2 * radius,) * 3)
        outputs[own_rows] = function(padded).flatten(1, 3).to(inputs.dtype)
    return outputs
