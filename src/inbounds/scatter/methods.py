"""The scatter's entry point, and its choice of method."""

import torch
from torch import Tensor

from inbounds.kernels.layout import is_planar, to_rows
from inbounds.scatter import fixed_point, rounds, sorting, tiles
from inbounds.scatter.samples import Samples

FEW_SAMPLES = 1024
FEW_CHANNELS = 4
SMALLEST_TILE = 64


def write_sums(out: Tensor, samples: Samples, source: Tensor, tile: int = 0) -> None:
    """Overwrite `out` with the sum of every sample's row of `source`, spread over its pixels.

    The method depends on the shape of one plane alone, never on the batch, the values or a timing,
    so the same image always gets the same order of additions.

    Args:
        out: (batch, pixels, groups * channels), dense in either layout.
        samples: where the samples landed.
        source: (batch, samples / repeat, groups * channels), with any strides.
        tile: for a single plane that is a lattice with holes, whose pixels are stored in boxes of
            this many. Each row of `source` then belongs to a cell, and the cell's `repeat` corners
            are its samples. A lattice holds a whole scene, so it never shares one fixed-point unit,
            and is sorted if its boxes are small.
    """
    _, groups, count = samples.shape
    if count == 0 or out.numel() == 0:
        out.zero_()
        return
    if not is_planar(source):
        source = to_rows(source)

    if count <= FEW_SAMPLES:
        rounds.write_sums(out, samples, source)
    elif tile >= SMALLEST_TILE:
        tiles.write_sums(out, samples.stored(), to_rows(source), tile)
    elif out.shape[2] <= FEW_CHANNELS * groups and out.dtype != torch.float64 and not tile:
        fixed_point.write_sums(out, samples, source)
    else:
        sorting.write_sums(out, samples.stored(), to_rows(source))
