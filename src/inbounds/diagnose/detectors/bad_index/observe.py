"""Make a call's indices harmless, and then put back one value at a time."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from inbounds.diagnose.detectors.bad_index.messages import Element, PutBackValues, WholeNumbers
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.replay import CallReplay
from inbounds.diagnose.probe.tensors import alias, can_copy, unravel_index

EXTREMES = 16  # distinct values tried from each end
NEAREST = 256  # and of whole numbers in floats, so many from 0 outwards
MOST_COLUMNS = 16  # a tensor with more is no table of records, such as boxes are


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
        wholes = {argument: _whole_numbers(tensor) for argument, tensor in originals.items()}
        for argument, tensor in suspects.items():
            _make_harmless(tensor, wholes[argument])
        self.trial(call)
        if self.request.only is not None:
            return

        for argument, tensor in suspects.items():
            for position, whole in _candidates(originals[argument], wholes[argument]):
                harmless = tensor[position].clone()
                tensor[position] = value = originals[argument][position]
                element = Element(
                    tensor=self.arguments[argument],
                    position=self.names.position(tensor, position),
                    value=str(value.item()),
                    argument=argument,
                    others_untouched=len(suspects) == 1,
                    is_float=self.request.floats,
                    whole=whole,
                )
                self.trial(call, element)
                tensor[position] = harmless

    def _is_suspect(self, tensor: Tensor) -> bool:
        if tensor.numel() == 0 or tensor.dtype == torch.bool or tensor.is_complex():
            return False
        if tensor.is_floating_point():
            return self.request.floats and tensor.element_size() > 1 and can_copy([tensor])
        return not self.request.floats


def _whole_numbers(tensor: Tensor) -> list[WholeNumbers]:
    """The parts of a tensor of floats that could be indices."""
    if not tensor.is_floating_point():
        return []
    has_columns = tensor.dim() > 1 and 1 < tensor.shape[-1] <= MOST_COLUMNS
    columns = range(tensor.shape[-1]) if has_columns else [None]
    parts = {column: _part(tensor, column) for column in columns}
    return [
        WholeNumbers(column, int(part.min()), int(part.max()))
        for column, part in parts.items()
        if (part.frac() == 0).all()
    ]


def _part(tensor: Tensor, column: int | None) -> Tensor:
    return tensor if column is None else tensor[..., column]


def _make_harmless(tensor: Tensor, wholes: list[WholeNumbers]) -> None:
    tensor.fill_(0.5 if tensor.is_floating_point() else 0)
    for whole in wholes:
        _part(tensor, whole.column).fill_(0)


def _candidates(
    tensor: Tensor, wholes: list[WholeNumbers]
) -> Iterator[tuple[tuple[int, ...], WholeNumbers | None]]:
    """Whole numbers go from 0 outwards, so that the first to fail shows where their range ends."""
    for whole in wholes:
        part = _part(tensor, whole.column).double()
        distinct = sorted(part.unique().tolist(), key=abs)
        for value in dict.fromkeys(distinct[:NEAREST] + distinct[-EXTREMES:]):
            position = unravel_index(int((part.flatten() == value).nonzero()[0]), part.shape)
            yield (position if whole.column is None else (*position, whole.column)), whole
    for position in _extremes(tensor):
        yield position, None


def _extremes(tensor: Tensor) -> Iterator[tuple[int, ...]]:
    """Where the largest and the smallest values first occur, outermost first. NaN is largest."""
    values = tensor.double().nan_to_num(torch.inf) if tensor.is_floating_point() else tensor.long()
    values = values.flatten()
    distinct = values.unique()
    largest, smallest = distinct[-EXTREMES:].tolist()[::-1], distinct[:EXTREMES].tolist()
    for value in dict.fromkeys(itertools.chain(*zip(largest, smallest, strict=True))):
        yield unravel_index(int((values == value).nonzero()[0]), tensor.shape)
