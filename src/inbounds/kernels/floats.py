"""Floating point in kernels."""

import struct

import torch
import triton
import triton.language as tl


def accumulator(dtype: torch.dtype) -> tl.dtype:
    """Triton's name for `dtypes.accumulation_dtype`."""
    return tl.float64 if dtype == torch.float64 else tl.float32


def float_bits(number: float) -> int:
    """A launch takes no floats, so one travels as the bits of its float64."""
    return struct.unpack("q", struct.pack("d", number))[0]


@triton.jit
def from_bits(bits: tl.tensor, FLOAT: tl.constexpr) -> tl.tensor:
    """The inverse of `float_bits`."""
    number = bits.to(tl.int64).to(tl.float64, bitcast=True)
    return number if tl.float64 == FLOAT else number.to(tl.float32).to(FLOAT)


@triton.jit
def floor(value: tl.tensor) -> tl.tensor:
    """On a GPU `tl.floor` flushes denormals, so that the floor of -1e-45 is 0 and not -1."""
    low = tl.floor(value)
    return tl.where(low > value, low - 1, low)
