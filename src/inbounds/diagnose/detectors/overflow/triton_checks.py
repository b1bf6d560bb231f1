"""Experiments that only a Triton kernel allows, since it is compiled for each launch."""

import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor

from inbounds._base.strides import extent
from inbounds.diagnose.detectors.overflow import sizes
from inbounds.diagnose.detectors.overflow.messages import (
    CheckArithmetic,
    CheckStarted,
    NarrowIndex,
    WidenIndices,
)
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.replay import CallReplay
from inbounds.diagnose.probe.tensors import alias, unravel_index


class CheckingObserver(Observer[CheckArithmetic]):
    """Sees an offset that wraps to a place inside the storage, where no guard page can be."""

    def __init__(self, request: CheckArithmetic, context: Context) -> None:
        super().__init__(request, context)
        self._described: set[object] = set()

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        largest = sizes.largest_in_launch(call)
        if largest is None or gpu.capturing():
            return proceed(call)

        role, tensor = largest
        if (key := (call.name, tensor.shape, tensor.storage_offset())) not in self._described:
            self._described.add(key)
            names = Names()
            large = sizes.describe(tensor, names.describe(tensor, role, picture=False))
            self.context.emit(CheckStarted(large, names.describe_call(call)))
        return proceed(_checked(call))


class WideningReplay(CallReplay[WidenIndices]):
    """Triton compiles a kernel anew for int64 indices, and its products are then 64 bits wide."""

    def experiment(self, call: Call) -> None:
        narrow = [
            (tensor, info)
            for (_, tensor), info in zip(call.tensors(), self.arguments, strict=True)
            if tensor.dtype == torch.int32 and tensor.numel() > 0 and not sizes.is_large(tensor)
        ]
        if not narrow:
            return

        if self.request.checked:
            call = _checked(call)
        widened = {id(tensor): _widened(tensor) for tensor, _ in narrow}
        self.trial(call, invoke=functools.partial(call.invoke, widened))
        for tensor, info in narrow:
            position = unravel_index(int(tensor.argmax()), tensor.shape)
            suspect = NarrowIndex(info, self.names.position(tensor, position), int(tensor.max()))
            others = {key: wide for key, wide in widened.items() if key != id(tensor)}
            self.trial(call, suspect, invoke=functools.partial(call.invoke, others))


def _checked(call: Call) -> Call:
    """In its debug mode Triton asserts that no sum or product of 32-bit integers overflows."""
    return dataclasses.replace(call, kwargs={**call.kwargs, "debug": True})


def _widened(tensor: Tensor) -> Tensor:
    """It keeps its strides, since the kernel may have been told them."""
    span = alias(tensor).as_strided((extent(tensor),), (1,))
    return span.long().as_strided(tensor.shape, tensor.stride())
