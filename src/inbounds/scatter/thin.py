"""Scatter-add for a large plane that few samples touch, in time and memory that follow the samples.

Each pixel that is touched claims a slot in a hash table. `sorting` then sums into the table, as if
that were the plane, and the slots are copied to their pixels. Which slot a pixel gets depends on
which thread comes first, but its sum does not.
"""

import torch
import triton.language as tl
from torch import Tensor

from inbounds.kernels.hashing import claim
from inbounds.kernels.indexing import cdiv, divmod32
from inbounds.kernels.layout import element_offset, is_planar
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter import sorting
from inbounds.scatter.records import PlaneSize, corner_pixel, store_sample, weight_only
from inbounds.scatter.samples import Samples, StoredSamples

BLOCK_SIZE = 128


def write_sums(out: Tensor, samples: Samples, source: Tensor) -> None:
    batch, groups, count = samples.shape
    _, pixels, channels = out.shape
    corners = 1 << samples.axes
    touches, slots = count * corners, 2 * count * corners

    # Each corner of each sample becomes a sample of its own, which lands on a slot.
    owners = out.new_empty((batch * groups, slots), dtype=torch.int64).zero_()
    on_slots = StoredSamples.empty(
        samples.records,
        (batch, groups, touches),
        (slots,),
        weighted=True,
        repeat=samples.repeat * corners,
    )
    launch(
        claim_slots_kernel,
        batch * groups * cdiv(touches, BLOCK_SIZE),
        **samples.read_arguments(),
        owners_ptr=owners,
        out_keys_ptr=on_slots.keys,
        out_records_ptr=on_slots.records,
        touches=touches,
        slots=slots,
        AXES=samples.axes,
        BLOCK_SIZE=BLOCK_SIZE,
    )

    table = out.new_empty((batch, slots, channels))
    sorting.write_sums(table, on_slots, source)
    out.zero_()
    launch(
        spread_slots_kernel,
        batch * cdiv(slots * channels, BLOCK_SIZE),
        any_alignment=("out_ptr",),
        out_ptr=out,
        table_ptr=table,
        owners_ptr=owners,
        pixels=pixels,
        slots=slots,
        GROUPS=groups,
        CHANNELS=channels // groups,
        OUT_PLANAR=is_planar(out),
        BLOCK_SIZE=BLOCK_SIZE,
    )


@kernel
def claim_slots_kernel(
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    owners_ptr: tl.tensor,  # for each slot, its pixel plus one, or 0 while it is free
    out_keys_ptr: tl.tensor,
    out_records_ptr: tl.tensor,
    touches: tl.int64,
    slots: tl.int64,
    depth: tl.int64,
    height: tl.int64,
    width: tl.int64,
    READ: tl.constexpr,
    FORMAT: tl.constexpr,
    AXES: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    plane, block = divmod32(tl.program_id(0), tl.cdiv(touches, BLOCK_SIZE))
    touch = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    index, mask = plane * touches + touch, touch < touches
    corner, size = touch.to(tl.int32) % (1 << AXES), PlaneSize(width, height, depth)
    key, record = READ.function(keys_ptr, records_ptr, index >> AXES, mask, size, FORMAT)

    pixel, inside = corner_pixel(key, size, corner, AXES)
    weight = record.weight
    for axis in tl.static_range(AXES):
        fraction = record.fractions[axis]
        weight *= tl.where(corner >> axis & 1 == 1, fraction, 1 - fraction)
    slot = claim(owners_ptr + plane * slots, pixel.to(tl.int64) + 1, inside, slots)
    store_sample(out_keys_ptr, out_records_ptr, index, mask, slot, inside, weight_only(weight), 1)


@kernel
def spread_slots_kernel(
    out_ptr: tl.tensor,
    table_ptr: tl.tensor,
    owners_ptr: tl.tensor,
    pixels: tl.int64,
    slots: tl.int64,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    OUT_PLANAR: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    ALL_CHANNELS: tl.constexpr = GROUPS * CHANNELS
    image, block = divmod32(tl.program_id(0), tl.cdiv(slots * ALL_CHANNELS, BLOCK_SIZE))
    element = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    slot, channel = element // ALL_CHANNELS, element % ALL_CHANNELS
    plane = image * GROUPS + channel // CHANNELS
    pixel = tl.load(owners_ptr + plane * slots + slot, slot < slots, other=0) - 1
    total = tl.load(table_ptr + image * slots * ALL_CHANNELS + element, slot < slots)
    offset = element_offset(image, pixel, channel, pixels, ALL_CHANNELS, OUT_PLANAR)
    tl.store(out_ptr + offset, total, pixel >= 0)
