"""The float sums of a region that one program owns: their buffer, zeroing and final rounding."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.runtime.dtypes import accumulation_dtype


def sums_for(out: Tensor) -> Tensor:
    """`out` itself, or if that is too narrow for sums, a buffer of the same layout."""
    dtype = accumulation_dtype(out.dtype)
    return out if out.dtype == dtype else torch.empty_like(out, dtype=dtype)


@triton.jit
def zero_region(
    sums_ptr: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    THREADS: tl.constexpr,
) -> None:
    """Zero `count` elements from `first` on, where both are int64.

    Zeros that a program has just written are still in the cache when its atomics arrive, so the
    region goes to main memory once and is never read from there.
    """
    # The two ends on their own, and then the aligned middle four at a time.
    four = tl.arange(0, 4)
    tl.store(sums_ptr + first + four, 0.0, four < count)
    tl.store(sums_ptr + first + count - 1 - four, 0.0, four < count)
    first_quad = tl.cdiv(first, 4)
    middle_ptr, quads = sums_ptr + first_quad * 4, (first + count) // 4 - first_quad
    for done in range(0, quads, 4 * THREADS):
        quad = tl.arange(0, 4 * THREADS)[:, None]
        remaining = tl.minimum(quads - done, 4 * THREADS).to(tl.int32)
        tl.store(middle_ptr + done * 4 + (quad * 4 + four[None, :]), 0.0, quad < remaining)
    tl.debug_barrier()


@triton.jit
def round_region(
    out_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    THREADS: tl.constexpr,
) -> None:
    """Round a program's finished region into `out`, if that is another tensor than `sums`."""
    if out_ptr.dtype != sums_ptr.dtype:
        for done in range(0, count, 8 * THREADS):
            offset = done + tl.arange(0, 8 * THREADS)
            # The atomics went past the first-level cache, so this load must too.
            total = tl.load(sums_ptr + first + offset, offset < count, volatile=True)
            tl.store(out_ptr + first + offset, total, offset < count)
