"""What the operators do under `torch.autocast`."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from inbounds.runtime.dtypes import at_least_float32


def under_autocast(tensor: Tensor) -> bool:
    if tensor.is_cuda:
        return torch.is_autocast_enabled("cuda")
    # torch 2.11 cannot compile a call of torch.amp.is_autocast_available.
    kind = tensor.device.type
    return kind in ("cpu", "mps", "xpu") and torch.is_autocast_enabled(kind)


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    if under_autocast(tensor):
        return torch.autocast(tensor.device.type, enabled=False)
    return nullcontext()


def autocast_coordinates(coordinates: Tensor, data: Tensor) -> Tensor:
    """Under autocast, coordinates of another dtype than the data's are widened, never narrowed."""
    return coordinates if coordinates.dtype == data.dtype else at_least_float32(coordinates)
