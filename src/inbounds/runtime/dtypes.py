"""Which dtypes the operators take, and in which they calculate."""

import torch
from torch import Tensor

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32, torch.float64)


def accumulation_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which coordinates and sums are kept for data of this dtype."""
    return torch.float32 if dtype in HALVES else dtype


def at_least_float32(tensor: Tensor) -> Tensor:
    """A half tensor as float32, and any other as it is."""
    return tensor.float() if tensor.dtype in HALVES else tensor
