"""Where samples landed: what an operator describes and every scatter method reads."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.runtime.checks import wide
from inbounds.runtime.launch import cdiv, kernel, launch

# The key of a sample that touches no pixel.
DEAD = tl.constexpr(-1)


@dataclass(frozen=True)
class Samples:
    """Samples on a stack of independent planes. A plane is one channel group of one image.

    With `axes` 2 or 3 a sample spreads linearly over the 4 or 8 pixels around it. Its key is the
    flat index of the lowest of them in the plane padded by one pixel all round, so that a sample
    hanging over the edge has a key too. With `axes` 0 a sample lands on one pixel, and the key is
    that pixel's flat index. Its record is its fractions along x, y and z, and a factor on its whole
    contribution, which is 1 unless the samples are `weighted`.

    A kernel gets the key and the record from `read(keys, records, index, mask, (width, height,
    depth), form)`. An operator whose coordinates are cheap to locate passes those as `records`,
    with a `read` of its own and no `keys`. The others write `StoredSamples`.
    """

    shape: tuple[int, int, int]  # batch, groups, samples on a plane
    size: tuple[int, ...]  # a plane's [[depth,] height,] width
    axes: int
    weighted: bool
    repeat: int  # this many consecutive samples share one row of the source
    keys: Tensor | None
    records: Tensor
    read: Any
    form: tuple[Any, ...]

    @property
    def cells(self) -> int:
        """How many different keys a plane has."""
        return _cells(self.size, self.axes)

    @property
    def volume(self) -> tuple[int, ...]:
        """A plane's (depth, height, width), with ones for the axes it lacks."""
        return (1, 1, *self.size)[-3:]

    def constants(self, channels: int) -> dict[str, Any]:
        """The compile-time arguments that the scatter's kernels have in common."""
        groups = self.shape[1]
        return {
            "AXES": self.axes, "FORM": self.form, "REPEAT": self.repeat, "GROUPS": groups,
            "CHANNELS": channels // groups,
        }  # fmt: skip

    def stored(self) -> "StoredSamples":
        size = self.size if self.axes else (self.cells,)
        to = StoredSamples.empty(
            self.records, self.shape, size, weighted=self.weighted, repeat=self.repeat
        )
        total = math.prod(self.shape)
        launch(
            store_samples_kernel, cdiv(total, 256), self.keys, self.records, to.keys, to.records,
            total, *self.volume, READ=self.read, FORM=self.form, TO_FORM=to.form, BLOCK=256,
        )  # fmt: skip
        return to


@dataclass(frozen=True)
class StoredSamples(Samples):
    """A stored record has only the fractions that the axes call for, and any weight comes last."""

    keys: Tensor  # `shape`; and `records` is (*shape, fields)

    @staticmethod
    def empty(
        like: Tensor, shape: tuple[int, int, int], size: tuple[int, ...],
        *, weighted: bool, repeat: int = 1,
    ) -> "StoredSamples":  # fmt: skip
        """Room for `write_sample` to fill. A `size` of (pixels,) means that there are no axes."""
        axes = len(size) if len(size) > 1 else 0
        cells = _cells(size, axes)
        # A radix sort makes one pass for each byte of the key. The 16-bit keys are unsigned.
        key = torch.int16 if cells < 2**16 else torch.int32 if cells < 2**31 else torch.int64
        fields = 1 if axes == 0 else 2 if axes == 2 and not weighted else 4
        keys = like.new_empty(shape, dtype=key)
        records = like.new_empty((*shape, fields), dtype=wide(like.dtype))
        return StoredSamples(
            shape, size, axes, weighted, repeat, keys, records, _read_stored, (fields, weighted)
        )

    def stored(self) -> "StoredSamples":
        return self


def _cells(size: tuple[int, ...], axes: int) -> int:
    return math.prod(length + 2 if axes else length for length in size)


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
    records: tl.tensor, index: tl.tensor, mask: tl.tensor, FORM: tl.constexpr
) -> tl.tuple:
    """(x, y, z fractions, weight), in one load. Fractions that a record lacks mean nothing."""
    FIELDS: tl.constexpr = FORM[0]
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
    if not FORM[1]:
        weight = tl.full(x.shape, 1.0, x.dtype)
    return x, y, z, weight


@triton.jit
def _read_stored(
    keys: tl.tensor, records: tl.tensor, index: tl.tensor, mask: tl.tensor, size: tl.tuple,
    FORM: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    return read_key(keys, index, mask), read_record(records, index, mask, FORM)


@kernel
def store_samples_kernel(
    keys: tl.tensor, records: tl.tensor, to_keys: tl.tensor, to_records: tl.tensor,
    total: tl.int64, depth: tl.int64, height: tl.int64, width: tl.int64,
    READ: tl.constexpr, FORM: tl.constexpr, TO_FORM: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    key, record = READ(keys, records, index, index < total, (width, height, depth), FORM)
    if TO_FORM[0] == 1:
        fields = (record[3],)
    elif TO_FORM[0] == 2:
        fields = (record[0], record[1])  # type: ignore[assignment]
    else:
        fields = record
    write_sample(to_keys, to_records, index, index < total, key, key != DEAD, fields)


@triton.jit
def corner_share(record: tl.tuple, CORNER: tl.constexpr, AXES: tl.constexpr) -> tl.tensor:
    """The part of a sample that goes to one of its pixels. CORNER's bits step along x, y and z."""
    share = tl.full(record[0].shape, 1.0, record[0].dtype)
    for axis in tl.static_range(AXES):
        share *= record[axis] if CORNER >> axis & 1 else 1 - record[axis]
    return share
