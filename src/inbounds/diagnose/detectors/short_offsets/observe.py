"""Experiments on calls that get large half-precision CPU tensors."""

import functools
from typing import Any

import torch
from torch import Tensor

from inbounds._base.strides import extent
from inbounds.diagnose.detectors.short_offsets.messages import (
    LAST_SHORT_OFFSET,
    LongHalf,
    SampledOutside,
    WatchSampling,
    WidenHalves,
)
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.replay import CallReplay
from inbounds.diagnose.probe.tensors import alias, is_plain

REACH = LAST_SHORT_OFFSET + 1  # how far before a tensor a wrapped offset can lead


class SamplingObserver(Observer[WatchSampling]):
    """Checks each `grid_sample` that the script survives, until one reads before its image."""

    has_found = False

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        result = proceed(call)
        if call.name == "aten::grid_sampler_2d" and not self.has_found and "out" not in call.kwargs:
            self._check(call)
        return result

    def _check(self, call: Call) -> None:
        image, grid = call.args[:2]
        if not (is_plain(image) and is_plain(grid) and _is_half(image) and image.numel()):
            return
        span = extent(alias(image)[0, 0])
        if span - 1 <= LAST_SHORT_OFFSET:
            return

        # One channel of zeros, laid out as the image is, with memory of our own before it.
        memory = torch.zeros(REACH + span, dtype=image.dtype, device="cpu")
        shape, strides = (len(image), 1, *image.shape[2:]), (0, 0, *image.stride()[2:])
        zeros = memory.as_strided(shape, strides, REACH)
        sample = functools.partial(call.function, zeros, alias(grid), *call.args[2:], **call.kwargs)

        control = sample()
        memory[:REACH] = torch.nan
        strays = sample().isnan() & ~control.isnan()
        if count := int(strays.count_nonzero()):
            self.has_found, names = True, Names()
            tensor = names.describe(image, "argument `input`")
            event = SampledOutside(tensor, names.describe_call(call), span, count, strays.numel())
            self.context.emit(event)


class WideningReplay(CallReplay[WidenHalves]):
    """Makes a call that died in float32, and then as it was."""

    def experiment(self, call: Call) -> None:
        halves = {i: tensor for i, (_, tensor) in enumerate(call.tensors()) if _is_half(tensor)}
        long = [i for i, tensor in halves.items() if extent(tensor) - 1 > LAST_SHORT_OFFSET]
        if not long:
            return

        widened = {id(tensor): tensor.float() for tensor in halves.values()}
        self.trial(call, invoke=functools.partial(call.invoke, widened))
        first = long[0]
        span = extent(halves[first])
        self.trial(call, LongHalf(self.arguments[first], span, is_the_only_one=len(long) == 1))


def _is_half(tensor: Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    return is_dense and tensor.is_cpu and tensor.dtype in (torch.float16, torch.bfloat16)
