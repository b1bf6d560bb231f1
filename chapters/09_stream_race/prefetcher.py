"""A prefetcher as it is often written."""

from collections.abc import Iterator

import torch


class Prefetcher:
    def __init__(self, batches: list[torch.Tensor]) -> None:
        self.batches, self.upload = batches, torch.cuda.Stream()

    def __iter__(self) -> Iterator[torch.Tensor]:
        ready = None
        for on_cpu in self.batches:
            with torch.cuda.stream(self.upload):
                arriving = on_cpu.to("cuda", non_blocking=True)
            if ready is not None:
                yield ready
            torch.cuda.current_stream().wait_stream(self.upload)
            ready = arriving
        yield ready
