"""Reduce a tensor's values to a grid that a report can hold and draw."""

import math

import numpy
import torch
from torch import Tensor

from inbounds._base.strides import extent
from inbounds.diagnose.model.findings import Picture, as_matrix
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.tensors import alias

MOST_ROWS, MOST_COLUMNS = 32, 64
MOST_READ = 1 << 22  # elements
MOST_VALUES = 256  # that are kept as text
LEVELS = 10


def take(tensor: Tensor) -> Picture | None:
    """None if it has no values, or if reading them could disturb the script or fault."""
    end = (tensor.storage_offset() + extent(tensor)) * tensor.element_size()
    if tensor.numel() == 0 or end > tensor.untyped_storage().nbytes() or gpu.capturing():
        return None
    try:
        part = _thinned(alias(tensor)).cpu()
        numbers = (part.abs() if part.is_complex() else part).to(torch.float64, copy=True).numpy()
    except (RuntimeError, TypeError):  # CUDA has faulted, or the dtype has no conversion
        return None

    finite = numbers[numpy.isfinite(numbers)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    rows = _cells(numbers.reshape(as_matrix(numbers.shape)), low, high)
    values = part.flatten().tolist() if tensor.numel() <= MOST_VALUES else []
    texts = tuple(str(value) if isinstance(value, int) else f"{value:.3g}" for value in values)
    return Picture(rows, low, high, texts, sampled=part.numel() < tensor.numel())


def _thinned(tensor: Tensor) -> Tensor:
    """A view of every second element of the longest dimension, until few enough are left."""
    while tensor.numel() > MOST_READ:
        longest = tensor.shape.index(max(tensor.shape))
        tensor = tensor[(slice(None),) * longest + (slice(None, None, 2),)]
    return tensor


def _cells(matrix: numpy.ndarray, low: float, high: float) -> tuple[str, ...]:
    smallest, largest = (_reduced(matrix, extreme) for extreme in (numpy.minimum, numpy.maximum))
    extremes = numpy.where(abs(smallest) > abs(largest), smallest, largest)

    def character(value: float) -> str:
        if not math.isfinite(value):
            return "n" if math.isnan(value) else "i"
        span = high / 2 - low / 2  # halved, so that float64's whole range does not overflow
        return str(round((LEVELS - 1) * ((value / 2 - low / 2) / span)) if span else 0)

    return tuple("".join(map(character, row)) for row in extremes.tolist())


def _reduced(matrix: numpy.ndarray, extreme: numpy.ufunc) -> numpy.ndarray:
    """Element `i` of `size` falls in cell `i * cells // size`."""
    for axis, most in enumerate((MOST_ROWS, MOST_COLUMNS)):
        size = matrix.shape[axis]
        cells = min(size, most)
        starts = [-(-cell * size // cells) for cell in range(cells)]
        with numpy.errstate(invalid="ignore"):
            matrix = extreme.reduceat(matrix, starts, axis=axis)
    return matrix
