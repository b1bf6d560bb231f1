"""Where samples landed: what an operator writes and every scatter method reads."""

import math
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.checks import wide

# The key of a sample that touches no pixel.
DEAD = tl.constexpr(-1)


@dataclass(frozen=True)
class Samples:
    """Samples on a stack of independent planes. A plane is one channel group of one image.

    With `axes` 2 or 3 a sample spreads linearly over the 4 or 8 pixels around it. Its key is the
    flat index of the lowest of them in the plane padded by one pixel all round, so that a sample
    hanging over the edge has a key too. With `axes` 0 a sample lands on one pixel, and the key is
    that pixel's flat index.

    A record is the sample's fractions along x, y and z, as far as it has them. If the samples are
    `weighted`, its last field is a factor on the sample's whole contribution.
    """

    keys: Tensor  # (batch, groups, count)
    records: Tensor  # (batch, groups, count, fields)
    size: tuple[int, ...]  # a plane's ([depth,] height, width), or (pixels,) with no axes
    weighted: bool
    repeat: int  # this many consecutive samples share one row of the source

    @staticmethod
    def empty(
        like: Tensor, batch: int, groups: int, count: int, size: tuple[int, ...],
        *, weighted: bool, repeat: int = 1,
    ) -> "Samples":  # fmt: skip
        """Room for `count` samples a plane, to be filled by `write_sample`."""
        cells = _cells(size)
        # A radix sort makes one pass for each byte of the key. The 16-bit keys are unsigned.
        key = torch.int16 if cells < 2**16 else torch.int32 if cells < 2**31 else torch.int64
        fields = 1 if len(size) == 1 else 2 if len(size) == 2 and not weighted else 4
        keys = like.new_empty((batch, groups, count), dtype=key)
        records = like.new_empty((batch, groups, count, fields), dtype=wide(like.dtype))
        return Samples(keys, records, size, weighted, repeat)

    @property
    def axes(self) -> int:
        return len(self.size) if len(self.size) > 1 else 0

    @property
    def cells(self) -> int:
        """How many different keys a plane has."""
        return _cells(self.size)

    @property
    def extent(self) -> tuple[int, ...]:
        """A plane's (depth, height, width), with ones for the axes it lacks."""
        return (1, 1, *self.size)[-3:]

    def constants(self, channels: int) -> dict[str, int]:
        """The compile-time arguments that the scatter's kernels have in common."""
        groups = self.keys.shape[1]
        return {
            "AXES": self.axes, "FIELDS": self.records.shape[-1], "WEIGHTED": self.weighted,
            "REPEAT": self.repeat, "GROUPS": groups, "CHANNELS": channels // groups,
        }  # fmt: skip


def zeroed_sums(out: Tensor) -> Tensor:
    """Zeros for float atomics to add into: `out` itself, unless that is too narrow for sums."""
    dtype = wide(out.dtype)
    return out.zero_() if out.dtype == dtype else torch.zeros_like(out, dtype=dtype)


def _cells(size: tuple[int, ...]) -> int:
    return math.prod(length + 2 for length in size) if len(size) > 1 else size[0]


@triton.jit
def padded_index(
    x: tl.tensor, y: tl.tensor, z: tl.tensor, height: tl.tensor, width: tl.tensor,
    AXES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The key of pixel (x, y, z). Each coordinate may be one step outside the plane."""
    line = y + 1
    if AXES == 3:
        line += (z + 1) * (height + 2)
    return line * (width + 2) + x + 1


@triton.jit
def write_sample(
    keys: tl.tensor, records: tl.tensor, index: tl.tensor, mask: tl.tensor,
    key: tl.tensor, live: tl.tensor, record: tl.tuple,
) -> None:  # fmt: skip
    """Store a block of samples. `record` holds 1, 2 or 4 fields."""
    tl.store(keys + index, tl.where(live, key, DEAD).to(keys.dtype.element_ty), mask)
    if len(record) == 1:
        tl.store(records + index, record[0], mask)
    else:
        if len(record) == 2:
            fields = tl.join(record[0], record[1])
        else:
            fields = tl.join(tl.join(record[0], record[2]), tl.join(record[1], record[3]))
            fields = tl.reshape(fields, (index.shape[0], 4))
        at = index[:, None] * len(record) + tl.arange(0, len(record))[None, :]
        tl.store(records + at, fields, mask[:, None])


@triton.jit
def read_key(keys: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tl.tensor:
    key = tl.load(keys + index, mask, other=DEAD)
    if keys.dtype.element_ty == tl.int16:
        key = tl.where(key == DEAD, DEAD, key.to(tl.int32) & 0xFFFF)
    return key


@triton.jit
def read_record(
    records: tl.tensor, index: tl.tensor, mask: tl.tensor,
    FIELDS: tl.constexpr, WEIGHTED: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """(x, y, z fractions, weight), in one load. Fractions that a record lacks mean nothing."""
    if FIELDS == 1:
        x = tl.load(records + index, mask, other=0.0)
        y, z, weight = x, x, x
    else:
        at = index.to(tl.int64)[:, None] * FIELDS + tl.arange(0, FIELDS)[None, :]
        fields = tl.load(records + at, mask[:, None], other=0.0)
        if FIELDS == 2:
            x, y = tl.split(fields)
            z, weight = x, x
        else:
            even, odd = tl.split(tl.reshape(fields, (index.shape[0], 2, 2)))
            x, z = tl.split(even)
            y, weight = tl.split(odd)
    if not WEIGHTED:
        weight = tl.full(x.shape, 1.0, x.dtype)
    return x, y, z, weight


@triton.jit
def corner_share(record: tl.tuple, CORNER: tl.constexpr, AXES: tl.constexpr) -> tl.tensor:
    """The part of a sample that goes to one of its pixels. CORNER's bits step along x, y and z."""
    share = tl.full(record[0].shape, 1.0, record[0].dtype)
    for axis in tl.static_range(AXES):
        share *= record[axis] if CORNER >> axis & 1 else 1 - record[axis]
    return share
