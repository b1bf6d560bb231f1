"""Time the uploads and the steps of a prefetched loop, by the GPU's own clock."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from prefetcher import Prefetcher
from torch.cuda import Event


@dataclass
class Batch:
    block: int  # which block of memory it was given, counting from 0
    upload: list[float]  # from and to, in milliseconds
    step: list[float]  # the model's work on it, which ends by reading it
    seen: int  # the number that the step found in it


def mark() -> Event:
    """An event notes the time at which the current stream gets to it."""
    return torch.cuda.current_stream().record_event(Event(enable_timing=True))


class TimedUpload:
    """Stands in for a batch on the CPU, and marks both ends of its upload."""

    def __init__(self, on_cpu: torch.Tensor) -> None:
        self.on_cpu = on_cpu

    def to(self, device: str, non_blocking: bool) -> torch.Tensor:
        began = mark()
        on_gpu = self.on_cpu.to(device, non_blocking=non_blocking)
        self.marks = [began, mark()]
        return on_gpu


def measure(
    numbered: list[torch.Tensor], through: Callable[[Prefetcher], Iterable], cycles: int
) -> list[Batch]:
    """Each step keeps the GPU busy for so many clock cycles, then reads its batch."""
    uploads = [TimedUpload(on_cpu) for on_cpu in numbered]
    prefetcher = Prefetcher(uploads)
    for _ in range(2):  # the first epoch also has to get memory from the driver
        torch.cuda.synchronize()
        start, steps = mark(), []
        for batch in through(prefetcher):
            began = mark()
            torch.cuda._sleep(cycles)
            steps.append((batch.data_ptr(), batch.max(), [began, mark()]))
        del batch
    torch.cuda.synchronize()

    blocks = list(dict.fromkeys(address for address, _, _ in steps))
    return [
        Batch(
            block=blocks.index(address),
            upload=[start.elapsed_time(event) for event in upload.marks],
            step=[start.elapsed_time(event) for event in marks],
            seen=int(seen),
        )
        for upload, (address, seen, marks) in zip(uploads, steps, strict=True)
    ]
