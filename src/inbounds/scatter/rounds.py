"""Scatter-add for planes with few samples: float atomics that never meet.

One program owns up to 8 channels of a plane, and walks its samples a block at a time. The warps of
a block take turns, and so do the samples of a warp that share a cell. In one turn and for one
corner all addresses differ, and a barrier separates each such step from the next, so every pixel
receives its addends in one fixed order.
"""

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.layout import element, is_planar, unravel
from inbounds.runtime.launch import cdiv, kernel, launch, power_of_two
from inbounds.scatter.lanes import from_lane, lane_of
from inbounds.scatter.samples import DEAD, Samples, corner_share
from inbounds.scatter.sums import clear, narrow, sums_for

LARGE_IMAGE, HUGE_IMAGE = 2**11, 2**16  # elements


def add(samples: Samples, source: Tensor, out: Tensor) -> None:
    batch, groups, count = samples.shape
    channels = out.shape[2] // groups
    width = min(power_of_two(channels), 8)
    programs, image = groups * cdiv(channels, width), out.numel() // batch
    # A program that owns a whole image zeroes and rounds it too, unless that would take too long.
    # With one warp for each large image, more of them would be open at once than the cache holds.
    owned = image if programs == 1 and image <= HUGE_IMAGE else 0
    warps = 4 if owned >= LARGE_IMAGE else 1
    sums = sums_for(out)
    if not owned:
        sums.zero_()
    launch(
        add_in_rounds_kernel, batch * programs, samples.keys, samples.records, source, sums, out,
        owned, count, *samples.volume, **samples.constants(out.shape[2]), READ=samples.read,
        SOURCE_PLANAR=is_planar(source), OUT_PLANAR=is_planar(sums), BLOCK=32 * warps,
        WIDTH=width, warps=warps,
    )  # fmt: skip
    if not owned and sums is not out:
        out.copy_(sums)


@triton.jit
def _turns(key: tl.tensor) -> tl.tensor:
    """How many samples before each, within its warp, have its key."""
    lane = lane_of(key)
    if key.shape[0] == 32:
        ahead = (key[:, None] == key[None, :]) & (lane[:, None] < lane[None, :])
        turn = tl.sum(ahead.to(tl.int32), axis=0)
    else:  # across several warps, that comparison of all pairs would pass through shared memory
        turn = tl.zeros_like(lane)
        for other in tl.static_range(31):
            same = from_lane(key, tl.full(key.shape, other, tl.int32)) == key
            turn += (same & (lane > other)).to(tl.int32)
    return turn


@triton.jit
def _corner_pixel(
    key: tl.tensor, depth: tl.tensor, height: tl.tensor, width: tl.tensor,
    CORNER: tl.constexpr, AXES: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """The flat index of one of a sample's pixels, and whether the plane has that pixel."""
    pixel, inside = key, key != DEAD
    if AXES > 0:
        across, down = (width + 2).to(key.dtype), (height + 2).to(key.dtype)
        line = key // across
        x = key - line * across - 1 + (CORNER & 1)
        y = (line % down if AXES == 3 else line) - 1 + (CORNER >> 1 & 1)
        inside &= (x >= 0) & (x < width) & (y >= 0) & (y < height)
        pixel = y * width + x
        if AXES == 3:
            z = line // down - 1 + (CORNER >> 2)
            inside &= (z >= 0) & (z < depth)
            pixel += z * height * width
    return pixel, inside


@kernel
def add_in_rounds_kernel(
    keys: tl.tensor, records: tl.tensor, source: tl.tensor, sums: tl.tensor, out: tl.tensor,
    owned: tl.int64, count: tl.int32, depth: tl.int64, height: tl.int64, width: tl.int64,
    AXES: tl.constexpr, FORM: tl.constexpr, REPEAT: tl.constexpr, GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr, READ: tl.constexpr, SOURCE_PLANAR: tl.constexpr,
    OUT_PLANAR: tl.constexpr, BLOCK: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    plane, part = unravel(tl.program_id(0), (CHANNELS + WIDTH - 1) // WIDTH)
    image, group = unravel(plane, GROUPS)
    channel = part * WIDTH + tl.arange(0, WIDTH)[None, :]
    real = channel < CHANNELS
    channel += group * CHANNELS
    rows, pixels = (count // REPEAT).to(tl.int64), depth * height * width
    lane, size = tl.arange(0, BLOCK), (width, height, depth)

    for first in range(0, count, BLOCK):
        sample = first + lane
        key, record = READ(keys, records, plane * count + sample, sample < count, size, FORM)
        live = key != DEAD
        row = (sample // REPEAT)[:, None]
        at = element(image, row, channel, rows, GROUPS * CHANNELS, SOURCE_PLANAR)
        value = tl.load(source + at, (sample < count)[:, None] & real, other=0.0)
        value = value.to(sums.dtype.element_ty) * record[3][:, None]

        turn = _turns(key)
        each = tl.max(tl.where(live, turn + 1, 0))
        turn = tl.where(live, turn + lane // 32 * each, -1)
        turns = each * tl.cdiv(tl.minimum(count - first, BLOCK), 32)
        if first == 0:
            clear(sums, image * owned, owned, BLOCK)
        for now in range(turns):
            for corner in tl.static_range(1 << AXES):
                pixel, inside = _corner_pixel(key, depth, height, width, corner, AXES)
                to = element(image, pixel[:, None], channel, pixels, GROUPS * CHANNELS, OUT_PLANAR)
                share = value * corner_share(record, corner, AXES)[:, None]
                mine = (inside & (turn == now))[:, None] & real
                tl.atomic_add(sums + to, share, mine, sem="relaxed")
                tl.debug_barrier()
    narrow(out, sums, image * owned, owned, BLOCK)
