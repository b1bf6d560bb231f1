"""One sample as a kernel sees it, and its form in memory.

With 2 or 3 axes a sample spreads linearly over the 4 or 8 pixels around it. Its *key* is the flat
index of the lowest of them in the plane padded by one pixel all round, so that a sample hanging
over the edge has a key too. With no axes a sample lands on one pixel, and the key is that pixel's
flat index. Its *record* is its fractions along x, y and z, and a weight on its whole contribution.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from inbounds.kernels.bilinear import Location

# The key of a sample that touches no pixel.
NO_KEY = tl.constexpr(-1)


class Record(NamedTuple):
    fractions: tl.tuple  # along x, y and z. Those beyond the plane's axes mean nothing
    weight: tl.tensor


class RecordFormat(NamedTuple):
    """A stored record has only the fractions that the axes call for, and any weight comes last."""

    length: int  # 1, 2 or 4 numbers
    weighted: bool


class AxisTaps(NamedTuple):
    """The 1, 2 or 4 pixels that a point touches along an axis. A field has an entry for each."""

    indices: tl.tuple
    inside: tl.tuple
    weights: tl.tuple
    slopes: tl.tuple  # the weights' derivatives by the coordinate


class PlaneSize(NamedTuple):
    """In the order of the axes x, y and z. An image has a depth of 1."""

    width: tl.tensor
    height: tl.tensor
    depth: tl.tensor


@triton.jit
def padded_index(
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    AXES: tl.constexpr,
) -> tl.tensor:
    """The key of pixel (x, y, z). Each coordinate may be one step outside the plane."""
    line = y + 1
    if AXES == 3:
        line += (z + 1) * (height + 2)
    return line * (width + 2) + x + 1


@triton.jit
def corner_share(fractions: tl.tuple, CORNER: tl.constexpr, AXES: tl.constexpr) -> tl.tensor:
    """The part of a sample that goes to one of its pixels. CORNER's bits step along x, y and z."""
    share = tl.full(fractions[0].shape, 1.0, fractions[0].dtype)
    for axis in tl.static_range(AXES):
        share *= fractions[axis] if CORNER >> axis & 1 else 1 - fractions[axis]
    return share


@triton.jit
def corner_pixel(
    key: tl.tensor,
    size: PlaneSize,
    corner: tl.tensor,
    AXES: tl.constexpr,
) -> tl.tuple:
    """The flat index of one of a sample's pixels, and whether the plane has that pixel."""
    pixel, inside = key, key != NO_KEY
    if AXES > 0:
        padded_width = (size.width + 2).to(key.dtype)
        padded_height = (size.height + 2).to(key.dtype)
        line = key // padded_width
        x = key - line * padded_width - 1 + (corner & 1)
        y = (line % padded_height if AXES == 3 else line) - 1 + (corner >> 1 & 1)
        inside &= (x >= 0) & (x < size.width) & (y >= 0) & (y < size.height)
        pixel = y * size.width + x
        if AXES == 3:
            z = line // padded_height - 1 + (corner >> 2)
            inside &= (z >= 0) & (z < size.depth)
            pixel += z * size.height * size.width
    return pixel, inside


@triton.jit
def store_sample(
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    index: tl.tensor,
    mask: tl.tensor,
    key: tl.tensor,
    valid: tl.tensor,
    record: Record,
    LENGTH: tl.constexpr,
) -> None:
    """Store a block of samples, in records of LENGTH numbers."""
    tl.store(keys_ptr + index, tl.where(valid, key, NO_KEY).to(keys_ptr.dtype.element_ty), mask)
    if LENGTH == 1:
        tl.store(records_ptr + index, record.weight, mask)
    else:
        x, y, z = record.fractions
        if LENGTH == 2:
            numbers = tl.join(x, y)
        else:
            numbers = tl.join(tl.join(x, z), tl.join(y, record.weight))
            numbers = tl.reshape(numbers, (index.shape[0], 4))
        offset = index[:, None] * LENGTH + tl.arange(0, LENGTH)[None, :]
        tl.store(records_ptr + offset, numbers, mask[:, None])


@triton.jit
def store_bilinear_sample(
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    tickets_ptr: tl.tensor,
    plane: tl.tensor,
    index: tl.tensor,
    mask: tl.tensor,
    at: Location,
    weight: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
) -> None:
    """Store weighted samples of an image, and take their tickets unless those are None."""
    key = padded_index(at.x.to(tl.int64), at.y.to(tl.int64), 0, height, width, AXES=2)
    record = Record((at.x_fraction, at.y_fraction, tl.zeros_like(at.x_fraction)), weight)
    store_sample(keys_ptr, records_ptr, index, mask, key, at.valid, record, LENGTH=4)
    if tickets_ptr is not None:
        length_ptr = lengths_ptr + plane * (height + 2) * (width + 2) + key
        tl.store(tickets_ptr + index, tl.atomic_add(length_ptr, 1, at.valid, sem="relaxed"), mask)


@triton.jit
def weight_only(weight: tl.tensor) -> Record:
    """The record of a sample with no axes."""
    return Record((weight, weight, weight), weight)


@triton.jit
def load_key(keys_ptr: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(keys_ptr + index, mask, other=NO_KEY)


@triton.jit
def load_record(
    records_ptr: tl.tensor,
    index: tl.tensor,
    mask: tl.tensor,
    FORMAT: tl.constexpr,
) -> Record:
    """A block of records in a `RecordFormat`, in one load."""
    if FORMAT.length == 1:
        x = tl.load(records_ptr + index, mask, other=0.0)
        y, z, weight = x, x, x
    else:
        offset = index.to(tl.int64)[:, None] * FORMAT.length + tl.arange(0, FORMAT.length)[None, :]
        numbers = tl.load(records_ptr + offset, mask[:, None], other=0.0)
        if FORMAT.length == 2:
            x, y = tl.split(numbers)
            z, weight = x, x
        else:
            even, odd = tl.split(tl.reshape(numbers, (index.shape[0], 2, 2)))
            x, z = tl.split(even)
            y, weight = tl.split(odd)
    if not FORMAT.weighted:
        weight = tl.full(x.shape, 1.0, x.dtype)
    return Record((x, y, z), weight)


@triton.jit
def read_stored_sample(
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    index: tl.tensor,
    mask: tl.tensor,
    size: PlaneSize,
    FORMAT: tl.constexpr,
) -> tl.tuple:
    """The `Samples.read` of stored samples."""
    return load_key(keys_ptr, index, mask), load_record(records_ptr, index, mask, FORMAT)
