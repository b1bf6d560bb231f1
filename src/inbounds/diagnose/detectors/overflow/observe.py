"""Notice a large tensor, and experiment on a call that fails with one."""

import functools
from typing import Any

import torch
from torch import Tensor

from inbounds._base.strides import extent
from inbounds.diagnose.detectors.overflow.messages import (
    LIMIT,
    CallInPieces,
    CatchWrappedOffsets,
    LargeTensorSeen,
    NarrowIndex,
    TooLarge,
    WatchSizes,
    WidenIndices,
)
from inbounds.diagnose.model.findings import TensorInfo
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.calls import Call, results_of
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.fences import CLOSED, OPEN, Allocation, allocation_of, temporary
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.replay import CallReplay
from inbounds.diagnose.probe.tensors import alias, tensors_in, unravel_index


class SizeObserver(Observer[WatchSizes]):
    _seen = False

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        self._look((call.args, tuple(call.kwargs.values())))
        result = proceed(call)
        self._look(result)
        return result

    def _look(self, value: Any) -> None:
        if not self._seen and any(map(_is_large, tensors_in(value))):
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
            allocation: _too_large(tensor, info)
            for (_, tensor), info in zip(call.tensors(), self.arguments, strict=True)
            if _is_large(tensor) and (allocation := allocation_of(tensor))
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
            allocation_of(tensor): _too_large(tensor, self.names.describe(tensor, role))
            for role, tensor in results_of(result)
            if _is_large(tensor)
        }
        return [
            results.get(allocation) or TooLarge(temporary(allocation), allocation.size, "bytes")
            for allocation in self._allocated
        ]


class PiecesReplay(CallReplay[CallInPieces]):
    """Makes the call on each part of a batch that 32 bits can reach, and then on the whole."""

    def experiment(self, call: Call) -> None:
        tensors = [tensor for _, tensor in call.tensors()]
        large = [i for i, tensor in enumerate(tensors) if _is_large(tensor)]
        if not large:
            return
        largest = max(large, key=lambda i: extent(tensors[i]))
        suspect = _too_large(tensors[largest], self.arguments[largest])
        if not suspect.rows:
            return

        length, rows = len(tensors[largest]), suspect.rows
        batched = [tensor for tensor in tensors if tensor.shape[:1] == (length,)]
        for first in (*range(0, length - rows, rows), length - rows):
            pieces = {id(tensor): alias(tensor)[first : first + rows] for tensor in batched}
            self.trial(call, invoke=functools.partial(call.invoke, pieces))
        self.trial(call, suspect)


class WideningReplay(CallReplay[WidenIndices]):
    """Triton compiles a kernel anew for int64 indices, and its products are then 64 bits wide."""

    def experiment(self, call: Call) -> None:
        narrow = [
            (tensor, info)
            for (_, tensor), info in zip(call.tensors(), self.arguments, strict=True)
            if tensor.dtype == torch.int32 and tensor.numel() > 0 and not _is_large(tensor)
        ]
        if not narrow:
            return

        widened = {id(tensor): _widened(tensor) for tensor, _ in narrow}
        self.trial(call, invoke=functools.partial(call.invoke, widened))
        for tensor, info in narrow:
            position = unravel_index(int(tensor.argmax()), tensor.shape)
            suspect = NarrowIndex(info, self.names.position(tensor, position), int(tensor.max()))
            others = {key: wide for key, wide in widened.items() if key != id(tensor)}
            self.trial(call, suspect, invoke=functools.partial(call.invoke, others))


def _is_large(tensor: Tensor) -> bool:
    if tensor.untyped_storage().nbytes() <= LIMIT:  # which is quicker to ask
        return False
    return gpu.holds(tensor) and extent(tensor) * tensor.element_size() > LIMIT


def _too_large(tensor: Tensor, info: TensorInfo) -> TooLarge:
    unit, size = ("elements", 1) if extent(tensor) > LIMIT else ("bytes", tensor.element_size())
    step = tensor.stride(0) * size
    rows = (LIMIT - 1) // step if step else 0
    splits = 0 < rows < len(tensor) and info.shape == tensor.shape
    return TooLarge(info, extent(tensor) * size, unit, rows if splits else None)


def _widened(tensor: Tensor) -> Tensor:
    """It keeps its strides, since the kernel may have been told them."""
    span = alias(tensor).as_strided((extent(tensor),), (1,))
    return span.long().as_strided(tensor.shape, tensor.stride())
