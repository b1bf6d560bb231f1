from collections.abc import Iterable, Iterator, Mapping

import torch


def record_stream(batch: object) -> None:
    """Call this on each batch, as soon as the prefetcher has handed it over."""
    if isinstance(batch, torch.Tensor):
        if batch.is_cuda:
            # Its memory may not be reused until this stream has finished with it.
            batch.record_stream(torch.cuda.current_stream())
    elif isinstance(batch, Mapping):
        record_stream(list(batch.values()))
    elif isinstance(batch, list | tuple):
        for part in batch:
            record_stream(part)
    elif hasattr(batch, "__dict__") and not callable(batch):
        record_stream(vars(batch))  # an object with tensors as attributes


def with_recorded_stream(prefetcher: Iterable) -> Iterator:
    """Or, in each epoch, write: for batch in with_recorded_stream(prefetcher): ..."""
    for batch in prefetcher:
        record_stream(batch)
        yield batch
