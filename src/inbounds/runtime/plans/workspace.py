"""One allocation for all the temporary tensors that only kernels use."""

from typing import Any, NamedTuple

from inbounds.runtime.plans.sizes import Arithmetic, Operation

ALIGNMENT = 512  # bytes, as in PyTorch's allocator


class Lifetime(NamedTuple):
    """A temporary tensor: its size, and the first and last step that it is needed in."""

    nbytes: Any
    first: int
    last: int


def lay_out(lifetimes: dict[int, Lifetime], arithmetic: Arithmetic) -> tuple[dict[int, Any], Any]:
    """An offset for each, such that no two overlap while both are needed, and the total size.

    Those that live longest go lowest. The order does not depend on the sizes, so it suits them all.
    """
    offsets: dict[int, Any] = {}
    ends: dict[int, Any] = {}
    total: Any = 0
    for slot, own in sorted(lifetimes.items(), key=lambda item: item[1].first - item[1].last):
        offset: Any = 0
        for other, end in ends.items():
            if lifetimes[other].first <= own.last and own.first <= lifetimes[other].last:
                offset = arithmetic.compute(Operation.MAXIMUM, offset, end)
        offsets[slot] = offset
        ends[slot] = offset + (own.nbytes + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT
        total = arithmetic.compute(Operation.MAXIMUM, total, ends[slot])
    return offsets, total
