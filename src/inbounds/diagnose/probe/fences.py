"""The detectors' hold on guard pages: open the fence around an allocation, or read its slack."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from inbounds.diagnose import gpu, guard
from inbounds.diagnose.guard import SIDES, Side

CLOSED, READS, OPEN = 0, 1, 3  # what a fence lets through
_ALLOCATION = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Allocation(NamedTuple):
    pointer: int
    size: int
    device: int


def allocation_of(tensor: Tensor) -> Allocation | None:
    """None for a tensor whose memory is not the allocator's."""
    storage = tensor.untyped_storage()
    if not (gpu.holds(tensor) and storage.resizable() and storage.nbytes()):
        return None
    return Allocation(storage.data_ptr(), storage.nbytes(), tensor.device.index or 0)


class Fences:
    """Turns guard pages on."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self._library = guard.install(side)
        self._library.open_fence.argtypes = (*_ALLOCATION, ctypes.c_int, ctypes.c_int)
        self._library.renew_slack.argtypes = _ALLOCATION
        ctypes.c_int.in_dll(self._library, "mark_slack").value = side == "after"
        # Training scripts log their memory, and only the caching allocator keeps such figures.
        torch._C._cuda_memoryStats = lambda device: {}
        torch._C._cuda_resetPeakMemoryStats = lambda device: None
        torch._C._cuda_resetAccumulatedMemoryStats = lambda device: None

    def set(self, allocation: Allocation, side: Side, rights: int) -> None:
        self._library.open_fence(*allocation, side == "after", rights)

    def open(self, allocation: Allocation) -> None:
        for side in SIDES:
            self.set(allocation, side, OPEN)

    def written_slack(self, tensor: Tensor) -> int:
        """How many bytes past its end were reached by a write since this was last asked."""
        allocation = allocation_of(tensor)
        return self._library.renew_slack(*allocation) if allocation and allocation.size % 16 else 0

    @contextlib.contextmanager
    def on_allocate(self, action: Callable[[Allocation], None]) -> Iterator[None]:
        callback = ctypes.CFUNCTYPE(None, *_ALLOCATION)(lambda *fields: action(Allocation(*fields)))
        hook = ctypes.c_void_p.in_dll(self._library, "on_allocate")
        hook.value = ctypes.cast(callback, ctypes.c_void_p).value
        try:
            yield
        finally:
            hook.value = None
