"""A hash table with open addressing. Each slot holds its owner, an int64, or 0 while it is free.

Which slot an owner gets depends on which thread comes first. No result may depend on that.
"""

import triton
import triton.language as tl

GOLDEN_RATIO = tl.constexpr(0x9E3779B97F4A7C15 - 2**64)  # times 2^64, as a signed number


@triton.jit
def _first_slot(owner: tl.tensor, slots: tl.tensor) -> tl.tensor:
    return ((owner * GOLDEN_RATIO >> 33) & 0x7FFFFFFF) * slots >> 31


@triton.jit
def claim(owners_ptr: tl.tensor, owner: tl.tensor, mask: tl.tensor, slots: tl.tensor) -> tl.tensor:
    """Each owner's slot: the first from its hash on that is free, or that it has already."""
    slot = _first_slot(owner, slots)
    free, searching = tl.zeros_like(owner), mask
    while tl.max(searching.to(tl.int32)) > 0:
        found = tl.atomic_cas(
            owners_ptr + slot, free, tl.where(searching, owner, free), sem="relaxed"
        )
        searching &= (found != 0) & (found != owner)
        slot = tl.where(searching, tl.where(slot + 1 < slots, slot + 1, 0), slot)
    return slot


@triton.jit
def find(owners_ptr: tl.tensor, owner: tl.tensor, mask: tl.tensor, slots: tl.tensor) -> tl.tuple:
    """Each owner's slot, and whether it has one. At least one slot must be free."""
    slot = _first_slot(owner, slots)
    searching, has_one = mask, mask & False
    while tl.max(searching.to(tl.int32)) > 0:
        found = tl.load(owners_ptr + slot, searching, other=0)
        has_one |= searching & (found == owner)
        searching &= (found != 0) & (found != owner)
        slot = tl.where(searching, tl.where(slot + 1 < slots, slot + 1, 0), slot)
    return slot, has_one
