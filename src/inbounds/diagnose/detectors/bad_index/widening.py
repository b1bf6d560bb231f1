"""Make a call on large half-precision CPU tensors in float32, and then as it was."""

import functools

import torch
from torch import Tensor

from inbounds._base.strides import extent
from inbounds.diagnose.detectors.bad_index.messages import LAST_SHORT_OFFSET, LongHalf, WidenHalves
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.replay import CallReplay


class WideningReplay(CallReplay[WidenHalves]):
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
