"""Where samples landed: what an operator describes and every scatter method reads."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv
from inbounds.runtime.dtypes import accumulation_dtype
from inbounds.runtime.launch import callback, kernel, launch
from inbounds.scatter.records import (
    NO_KEY,
    PlaneSize,
    RecordFormat,
    read_stored_sample,
    store_sample,
)

STORE_BLOCK = 256


class Footprints(NamedTuple):
    """Another way to read samples, for `fixed_point`: each row of the source is one point.

    The Triton function `read(records_ptr, index, mask, size, format)` gives a point's `AxisTaps`
    along each axis. They lie within 3 pixels of the first, and their weights are at most 1.
    """

    read: Any
    taps: int  # along one axis


class Tickets(NamedTuple):
    """The first step of a sort (see `sorted_index`): samples queue up at their cells."""

    filled: Tensor  # two zeros, for the next step
    lengths: Tensor  # of each cell's queue
    places: Tensor  # each sample's in its queue


@dataclass(frozen=True)
class Samples:
    """Samples on a stack of independent planes. A plane is one channel group of one image.

    A kernel gets a sample's key and record (see `records`) from the Triton function
    `read(keys_ptr, records_ptr, index, mask, size, format)`. An operator whose coordinates are
    cheap to locate passes those as `records`, with a `read` and a `format` of its own and no
    `keys`. The others write `StoredSamples`.
    """

    shape: tuple[int, int, int]  # batch, groups, samples on a plane
    size: tuple[int, ...]  # a plane's [[depth,] height,] width
    axes: int  # 2 or 3 if a sample spreads over the pixels around it, and otherwise 0
    weighted: bool  # otherwise every weight is 1
    repeat: int  # this many consecutive samples share one row of the source
    keys: Tensor | None
    records: Tensor
    read: Any
    format: Any
    footprints: Footprints | None

    @property
    def cells(self) -> int:
        """How many different keys a plane has."""
        return _count_cells(self.size, self.axes)

    @property
    def volume(self) -> tuple[int, ...]:
        """A plane's (depth, height, width), with ones for the axes it lacks."""
        return (1, 1, *self.size)[-3:]

    def read_arguments(self) -> dict[str, Any]:
        """The arguments with which a kernel calls `read`."""
        depth, height, width = self.volume
        return {
            "keys_ptr": self.keys,
            "records_ptr": self.records,
            "depth": depth,
            "height": height,
            "width": width,
            "READ": callback(self.read),
            "FORMAT": self.format,
        }

    def plane_constants(self, channels: int) -> dict[str, Any]:
        """The compile-time arguments that describe a plane, if an image has `channels`."""
        _, groups, _ = self.shape
        return {
            "AXES": self.axes,
            "REPEAT": self.repeat,
            "GROUPS": groups,
            "CHANNELS": channels // groups,
        }

    def stored(self) -> "StoredSamples":
        size = self.size if self.axes else (self.cells,)
        out = StoredSamples.empty(
            self.records, self.shape, size, weighted=self.weighted, repeat=self.repeat
        )
        total = math.prod(self.shape)
        launch(
            store_samples_kernel,
            cdiv(total, STORE_BLOCK),
            **self.read_arguments(),
            out_keys_ptr=out.keys,
            out_records_ptr=out.records,
            total=total,
            OUT_LENGTH=out.format.length,
            BLOCK_SIZE=STORE_BLOCK,
        )
        return out


@dataclass(frozen=True)
class StoredSamples(Samples):
    keys: Tensor  # `shape`; and `records` is (*shape, format.length)
    format: RecordFormat
    tickets: Tickets | None = None  # if whatever stores the samples is to take these too

    @classmethod
    def empty(
        cls,
        like: Tensor,
        shape: tuple[int, int, int],
        size: tuple[int, ...],
        *,
        weighted: bool,
        repeat: int = 1,
    ) -> "StoredSamples":
        """Room for `store_sample` to fill. A `size` of (pixels,) means that there are no axes."""
        axes = len(size) if len(size) > 1 else 0
        cells = _count_cells(size, axes)
        key_dtype = torch.int32 if cells < 2**31 else torch.int64
        length = 1 if axes == 0 else 2 if axes == 2 and not weighted else 4
        return cls(
            shape=shape,
            size=size,
            axes=axes,
            weighted=weighted,
            repeat=repeat,
            keys=like.new_empty(shape, dtype=key_dtype),
            records=like.new_empty((*shape, length), dtype=accumulation_dtype(like.dtype)),
            read=read_stored_sample,
            format=RecordFormat(length, weighted),
            footprints=None,
        )

    def stored(self) -> "StoredSamples":
        return self


def store_arguments(samples: StoredSamples | None) -> dict[str, Any]:
    """The pointers for `store_bilinear_sample`."""
    tickets = None if samples is None else samples.tickets
    return {
        "keys_ptr": None if samples is None else samples.keys,
        "records_ptr": None if samples is None else samples.records,
        "lengths_ptr": None if tickets is None else tickets.lengths,
        "tickets_ptr": None if tickets is None else tickets.places,
    }


def _count_cells(size: tuple[int, ...], axes: int) -> int:
    return math.prod(length + 2 if axes else length for length in size)


@kernel
def store_samples_kernel(
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    out_keys_ptr: tl.tensor,
    out_records_ptr: tl.tensor,
    total: tl.int64,
    depth: tl.int64,
    height: tl.int64,
    width: tl.int64,
    READ: tl.constexpr,
    FORMAT: tl.constexpr,
    OUT_LENGTH: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = index < total
    key, record = READ.function(
        keys_ptr, records_ptr, index, mask, PlaneSize(width, height, depth), FORMAT
    )
    store_sample(out_keys_ptr, out_records_ptr, index, mask, key, key != NO_KEY, record, OUT_LENGTH)
