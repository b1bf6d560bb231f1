"""The index for `sorting`: samples in order of their cells, and where each cell's begin and end.

The sort is stable, so a cell lists its samples in their original order and every sum has one order.
Keys are local to a plane, which keeps them short and the radix sort quick. Samples are stored plane
after plane, so those of one cell of one plane still end up side by side.
"""

import torch
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.records import NO_KEY, load_key
from inbounds.scatter.samples import StoredSamples

BLOCK_SIZE = 512


def sort_by_cell(samples: StoredSamples) -> tuple[Tensor, Tensor]:
    """The samples in sorted order, and each cell's (begin, end) in that list."""
    batch, groups, count = samples.shape
    total = samples.keys.numel()
    keys, permutation = samples.keys.view(-1).sort(stable=True)
    order = torch.empty_like(permutation, dtype=torch.int32)
    ranges = order.new_zeros((batch * groups, samples.cells, 2))
    launch(
        find_ranges_kernel,
        cdiv(total, BLOCK_SIZE),
        keys_ptr=keys,
        permutation_ptr=permutation,
        order_ptr=order,
        ranges_ptr=ranges,
        total=total,
        count=count,
        cells=samples.cells,
        BLOCK_SIZE=BLOCK_SIZE,
    )
    return order, ranges


@kernel
def find_ranges_kernel(
    keys_ptr: tl.tensor,
    permutation_ptr: tl.tensor,
    order_ptr: tl.tensor,
    ranges_ptr: tl.tensor,
    total: tl.int32,
    count: tl.int32,
    cells: tl.int64,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Writes the ranges, and `order`, which is the permutation in 32 bits."""
    at = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask, has_before, has_after = at < total, (at > 0) & (at < total), at + 1 < total
    key = load_key(keys_ptr, at, mask)
    sample = tl.load(permutation_ptr + at, mask, other=0).to(tl.int32)
    tl.store(order_ptr + at, sample, mask)

    # A range ends where the key or the plane changes.
    plane = sample // count
    is_first = load_key(keys_ptr, at - 1, has_before) != key
    sample_before = tl.load(permutation_ptr + at - 1, has_before, other=0).to(tl.int32)
    is_first |= sample_before < plane * count
    is_last = load_key(keys_ptr, at + 1, has_after) != key
    sample_after = tl.load(permutation_ptr + at + 1, has_after, other=0).to(tl.int32)
    is_last |= sample_after >= (plane + 1) * count

    range_ptr = ranges_ptr + (plane * cells + key) * 2
    tl.store(range_ptr, at, is_first & (key != NO_KEY))
    tl.store(range_ptr + 1, at + 1, is_last & (key != NO_KEY))
