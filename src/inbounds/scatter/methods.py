"""The scatter's entry point, and its choice of method."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from inbounds.kernels.layout import is_planar, to_rows
from inbounds.runtime.dtypes import HALVES
from inbounds.scatter import fixed_point, rounds, sorting, thin, tiles, units
from inbounds.scatter.samples import Samples, StoredSamples

FEW_SAMPLES = 1024
FEW_IN_A_LEVEL = 4096
MANY_SAMPLES = 3 << 19  # in a batch of float32
SMALLEST_TILE = 64
THIN = 16  # pixels for each that a sample touches
SHORT_ROW = 32  # bytes of channels, below which an index of the samples costs more than they do

Method = Literal["rounds", "tiles", "thin", "fixed_point", "sorting"]


def choose_method(out: Tensor, samples: Samples, tile: int = 0) -> Method:
    """It depends on the shape of one plane alone, never on the batch, the values or a timing.

    So the same image always gets the same order of additions.
    """
    count, (_, pixels, channels) = samples.shape[2], out.shape
    is_thin = THIN * (count << samples.axes) <= pixels
    # In rounds, a half-precision plane needs a float32 copy of itself.
    if count <= FEW_SAMPLES and not (
        is_thin and out.dtype in HALVES and pixels > rounds.HUGE_IMAGE
    ):
        return "rounds"
    if tile >= SMALLEST_TILE:
        return "tiles"
    if is_thin:
        return "thin"
    if samples.footprints is None or out.dtype == torch.float64:
        return "sorting"
    is_bicubic = samples.footprints.taps > 2  # whose index would have 16 entries for each point
    return "fixed_point" if is_bicubic or channels * out.itemsize < SHORT_ROW else "sorting"


def method_for_levels(samples_in_a_level: int) -> Method:
    """For the fullest level of a plane that is made of levels."""
    return "rounds" if samples_in_a_level <= FEW_IN_A_LEVEL else "sorting"


def batch_in_parts(samples_in_an_image: int, *tensors: Any) -> Iterator[Sequence[Any]]:
    """The tensors, whole or a half of the batch at a time. Any of them but the first may be None.

    Stored samples and their index take more memory than the gradients, so a large batch is halved.
    In half precision the launches of a second part weigh more, so the batch must be twice as large.
    """
    batch, many = tensors[0].shape[0], MANY_SAMPLES * (2 if tensors[0].dtype in HALVES else 1)
    if batch < 2 or batch * samples_in_an_image < many:
        yield tensors
        return
    for part in (slice(0, batch // 2), slice(batch // 2, batch)):
        yield [None if tensor is None else tensor[part] for tensor in tensors]


def peaks_for(out: Tensor, samples: Samples) -> Tensor | None:
    """For samples with footprints: a table that the operator must fill (see `units`), or None."""
    if out.numel() and choose_method(out, samples) == "fixed_point":
        return units.new_peaks(out, samples, channels=out.shape[2])
    return None


def with_tickets(out: Tensor, samples: StoredSamples) -> StoredSamples:
    """If they will be sorted, the kernel that stores them can do the first step meanwhile."""
    return sorting.with_tickets(samples) if choose_method(out, samples) == "sorting" else samples


def write_sums(
    out: Tensor,
    samples: Samples,
    source: Tensor,
    tile: int = 0,
    peaks: Tensor | None = None,
) -> None:
    """Overwrite `out` with the sum of every sample's row of `source`, spread over its pixels.

    Args:
        out: (batch, pixels, groups * channels), dense in either layout.
        samples: where the samples landed.
        source: (batch, samples / repeat, groups * channels), with any strides.
        tile: for a single plane that is a lattice with holes, whose pixels are stored in boxes of
            this many. Each row of `source` then belongs to a cell, and the cell's `repeat` corners
            are its samples.
        peaks: what `peaks_for` gave, filled.
    """
    if samples.shape[2] == 0 or out.numel() == 0:
        out.zero_()
        return
    match choose_method(out, samples, tile):
        case "rounds":
            rounds.write_sums(out, samples, source if is_planar(source) else to_rows(source))
        case "tiles":
            tiles.write_sums(out, samples.stored(), to_rows(source), tile)
        case "thin":
            thin.write_sums(out, samples, source)
        case "fixed_point":
            assert peaks is not None
            fixed_point.write_sums(out, samples, source, peaks)
        case "sorting":
            sorting.write_sums(out, samples.stored(), source)
