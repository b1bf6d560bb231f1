"""A scatter-add in 64-bit integers, for any index.

A first pass finds each place's *peak*, the exponent of the largest value that goes there. A second
adds the values as multiples of a unit far below that peak, and such sums are exact. So a place is
as accurate as its own values allow, however large its neighbours' are.

Where the peak is an infinity or a NaN, the sum counts those instead: positive ones in its low half
and negative ones in its high half. A NaN counts as both.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.aten.lines import Lines, load_entry
from inbounds.kernels.indexing import cdiv
from inbounds.runtime.launch import kernel, launch

NOT_FINITE = tl.constexpr(0xFF)  # an exponent field
INFINITY = tl.constexpr(float("inf"))
SPREAD_OVER, MOST_COPIES = 1 << 15, 64  # few places get copies, so that additions do not queue
BLOCK_SIZE = 512


def add(out: Tensor, lines: Lines) -> None:
    """`out` is contiguous, and at most float32."""
    places, values = out.numel(), lines.values.numel()
    copies = min(max(SPREAD_OVER // places, 1), MOST_COPIES)
    shared: dict[str, Any] = {
        "peaks_ptr": out.new_empty(places, dtype=torch.int32).zero_(),
        "sums_ptr": out.new_empty((copies, places), dtype=torch.int64).zero_(),
        "copies": copies,
        # 24 bits of mantissa, these, and room for a whole line's values come to 62.
        "extra_bits": 38 - lines.values.shape[1].bit_length(),
    }
    for finds_peaks in (True, False):
        launch(
            add_as_integers_kernel,
            cdiv(values, BLOCK_SIZE),
            asserts=finds_peaks,
            any_alignment=("index_ptr", "src_ptr"),
            **shared,
            **lines.arguments(),
            FINDS_PEAKS=finds_peaks,
            INDEX=tl.uint32 if values < 2**31 else tl.int64,
            BLOCK_SIZE=BLOCK_SIZE,
        )
    launch(
        finish_integer_sums_kernel,
        cdiv(places, BLOCK_SIZE),
        any_alignment=("out_ptr",),
        **shared,
        out_ptr=out,
        places=places,
        BLOCK_SIZE=BLOCK_SIZE,
    )


@triton.jit
def _in_units(bits: tl.tensor, peak: tl.tensor, extra_bits: tl.tensor) -> tl.tensor:
    exponent, fraction, is_negative = (bits >> 23) & 0xFF, bits & 0x7FFFFF, bits < 0
    mantissa = tl.where(exponent > 0, fraction | 0x800000, fraction).to(tl.int64)
    below_peak = tl.minimum(tl.maximum(peak, 1) - tl.maximum(exponent, 1), 63)
    units = (mantissa << extra_bits.to(tl.int64)) >> below_peak.to(tl.int64)

    is_wild, is_nan = exponent == NOT_FINITE, fraction != 0
    positive = (is_wild & (is_nan | ~is_negative)).to(tl.int64)
    negative = (is_wild & (is_nan | is_negative)).to(tl.int64)
    counts = positive + (negative << 32)
    return tl.where(peak == NOT_FINITE, counts, tl.where(is_negative, -units, units))


@kernel
def add_as_integers_kernel(
    peaks_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    index_ptr: tl.tensor,
    src_ptr: tl.tensor,
    index_outer_stride: tl.int64,
    index_stride: tl.int64,
    index_inner_stride: tl.int64,
    src_outer_stride: tl.int64,
    src_stride: tl.int64,
    src_inner_stride: tl.int64,
    outer: tl.int64,
    count: tl.int64,
    inner: tl.int64,
    length: tl.int64,
    copies: tl.int32,
    extra_bits: tl.int32,
    FINDS_PEAKS: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    entry = tl.program_id(0).to(INDEX) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE).to(INDEX)
    row, after = entry // inner.to(INDEX), (entry % inner.to(INDEX)).to(tl.int64)
    before, step = (row // count.to(INDEX)).to(tl.int64), (row % count.to(INDEX)).to(tl.int64)
    position, value, mask = load_entry(
        index_ptr + before * index_outer_stride + step * index_stride + after * index_inner_stride,
        src_ptr + before * src_outer_stride + step * src_stride + after * src_inner_stride,
        before < outer,
        length,
    )
    place = (before * length + position) * inner + after
    bits = value.to(tl.float32).to(tl.int32, bitcast=True)
    peak = tl.load(peaks_ptr + place, mask, other=0)
    if FINDS_PEAKS:
        exponent = (bits >> 23) & 0xFF
        tl.atomic_max(peaks_ptr + place, exponent, mask & (exponent > peak), sem="relaxed")
    else:
        units = _in_units(bits, peak, extra_bits)
        sums_ptr += (tl.program_id(0) % copies).to(tl.int64) * outer * length * inner
        tl.atomic_add(sums_ptr + place, units, mask & (units != 0), sem="relaxed")


@kernel
def finish_integer_sums_kernel(
    out_ptr: tl.tensor,
    peaks_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    places: tl.int64,
    copies: tl.int32,
    extra_bits: tl.int32,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    place = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = place < places
    total = tl.zeros((BLOCK_SIZE,), tl.int64)
    for copy in range(copies):
        total += tl.load(sums_ptr + copy * places + place, mask, other=0)

    peak = tl.load(peaks_ptr + place, mask, other=0)
    unit_exponent = tl.maximum(peak, 1) - 150 - extra_bits + 1023  # as float64 stores it
    value = total.to(tl.float64) * (unit_exponent.to(tl.int64) << 52).to(tl.float64, bitcast=True)
    wild = tl.where(total << 32 != 0, INFINITY, 0.0) - tl.where(total >> 32 != 0, INFINITY, 0.0)
    value = tl.where(peak == NOT_FINITE, wild.to(tl.float64), value)
    value += tl.load(out_ptr + place, mask).to(tl.float32).to(tl.float64)
    tl.store(out_ptr + place, value.to(tl.float32), mask)
