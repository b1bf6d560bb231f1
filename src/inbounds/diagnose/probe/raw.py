"""One trial on a raw kernel, of which only the pointers are seen: see `driver/bisection.py`."""

from torch import Tensor

from inbounds.diagnose.model.events import GapPassed, PointerSuspected, Reached
from inbounds.diagnose.model.findings import TensorInfo
from inbounds.diagnose.model.plan import IsolatePointers
from inbounds.diagnose.probe import gpu, places
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.fences import CLOSED, allocation_of
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.probe.observer import Observer

POINTER_ROLE = "a tensor whose pointer was taken"


class PointerReplay(Observer[IsolatePointers]):
    """Makes every suspect harmless in the gap that failed, but for those that the request keeps.

    Under guard pages the suspects are the GPU's tensors, and their fences are opened. Without,
    they are the host's, and the script gets the address of a copy on the GPU.
    """

    def __init__(self, request: IsolatePointers, context: Context) -> None:
        super().__init__(request, context)
        self._in_failed_gap = False
        # By the `id` of a storage: the first tensor seen in it, and what stands in for that one.
        self._suspects: dict[int, tuple[Tensor, Tensor]] = {}

    def gap_opened(self) -> None:
        self._in_failed_gap = self.context.call_id == self.request.call_id
        if self._in_failed_gap:
            for tensor in self.context.exposed_tensors():
                self.pointer_taken(tensor)

    def pointer_taken(self, tensor: Tensor) -> Tensor:
        if not self._in_failed_gap:
            return tensor
        self.context.emit(Reached(places.raw_launch_here()))
        if not self.is_suspect(tensor):
            return tensor

        storage = id(tensor.untyped_storage())
        if storage not in self._suspects:
            kept = len(self._suspects) in self.request.kept
            described = Names().describe(tensor, POINTER_ROLE)
            self.context.emit(PointerSuspected(described))
            self._suspects[storage] = (tensor, self.stand_in(tensor, described, kept))
        first, stand_in = self._suspects[storage]
        return stand_in if tensor is first else tensor

    def gap_closed(self) -> None:
        if self._in_failed_gap:
            self.context.emit(GapPassed())
            self.context.stop()

    def is_suspect(self, tensor: Tensor) -> bool:
        return bool(allocation_of(tensor)) if self.context.fences else gpu.cannot_reach(tensor)

    def stand_in(self, tensor: Tensor, described: TensorInfo, kept: bool) -> Tensor:
        """Make a suspect harmless unless it is kept, and return what the script is to use."""
        fences = self.context.fences
        if fences is None:
            return tensor if kept else gpu.copy_of(tensor)

        if allocation := allocation_of(tensor):
            fences.open(allocation)
            if kept:
                fences.set(allocation, fences.side, CLOSED)
        return tensor
