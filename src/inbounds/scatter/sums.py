"""The float sums of a region that one program owns: their buffer, zeroing and final rounding."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.runtime.checks import wide


def sums_for(out: Tensor) -> Tensor:
    """`out` itself, or if that is too narrow for sums, a buffer of the same layout."""
    dtype = wide(out.dtype)
    return out if out.dtype == dtype else torch.empty_like(out, dtype=dtype)


@triton.jit
def clear(sums: tl.tensor, first: tl.tensor, count: tl.tensor, THREADS: tl.constexpr) -> None:
    """Zero `count` elements from `first` on, where both are int64.

    Zeros that a program has just written are still in the cache when its atomics arrive, so the
    region goes to main memory once and is never read from there.
    """
    four = tl.arange(0, 4)
    tl.store(sums + first + four, 0.0, four < count)
    tl.store(sums + first + count - 1 - four, 0.0, four < count)
    aligned = tl.cdiv(first, 4)
    start, quads = sums + aligned * 4, (first + count) // 4 - aligned
    for done in range(0, quads, 4 * THREADS):
        quad = tl.arange(0, 4 * THREADS)[:, None]
        left = tl.minimum(quads - done, 4 * THREADS).to(tl.int32)
        tl.store(start + done * 4 + (quad * 4 + four[None, :]), 0.0, quad < left)
    tl.debug_barrier()


@triton.jit
def narrow(
    out: tl.tensor, sums: tl.tensor, first: tl.tensor, count: tl.tensor, THREADS: tl.constexpr
) -> None:
    """Round a program's finished region into `out`, if that is another tensor than `sums`."""
    if out.dtype != sums.dtype:
        for done in range(0, count, 8 * THREADS):
            at = done + tl.arange(0, 8 * THREADS)
            # The atomics went past the first-level cache, so this load must too.
            total = tl.load(sums + first + at, at < count, volatile=True)
            tl.store(out + first + at, total, at < count)
