"""Floating point in kernels."""

import torch
import triton
import triton.language as tl


def accumulator(dtype: torch.dtype) -> tl.dtype:
    """Triton's name for `dtypes.accumulation_dtype`."""
    return tl.float64 if dtype == torch.float64 else tl.float32


@triton.jit
def floor(value: tl.tensor) -> tl.tensor:
    """On a GPU `tl.floor` flushes denormals, so that the floor of -1e-45 is 0 and not -1."""
    low = tl.floor(value)
    return tl.where(low > value, low - 1, low)
