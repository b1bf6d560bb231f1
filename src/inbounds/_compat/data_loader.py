"""Learn which indices each batch of a `DataLoader` was made from."""

import functools
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from inbounds._compat.probe import private

_ITERATOR = "torch.utils.data.dataloader:_BaseDataLoaderIter"
_Iterator = private(_ITERATOR)
_next_index = private(f"{_ITERATOR}._next_index")
_reset = private(f"{_ITERATOR}._reset")
_fetch = private("torch.utils.data._utils.fetch:_MapDatasetFetcher.fetch")


class Fetch(NamedTuple):
    batch: Any
    index: Any  # what the sampler gave: one index, or a list of them
    dataset: Any
    collate: Any


def uncollated(frame: FrameType) -> list[tuple[Any, Any]]:
    """Each index with its sample, if this is the frame in which a loader collates them."""
    if frame.f_code is not getattr(_fetch, "__code__", None):
        return []
    indices, samples = (frame.f_locals.get(name) for name in ("possibly_batched_index", "data"))
    is_batch = isinstance(indices, list) and isinstance(samples, list)
    return list(zip(indices, samples, strict=False)) if is_batch else []  # type: ignore[arg-type]


def watch_batches(on_batch: Callable[[Fetch], None]) -> None:
    """For the rest of this process's life. Without the private names, no batch is reported.

    Indices are drawn in this process, ahead of the workers, and batches come back in that order.
    """
    if _next_index is None or _reset is None:
        return
    next_batch = _Iterator.__next__

    def waiting(iterator: Any) -> deque[Any]:
        return vars(iterator).setdefault("_inbounds_indices", deque())

    def reset(iterator: Any, *args: Any, **kwargs: Any) -> Any:
        waiting(iterator).clear()  # persistent workers drop what the last epoch left
        return _reset(iterator, *args, **kwargs)

    def next_index(iterator: Any) -> Any:
        index = _next_index(iterator)
        waiting(iterator).append(index)
        return index

    @functools.wraps(next_batch)
    def next_watched(iterator: Any) -> Any:
        try:
            batch = next_batch(iterator)
        finally:  # a batch that raises uses up its indices too
            index = waiting(iterator).popleft() if waiting(iterator) else None

        state = vars(iterator)
        if state.get("_in_order", True):
            on_batch(Fetch(batch, index, state.get("_dataset"), state.get("_collate_fn")))
        return batch

    _Iterator._reset, _Iterator._next_index, _Iterator.__next__ = reset, next_index, next_watched
