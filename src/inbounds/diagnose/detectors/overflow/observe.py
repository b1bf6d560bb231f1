"""Notice a large tensor, and experiment on a call that fails with one."""

import functools
from typing import Any

from torch import Tensor

from inbounds._base.strides import extent
from inbounds.diagnose.detectors.overflow import sizes
from inbounds.diagnose.detectors.overflow.messages import (
    LIMIT,
    CallInPieces,
    CatchWrappedOffsets,
    LargeLaunchSeen,
    LargeTensorSeen,
    TooLarge,
    WatchSizes,
)
from inbounds.diagnose.model.findings import TensorInfo
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.calls import Call, results_of
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.fences import CLOSED, OPEN, Allocation, allocation_of, temporary
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.raw import PointerReplay
from inbounds.diagnose.probe.replay import CallReplay
from inbounds.diagnose.probe.tensors import alias, tensors_in


class SizeObserver(Observer[WatchSizes]):
    _seen = _seen_in_launch = False

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        if not self._seen_in_launch and sizes.largest_in_launch(call):
            self._seen_in_launch = True
            self.context.emit(LargeLaunchSeen())
        self._look((call.args, tuple(call.kwargs.values())))
        result = proceed(call)
        self._look(result)
        return result

    def _look(self, value: Any) -> None:
        if not self._seen and any(map(sizes.is_in_large_storage, tensors_in(value))):
            self._seen = True
            self.context.emit(LargeTensorSeen())


class WrapReplay(CallReplay[CatchWrappedOffsets]):
    """Puts spare memory wherever a wrapped offset would land, and takes it from each in turn."""

    def __init__(self, request: CatchWrappedOffsets, context: Context) -> None:
        super().__init__(request, context)
        self._fences = context.required_fences()
        self._allocated: list[Allocation] = []  # the large ones that the latest trial has made

    def experiment(self, call: Call) -> None:
        given = {
            allocation: sizes.describe(tensor, info)
            for (_, tensor), info in zip(call.tensors(), self.arguments, strict=True)
            if sizes.is_in_large_storage(tensor) and (allocation := allocation_of(tensor))
        }
        for allocation in given:
            self._fences.set_wrapped(allocation, OPEN)
        made = self._describe_allocated(self._try(call))

        for allocation, suspect in given.items():
            self._fences.set_wrapped(allocation, CLOSED)
            self._try(call, suspect)
            self._fences.set_wrapped(allocation, OPEN)
        for number, suspect in enumerate(made):
            self._try(call, suspect, closed=number)

    def _try(self, call: Call, suspect: TooLarge | None = None, closed: int | None = None) -> Any:
        def on_allocate(allocation: Allocation) -> None:
            if allocation.size > LIMIT:
                if len(self._allocated) != closed:
                    self._fences.set_wrapped(allocation, OPEN)
                self._allocated.append(allocation)

        def invoke() -> Any:
            self._allocated = []
            with self._fences.on_allocate(on_allocate):
                return call.invoke()

        return self.trial(call, suspect, invoke)

    def _describe_allocated(self, result: Any) -> list[TooLarge]:
        results = {
            allocation_of(tensor): sizes.describe(tensor, self.names.describe(tensor, role))
            for role, tensor in results_of(result)
            if sizes.is_in_large_storage(tensor)
        }
        return [
            results.get(allocation) or TooLarge(temporary(allocation), allocation.size, "bytes")
            for allocation in self._allocated
        ]


class WrappedPointers(PointerReplay):
    """The same for a raw kernel, of which each trial takes a run."""

    def is_suspect(self, tensor: Tensor) -> bool:
        return sizes.is_in_large_storage(tensor)

    def stand_in(self, tensor: Tensor, described: TensorInfo, kept: bool) -> Tensor:
        if kept:
            self.context.emit(sizes.describe(tensor, described))
        elif allocation := allocation_of(tensor):
            self.context.required_fences().set_wrapped(allocation, OPEN)
        return tensor


class PiecesReplay(CallReplay[CallInPieces]):
    """Makes the call on each part of a batch that 32 bits can reach, and then on the whole."""

    def experiment(self, call: Call) -> None:
        tensors = [tensor for _, tensor in call.tensors()]
        on_gpu = [i for i, tensor in enumerate(tensors) if gpu.holds(tensor) and tensor.dim()]
        if not on_gpu:
            return
        largest = max(on_gpu, key=lambda i: extent(tensors[i]))
        length, described = len(tensors[largest]), self.arguments[largest]

        def on_rows(first: int, count: int) -> Any:
            batched = [tensor for tensor in tensors if tensor.shape[:1] == (length,)]
            pieces = {id(tensor): alias(tensor)[first : first + count] for tensor in batched}
            return self.trial(call, invoke=functools.partial(call.invoke, pieces))

        if sizes.is_large(tensors[largest]):
            suspect = sizes.describe(tensors[largest], described)
        else:  # its result may be what is too large
            row = max((tensor.numel() for tensor in tensors_in(on_rows(0, 1))), default=0)
            if row * length < LIMIT:
                return
            rows = (LIMIT - 2) // row
            suspect = TooLarge(
                described, row * length, "elements", rows, "The call's result for it"
            )

        self.context.emit(suspect)
        if rows := suspect.rows or 0:
            for first in (*range(0, length - rows, rows), length - rows):
                on_rows(first, rows)
            self.trial(call, suspect)
