"""`cumprod` and `logcumsumexp` of one long line.

PyTorch scans a single line with blocks that take their start from whichever earlier block is
ready. It scans several lines in a fixed order. So the line is cut into rows, and each row is then
combined with the scan of the rows' totals.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from inbounds.runtime.dtypes import at_least_float32

ROW = 512  # PyTorch scans this many in one block


def is_one_long_line(
    input: Tensor, dim: int, *, dtype: torch.dtype | None = None, out: Tensor | None = None
) -> bool:
    dtype = dtype or (input if out is None else out).dtype
    if input.numel() <= ROW or not (dtype.is_floating_point or dtype.is_complex):
        return False
    return -input.dim() <= dim < input.dim() and input.shape[dim] == input.numel()


def _in_rows(
    line: Tensor, scan: Callable[[Tensor, int], Tensor], combine: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    if len(line) <= ROW:
        return scan(line, 0)
    rows = scan(torch.cat([line, line[: -len(line) % ROW]]).view(-1, ROW), 1)
    starts = _in_rows(rows[:-1, -1], scan, combine)
    return torch.cat([rows[:1], combine(rows[1:], starts.unsqueeze(1))]).flatten()[: len(line)]


def cumprod(input: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    input = input.to(dtype or input.dtype)
    # Every rounding stays in the product for good, and there may be millions.
    wide = torch.promote_types(input.dtype, torch.float64)
    line = _in_rows(input.flatten().to(wide), torch.cumprod, torch.mul)
    return line.to(input.dtype).view(input.shape)


def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    line = _in_rows(at_least_float32(input.flatten()), torch.logcumsumexp, _log_add)
    return line.to(input.dtype).view(input.shape)


def _log_add(first: Tensor, second: Tensor) -> Tensor:
    if first.is_complex():  # which `logaddexp` may not take on a GPU
        return torch.stack(torch.broadcast_tensors(first, second)).logcumsumexp(0)[1]
    return torch.logaddexp(first, second)


def cumprod_(input: Tensor, dim: int, **options: Any) -> Tensor:
    return input.copy_(cumprod(input, dim, **options))


def cumprod_out(
    input: Tensor, dim: int, *, dtype: torch.dtype | None = None, out: Tensor
) -> Tensor:
    return out.resize_(input.shape).copy_(cumprod(input, dim, dtype=dtype or out.dtype))


def logcumsumexp_out(input: Tensor, dim: int, *, out: Tensor) -> Tensor:
    return out.resize_(input.shape).copy_(logcumsumexp(input, dim))
