"""Scatter-add for a large, thinly sampled lattice: one colour of cells at a time.

A gather would visit every pixel, and nearly all would have nothing to add. Here the work follows
the samples instead. Cells are coloured by the parity of their coordinates, so two cells of one
colour never share a pixel. Samples are sorted by colour and cell, and each colour gets a launch in
which the first sample of a cell sums that cell and adds the result. The atomics never meet; they
only save waiting for a read.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.launch import cdiv, kernel, launch
from inbounds.layout import unravel
from inbounds.scatter.runs import (
    RUN,
    add_runs,
    full_run,
    read_vectors,
    spread,
    store_run,
    thread_channels,
)
from inbounds.scatter.samples import DEAD, Samples, read_key, zeroed_sums

WARPS = 2


def add(samples: Samples, labels: Tensor, source: Tensor, out: Tensor) -> None:
    """For one plane in rows layout, whose cells are each `samples.repeat` samples with no axes."""
    (count, channels), corners = source.shape[1:], samples.repeat
    labels, order = labels.sort(stable=True)
    begins = torch.searchsorted(labels, labels)
    ends = torch.searchsorted(labels, labels, right=True)
    firsts = torch.arange(0, (corners + 1) * samples.cells, samples.cells, device=labels.device)
    edges = torch.searchsorted(labels, firsts.to(labels.dtype))

    vector, chunks, parts = spread(source, channels)
    side_by_side, slots = 32 * WARPS // chunks, cdiv(count, RUN.value)
    runs = samples.records.new_empty((slots, corners, channels))
    sums = zeroed_sums(out)
    tables = (order, begins, ends, samples.records, source, runs)
    constants = {"CORNERS": corners, "CHANNELS": channels, "VECTOR": vector, "CHUNKS": chunks}
    constants |= {"THREADS": 32 * WARPS, "warps": WARPS}
    programs = cdiv(slots, side_by_side) * parts
    launch(sum_colour_runs_kernel, programs, *tables, edges, count, **constants)
    programs = cdiv(count, corners * side_by_side) * parts
    for colour in range(corners):
        launch(add_colour_kernel, programs, *tables, edges, samples.keys, sums, colour, **constants)
    if sums is not out:
        out.copy_(sums)


@triton.jit
def _sum_samples(
    order: tl.tensor, shares: tl.tensor, rows: tl.tensor, length: tl.tensor, longest: tl.tensor,
    CORNERS: tl.constexpr, CHANNELS: tl.constexpr, VECTOR: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """For each corner, the sum of `length` samples, starting where `order` points."""
    sums = (tl.zeros((length.shape[0], VECTOR), shares.dtype.element_ty),) * CORNERS
    for step in range(longest):
        active = step < length
        sample = tl.load(order + step, active, other=0)
        value = read_vectors(rows + sample * CHANNELS, active, VECTOR).to(shares.dtype.element_ty)
        updated: tl.tuple = ()
        for corner in tl.static_range(CORNERS):
            share = tl.load(shares + sample * CORNERS + corner, active, other=0.0)
            updated += (tl.fma(value, share[:, None], sums[corner]),)
        sums = updated
    return sums


@kernel
def sum_colour_runs_kernel(
    order: tl.tensor, begins: tl.tensor, ends: tl.tensor, shares: tl.tensor, source: tl.tensor,
    runs: tl.tensor, edges: tl.tensor, count: tl.int64, CORNERS: tl.constexpr,
    CHANNELS: tl.constexpr, VECTOR: tl.constexpr, CHUNKS: tl.constexpr, THREADS: tl.constexpr,
) -> None:  # fmt: skip
    block, part = unravel(tl.program_id(0), (CHANNELS - 1) // (CHUNKS * VECTOR) + 1)
    slot, channel = thread_channels(part, VECTOR, CHUNKS, THREADS)
    slot += block * (THREADS // CHUNKS)
    # Dead samples sort before the first colour.
    real = (slot * RUN >= tl.load(edges)) & (slot * RUN < count) & (channel < CHANNELS)
    begin = tl.load(begins + slot * RUN, real, other=0)
    start, full = full_run(slot, begin, tl.load(ends + slot * RUN, real, other=0) - begin)
    length = tl.where(full, RUN, 0)
    sums = _sum_samples(
        order + start, shares, source + channel, length, tl.max(length), CORNERS, CHANNELS, VECTOR
    )
    store_run(runs + channel, slot, sums, full, CHANNELS)


@kernel
def add_colour_kernel(
    order: tl.tensor, begins: tl.tensor, ends: tl.tensor, shares: tl.tensor, source: tl.tensor,
    runs: tl.tensor, edges: tl.tensor, keys: tl.tensor, out: tl.tensor, colour: tl.int32,
    CORNERS: tl.constexpr, CHANNELS: tl.constexpr, VECTOR: tl.constexpr, CHUNKS: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:  # fmt: skip
    PARTS: tl.constexpr = (CHANNELS - 1) // (CHUNKS * VECTOR) + 1
    block, part = unravel(tl.program_id(0), PARTS)
    lane, channel = thread_channels(part, VECTOR, CHUNKS, THREADS)
    start, stop = tl.load(edges + colour), tl.load(edges + colour + 1)
    # The host does not know how many samples have this colour, so programs stride over them.
    stride = (tl.num_programs(0) // PARTS).to(tl.int64) * (THREADS // CHUNKS)
    for first in range(start + block * (THREADS // CHUNKS), stop, stride):
        at = first + lane
        real = (at < stop) & (channel < CHANNELS)
        leader, end = tl.load(order + at, real, other=0), tl.load(ends + at, real, other=0)
        leads = real & (tl.load(begins + at, real, other=0) == at)
        pixels: tl.tuple = ()
        for corner in tl.static_range(CORNERS):
            pixels += (read_key(keys, leader * CORNERS + corner, leads).to(tl.int64),)
        length = tl.where(leads, end - at, 0).to(tl.int32)
        longest = tl.max(length)
        sums = _sum_samples(
            order + end - length % RUN, shares, source + channel, length % RUN,
            tl.minimum(longest, RUN), CORNERS, CHANNELS, VECTOR,
        )  # fmt: skip
        if longest >= RUN:
            updated: tl.tuple = ()
            for corner in tl.static_range(CORNERS):
                total = add_runs(
                    sums[corner], runs + channel, at, length, corner, CORNERS, CHANNELS
                )
                updated += (total,)
            sums = updated
        for corner in tl.static_range(CORNERS):
            to = (out + pixels[corner] * CHANNELS + channel)[:, None] + tl.arange(0, VECTOR)[
                None, :
            ]
            tl.atomic_add(to, sums[corner], (pixels[corner] != DEAD)[:, None], sem="relaxed")
