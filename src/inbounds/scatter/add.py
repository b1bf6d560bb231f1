"""The scatter-add's entry point, and its choice of method."""

import torch
from torch import Tensor

from inbounds import layout
from inbounds.scatter import colours, fixed_point, rounds, sorting
from inbounds.scatter.samples import Samples

FEW_SAMPLES = 1024
FEW_CHANNELS = 4


def scatter_add(
    samples: Samples, source: Tensor, out: Tensor, labels: Tensor | None = None
) -> None:
    """Overwrite `out` with the sum of every sample's row of `source`, spread over its pixels.

    The method depends on the shape of one plane alone, never on the batch, the values or a timing,
    so the same image always gets the same order of additions.

    Args:
        samples: where the samples landed.
        source: (batch, samples / repeat, groups * channels), with any strides.
        out: (batch, pixels, groups * channels), dense in either layout.
        labels: for a single plane that is a lattice with holes. Each row of `source` then belongs
            to a cell, whose `repeat` corners are its samples. Its label is the cell's colour times
            the number of pixels, plus its first pixel, or -1 if it is dead. There are `repeat`
            colours, and different cells of one colour must have no pixel in common.
    """
    _, groups, count = samples.keys.shape
    if count == 0 or out.numel() == 0:
        out.zero_()
        return
    if not layout.is_planar(source):
        source = layout.to_rows(source)
    if count <= FEW_SAMPLES:
        rounds.add(samples, source, out)
    elif labels is not None:
        colours.add(samples, labels, layout.to_rows(source), out)
    elif out.shape[2] <= FEW_CHANNELS * groups and out.dtype != torch.float64:
        fixed_point.add(samples, source, out)
    else:
        sorting.add(samples, layout.to_rows(source), out)
