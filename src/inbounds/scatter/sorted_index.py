"""The index for `sorting`: a list of the samples by cell, and where each cell's begin and end.

It is a counting sort. Each sample takes a ticket at its cell, each cell reserves room in the list,
and each sample goes to its ticket's place. Tickets go out in whatever order threads arrive, so a
last step puts each cell's samples back in their original order. That gives every sum one order.

That step compares all pairs in a cell, so it leaves out *crowded* cells: see `crowds`. They fill
the list from its start, and the others from its end. No sum depends on where in the list a cell is.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter.records import NO_KEY
from inbounds.scatter.samples import StoredSamples, Tickets

CROWD = tl.constexpr(128)  # samples in one cell
BLOCK_SIZE = 512
RESERVE_BLOCK = 1024


class CellIndex(NamedTuple):
    order: Tensor  # the list
    ranges: Tensor  # (planes * cells, 2): each cell's begin and end in it
    filled: Tensor  # how much of it holds crowded cells, and how much the others


def new_tickets(samples: StoredSamples) -> Tickets:
    batch, groups, _ = samples.shape
    # 4 more and not 2, to keep the second part aligned.
    counters = samples.keys.new_empty(4 + batch * groups * samples.cells, dtype=torch.int32).zero_()
    places = samples.keys.new_empty(samples.keys.numel(), dtype=torch.int32)
    return Tickets(filled=counters[:2], lengths=counters[4:], places=places)


def sort_by_cell(samples: StoredSamples) -> CellIndex:
    batch, groups, count = samples.shape
    total, all_cells = samples.keys.numel(), batch * groups * samples.cells
    programs = cdiv(total, BLOCK_SIZE)
    shared: dict[str, Any] = {
        # Otherwise a thread would load four neighbours, and trade them through shared memory.
        "any_alignment": ("keys_ptr", "tickets_ptr", "placed_ptr"),
        "keys_ptr": samples.keys,
        "total": total,
        "count": count,
        "cells": samples.cells,
        "BLOCK_SIZE": BLOCK_SIZE,
    }

    def new_list(*shape: int) -> Tensor:
        return samples.keys.new_empty(shape, dtype=torch.int32)

    filled, lengths, tickets = samples.tickets or new_tickets(samples)
    if samples.tickets is None:
        launch(take_tickets_kernel, programs, **shared, lengths_ptr=lengths, tickets_ptr=tickets)

    ranges = new_list(all_cells, 2)
    launch(
        reserve_ranges_kernel,
        cdiv(all_cells, RESERVE_BLOCK),
        lengths_ptr=lengths,
        ranges_ptr=ranges,
        filled_ptr=filled,
        all_cells=all_cells,
        total=total,
        BLOCK_SIZE=RESERVE_BLOCK,
    )

    placed = new_list(total)
    shared |= {"ranges_ptr": ranges, "placed_ptr": placed}
    launch(place_samples_kernel, programs, **shared, tickets_ptr=tickets)
    order = tickets  # whose work is done
    launch(order_cells_kernel, programs, **shared, filled_ptr=filled, order_ptr=order, num_warps=8)
    return CellIndex(order, ranges, filled)


@triton.jit
def cell_of(
    keys_ptr: tl.tensor,
    sample: tl.tensor,
    mask: tl.tensor,
    count: tl.tensor,
    cells: tl.tensor,
) -> tl.tuple:
    """Each sample's cell among those of all planes, and whether it has one."""
    key = tl.load(keys_ptr + sample, mask, other=NO_KEY)
    plane = sample.to(tl.uint32) // count.to(tl.uint32)
    return plane.to(tl.int64) * cells + key, key != NO_KEY


@kernel
def take_tickets_kernel(
    keys_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    tickets_ptr: tl.tensor,
    total: tl.int32,
    count: tl.int32,
    cells: tl.int64,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    # Backwards, because the end of what the last kernel wrote is still in the cache.
    block = tl.num_programs(0) - 1 - tl.program_id(0)
    sample = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    cell, valid = cell_of(keys_ptr, sample, sample < total, count, cells)
    ticket = tl.atomic_add(lengths_ptr + cell, 1, valid, sem="relaxed")
    tl.store(tickets_ptr + sample, ticket, valid)


@kernel
def reserve_ranges_kernel(
    lengths_ptr: tl.tensor,
    ranges_ptr: tl.tensor,
    filled_ptr: tl.tensor,
    all_cells: tl.int64,
    total: tl.int32,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    cell = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = cell < all_cells
    length = tl.load(lengths_ptr + cell, mask, other=0)

    usual = tl.where(length < CROWD, length, 0)
    room = tl.sum(usual)
    end = total - tl.atomic_add(filled_ptr + 1, room, sem="relaxed") - room + tl.cumsum(usual)

    crowded = length - usual
    room = tl.sum(crowded)
    if room > 0:
        crowded_end = tl.atomic_add(filled_ptr, room, sem="relaxed") + tl.cumsum(crowded)
        end = tl.where(length < CROWD, end, crowded_end)

    pair_ptr = ranges_ptr + cell[:, None] * 2 + tl.arange(0, 2)[None, :]
    tl.store(pair_ptr, tl.join(end - length, end), mask[:, None])


@kernel
def place_samples_kernel(
    keys_ptr: tl.tensor,
    tickets_ptr: tl.tensor,
    ranges_ptr: tl.tensor,
    placed_ptr: tl.tensor,
    total: tl.int32,
    count: tl.int32,
    cells: tl.int64,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    sample = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    ticket = tl.load(tickets_ptr + sample, sample < total, other=0)
    cell, valid = cell_of(keys_ptr, sample, sample < total, count, cells)
    begin = tl.load(ranges_ptr + cell * 2, valid, other=0)
    tl.store(placed_ptr + tl.where(valid, begin + ticket, 0), sample, valid)


@kernel
def order_cells_kernel(
    keys_ptr: tl.tensor,
    ranges_ptr: tl.tensor,
    filled_ptr: tl.tensor,
    placed_ptr: tl.tensor,
    order_ptr: tl.tensor,
    total: tl.int32,
    count: tl.int32,
    cells: tl.int64,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """A sample's place in its cell is the number of earlier samples there."""
    at = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    is_crowded = at < tl.load(filled_ptr)
    is_usual = (at >= total - tl.load(filled_ptr + 1)) & (at < total)
    sample = tl.load(placed_ptr + at, is_crowded | is_usual, other=0)
    cell, _ = cell_of(keys_ptr, sample, is_usual, count, cells)
    begin = tl.load(ranges_ptr + cell * 2, is_usual, other=0)
    length = tl.load(ranges_ptr + cell * 2 + 1, is_usual, other=0) - begin

    place = tl.where(is_usual, begin, at)
    for first in range(0, tl.max(length), 4):
        for step in tl.static_range(4):
            other = tl.load(placed_ptr + begin + first + step, first + step < length, other=total)
            place += (other < sample).to(tl.int32)
    tl.store(order_ptr + place, sample, is_crowded | is_usual)
