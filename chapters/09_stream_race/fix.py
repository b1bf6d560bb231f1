from collections.abc import Iterable, Iterator

import torch


def with_recorded_stream(prefetcher: Iterable) -> Iterator:
    """In each epoch, write: for batch in with_recorded_stream(prefetcher): ..."""
    for batch in prefetcher:
        parts = batch.values() if isinstance(batch, dict) else batch
        for part in [batch] if torch.is_tensor(batch) else parts:
            if torch.is_tensor(part) and part.is_cuda:
                # Its memory may not be reused until this stream has finished with it.
                part.record_stream(torch.cuda.current_stream())
        yield batch
