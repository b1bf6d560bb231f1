"""The observers' hold on guard pages: open the fence around an allocation, or read its slack.

A fence is the range of unmapped addresses on one side of an allocation. Its slack is the few bytes
that alignment leaves between its end and that fence.
"""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torch import Tensor

from inbounds.diagnose.model.findings import TensorInfo
from inbounds.diagnose.model.plan import SIDES, Side
from inbounds.diagnose.probe import gpu, guard

CLOSED, READ_ONLY, OPEN = 0, 1, 3  # what a fence lets through
ALIGNMENT = 16  # as in guard.c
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


def temporary(allocation: Allocation) -> TensorInfo:
    """Describe memory that a call allocates and does not return."""
    return TensorInfo(
        names=(),
        role="a temporary that the call allocates",
        shape=(allocation.size,),
        dtype="bytes",
        device="cuda",
        made_at=None,
    )


class Fences:
    """Turns guard pages on."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self._library = guard.install(side)
        self._library.open_fence.argtypes = (*_ALLOCATION, ctypes.c_int, ctypes.c_int)
        self._library.open_wrapped.argtypes = (*_ALLOCATION, ctypes.c_int)
        self._library.renew_slack.argtypes = _ALLOCATION
        ctypes.c_int.in_dll(self._library, "mark_slack").value = side == "after"

    def set(self, allocation: Allocation, side: Side, rights: int) -> None:
        self._library.open_fence(*allocation, side == "after", rights)

    def open(self, allocation: Allocation) -> None:
        for side in SIDES:
            self.set(allocation, side, OPEN)

    def set_wrapped(self, allocation: Allocation, rights: int) -> None:
        """For the addresses that its offsets reach if they overflow 32 bits, if they can."""
        self._library.open_wrapped(*allocation, rights)

    def written_slack(self, tensor: Tensor) -> int:
        """How many bytes past its end were reached by a write since this was last asked."""
        allocation = allocation_of(tensor)
        if allocation is None or allocation.size % ALIGNMENT == 0:
            return 0
        return self._library.renew_slack(*allocation)

    @contextlib.contextmanager
    def on_allocate(self, action: Callable[[Allocation], None]) -> Iterator[None]:
        callback = ctypes.CFUNCTYPE(None, *_ALLOCATION)(lambda *fields: action(Allocation(*fields)))
        hook = ctypes.c_void_p.in_dll(self._library, "on_allocate")
        hook.value = ctypes.cast(callback, ctypes.c_void_p).value
        try:
            yield
        finally:
            hook.value = None
