"""Make a call's indices harmless, and then put back one value at a time."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from inbounds.diagnose.detectors.bad_index.messages import Element, PutBackValues
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.replay import CallReplay
from inbounds.diagnose.probe.tensors import alias, unravel_index

EXTREMES = 16  # distinct values tried from each end


class IndexReplay(CallReplay[PutBackValues]):
    def experiment(self, call: Call) -> None:
        suspects = {
            argument: alias(tensor)
            for argument, (_, tensor) in enumerate(call.tensors())
            if self._is_suspect(tensor) and self.request.only in (None, argument)
        }
        if not suspects:
            return

        originals = {argument: tensor.clone() for argument, tensor in suspects.items()}
        for tensor in suspects.values():
            tensor.fill_(_harmless(tensor))
        self.trial(call)
        if self.request.only is not None:
            return

        for argument, tensor in suspects.items():
            for position in _extremes(originals[argument]):
                tensor[position] = value = originals[argument][position]
                element = Element(
                    tensor=self.arguments[argument],
                    position=self.names.position(tensor, position),
                    value=str(value.item()),
                    argument=argument,
                    others_untouched=len(suspects) == 1,
                )
                self.trial(call, element)
                tensor[position] = _harmless(tensor)

    def _is_suspect(self, tensor: Tensor) -> bool:
        if tensor.numel() == 0:
            return False
        if tensor.is_floating_point():
            return self.request.floats
        return tensor.dtype != torch.bool and not tensor.is_complex()


def _harmless(tensor: Tensor) -> float:
    return 0.5 if tensor.is_floating_point() else 0


def _extremes(tensor: Tensor) -> Iterator[tuple[int, ...]]:
    """Where the largest and the smallest values first occur, outermost first. NaN is largest."""
    values = tensor.double().nan_to_num(torch.inf) if tensor.is_floating_point() else tensor.long()
    values = values.flatten()
    distinct = values.unique()
    largest, smallest = distinct[-EXTREMES:].tolist()[::-1], distinct[:EXTREMES].tolist()
    for value in dict.fromkeys(itertools.chain(*zip(largest, smallest, strict=True))):
        yield unravel_index(int((values == value).nonzero()[0]), tensor.shape)
