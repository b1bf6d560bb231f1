"""Which samples of its data set a tensor holds, from the `DataLoader` through copies and views.

The note is kept on the storage, so views need no tracking. It passes to the results of copies and
of elementwise operators, and no further: any other operator may reorder or mix the samples.
"""

import dataclasses
import functools
import numbers
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, Subset, default_collate

from inbounds._base.strides import extent
from inbounds._compat import data_loader, operator_schemas
from inbounds.diagnose.model.findings import IN_ORDER, ORDER_ASSUMED, ORDER_UNKNOWN, Samples
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.tensors import is_plain, tensors_in

LARGEST_BATCH = 16_384  # samples. A report lists them all.
DEEPEST_BATCH = 4  # containers within containers
_COPIES = (operator_schemas.TO_COPY, "aten::clone", "aten::copy_", "aten::_pin_memory")
_NOTE = "_inbounds_samples"


class _Note(NamedTuple):
    samples: Samples
    dtype: torch.dtype
    start: int  # in the storage, in elements
    length: int


_any_noted = False


@functools.cache
def install() -> None:
    data_loader.watch_batches(_on_batch)


def held_by(tensor: Tensor) -> Samples | None:
    note: _Note | None = getattr(tensor.untyped_storage(), _NOTE, None)
    if note is None or tensor.dtype != note.dtype or tensor.numel() == 0:
        return None
    first, span = int(tensor.storage_offset()) - note.start, extent(tensor)
    if first < 0 or first + span > note.length:
        return None
    if note.samples.order == ORDER_UNKNOWN:
        return note.samples

    size = note.length // len(note.samples.indices)
    rows = range(first // size, (first + span - 1) // size + 1)
    whole_rows = tensor.is_contiguous() and first % size == span % size == 0
    if len(rows) == 1 or whole_rows:
        return _selected(note.samples, rows)

    step = tensor.stride(0) // size
    if step and tensor.stride(0) % size == 0 and len(rows[::step]) == len(tensor):
        return _selected(note.samples, rows[::step])
    return dataclasses.replace(_selected(note.samples, rows), order=ORDER_UNKNOWN)


def being_fetched(tensor: Tensor, frames: Sequence[FrameType]) -> Samples | None:
    """For a loader without workers: the sample that it is making, or collating from this tensor."""
    for frame in reversed(frames):
        for index, sample in data_loader.uncollated(frame):
            parts = _arrays_of(sample, DEEPEST_BATCH)
            if any(_became(part, tensor) for part in parts) and (indices := _as_integers(index)):
                return Samples(indices)

        code = frame.f_code
        if code.co_name == "__getitem__" and code.co_argcount == 2:
            dataset, index = (frame.f_locals.get(name) for name in code.co_varnames[:2])
            if isinstance(dataset, Dataset) and len(indices := _as_integers(index)) == 1:
                return Samples(indices, in_whole=_in_whole(dataset, indices))
    return None


def _became(part: Tensor | np.ndarray, tensor: Tensor) -> bool:
    """Collating makes a tensor of each NumPy array, on the same memory."""
    return part.ctypes.data == tensor.data_ptr() if isinstance(part, np.ndarray) else part is tensor


def carry(call: Call, result: Any) -> None:
    """Pass the note on to a call's result, if that has the same samples in the same places."""
    if not (_any_noted and call.operator and _keeps_places(call.operator, call.name)):
        return
    sources = tensors_in(call.args[1:2] if call.name == "aten::copy_" else call.args)
    held = [(source.shape, found) for source in sources if (found := held_by(source))]

    for tensor in tensors_in(result):
        fitting = {samples for shape, samples in held if shape == tensor.shape}
        if len(fitting) == 1:
            if held_by(tensor) not in fitting:
                _note(tensor, fitting.pop())
        elif fitting or call.name == "aten::copy_":
            vars(tensor.untyped_storage()).pop(_NOTE, None)


@functools.cache
def _keeps_places(operator: Any, name: str) -> bool:
    return name in _COPIES or torch.Tag.pointwise in operator.tags


def _on_batch(fetch: data_loader.Fetch) -> None:
    indices = _as_integers(fetch.index)
    if not 0 < len(indices) <= LARGEST_BATCH:
        return

    order = IN_ORDER if fetch.collate is default_collate else ORDER_ASSUMED
    samples = Samples(indices, order, _in_whole(fetch.dataset, indices))
    for tensor in tensors_in(list(_arrays_of(fetch.batch, DEEPEST_BATCH))):
        by_row = len(indices) == 1 or tensor.shape[:1] == (len(indices),)
        _note(tensor, samples if by_row else dataclasses.replace(samples, order=ORDER_UNKNOWN))


def _note(tensor: Tensor, samples: Samples) -> None:
    global _any_noted
    _any_noted = True

    is_dense = extent(tensor) == tensor.numel()
    rows_follow = tensor.is_contiguous() or (
        is_dense and tensor.stride(0) * len(samples.indices) == tensor.numel()
    )
    if len(samples.indices) > 1 and not rows_follow:
        samples = dataclasses.replace(samples, order=ORDER_UNKNOWN)
    note = _Note(samples, tensor.dtype, int(tensor.storage_offset()), extent(tensor))
    vars(tensor.untyped_storage())[_NOTE] = note


def _selected(samples: Samples, rows: range) -> Samples:
    chosen = slice(rows.start, rows.stop, rows.step)
    return Samples(samples.indices[chosen], samples.order, samples.in_whole[chosen])


def _as_integers(index: Any) -> tuple[int, ...]:
    """Empty for an iterable data set, and for keys that are no numbers."""
    index = index.tolist() if hasattr(index, "tolist") else index
    keys = index if isinstance(index, list | range) else [index]
    return tuple(map(int, keys)) if all(isinstance(k, numbers.Integral) for k in keys) else ()


def _in_whole(dataset: Any, indices: tuple[int, ...]) -> tuple[int, ...]:
    mapped: tuple[int, ...] = ()
    while type(dataset) is Subset:
        table: Any = dataset.indices
        if isinstance(table, Tensor):  # indexing it would be a call of ours among the script's
            table = table.numpy() if table.is_cpu else None
        if table is None:
            return ()
        mapped = indices = _as_integers([table[index] for index in indices])
        dataset = dataset.dataset
    return mapped


def _arrays_of(batch: Any, depth: int) -> Iterator[Tensor | np.ndarray]:
    if is_plain(batch) or isinstance(batch, np.ndarray):
        yield batch
    elif depth:
        if isinstance(batch, Mapping):
            parts = list(batch.values())
        elif isinstance(batch, list | tuple):
            parts = list(batch)
        else:
            parts = list(getattr(batch, "__dict__", {}).values())
        for part in parts:
            yield from _arrays_of(part, depth - 1)
