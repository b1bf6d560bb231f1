"""Look for values that are not finite."""

import math
from typing import Any

import torch
from torch import Tensor

from inbounds._compat import tensor_state
from inbounds.diagnose.probe import effects
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.tensors import is_plain

_SUMMED_AS = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float32: torch.float32,
    torch.float64: torch.float64,
    torch.complex64: torch.complex64,
    torch.complex128: torch.complex128,
}


def arguments(call: Call) -> list[Tensor]:
    return [*effects.arguments(call), *_sparse_values(call.args)]


def written(call: Call, result: Any) -> list[Tensor]:
    return [*effects.written(call, result), *_sparse_values([result])]


def _sparse_values(given: Any) -> list[Tensor]:
    """A NaN may pass through a sparse gradient on its way to the weights."""
    found = []
    for value in given:
        if isinstance(value, list):
            found += _sparse_values(value)
        elif isinstance(value, Tensor) and value.is_sparse:
            found.append(tensor_state.sparse_values(value.detach()))
    return list(filter(is_plain, found))


def has_floats(tensor: Tensor) -> bool:
    return tensor.dtype in _SUMMED_AS and tensor.numel() > 0


def is_finite(tensor: Tensor) -> bool:
    """A finite sum settles it in one pass, and without a temporary of the tensor's size."""
    tensor = tensor.detach()
    if math.isfinite(abs(tensor.sum(dtype=_SUMMED_AS[tensor.dtype]).item())):
        return True
    return all(map(math.isfinite, bounds(tensor)))


def bounds(tensor: Tensor) -> tuple[float, float]:
    """The smallest and the largest value. Both are NaN if any is."""
    tensor = tensor.detach()
    low, high = (tensor.abs() if tensor.is_complex() else tensor).aminmax()
    return low.item(), high.item()


def holds_nan(tensor: Tensor) -> bool:
    return math.isnan(bounds(tensor)[0])


def is_mask(tensor: Tensor) -> bool:
    """Whether all that is not finite in it is minus infinity."""
    low, high = bounds(tensor)
    return low == -math.inf and high < math.inf


def is_given_infinity(call: Call) -> bool:
    """As `masked_fill` and `full` are, by someone who means it."""
    numbers = (*call.args, *call.kwargs.values())
    return any(isinstance(number, float) and math.isinf(number) for number in numbers)
