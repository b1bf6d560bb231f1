"""Hand a call aligned copies of its tensors, and then put back one original at a time."""

import dataclasses
import functools
import weakref
from typing import Any

from torch import Tensor, UntypedStorage

from inbounds._base.strides import extent
from inbounds.diagnose.detectors.misalignment.messages import (
    WIDE_LOAD,
    AlignArguments,
    Misplaced,
)
from inbounds.diagnose.model.findings import TensorInfo
from inbounds.diagnose.probe import gpu, places
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.probe.raw import PointerReplay
from inbounds.diagnose.probe.replay import CallReplay
from inbounds.diagnose.probe.tensors import alias, tensors_in

WIDEST_BOUNDARY = 64  # bytes. Every allocation starts on one
CUTS_KEPT = 1024  # for each storage

# By storage and then by address: where a view that starts there was cut out.
_cuts: weakref.WeakKeyDictionary[UntypedStorage, dict[int, places.Place]]
_cuts = weakref.WeakKeyDictionary()


class AlignmentReplay(CallReplay[AlignArguments]):
    def view_made(self, call: Call, result: Any) -> None:
        _remember_cuts(call, result)

    def experiment(self, call: Call) -> None:
        rows = self.request.rows
        suspects = {
            id(tensor): (tensor, _describe(self.names, tensor, info))
            for (_, tensor), info in zip(call.tensors(), self.arguments, strict=True)
            if _starts_badly(tensor) or (rows and _bad_row_step(tensor))
        }
        if not suspects:
            return
        for _, misplaced in suspects.values():
            self.context.emit(misplaced)

        align = _with_aligned_rows if rows else _with_aligned_start
        copies = {key: align(tensor) for key, (tensor, _) in suspects.items()}
        self.trial(call, invoke=functools.partial(_invoke, call, copies))
        for key, (_, misplaced) in suspects.items():
            others = {other: copy for other, copy in copies.items() if other != key}
            self.trial(call, misplaced, invoke=functools.partial(_invoke, call, others))


class PointerAlignment(PointerReplay):
    """The same for a raw kernel: the script gets the address of an aligned copy."""

    def view_made(self, call: Call, result: Any) -> None:
        _remember_cuts(call, result)

    def is_suspect(self, tensor: Tensor) -> bool:
        return _starts_badly(tensor)

    def stand_in(self, tensor: Tensor, described: TensorInfo, kept: bool) -> Tensor:
        if not kept:
            return _with_aligned_start(tensor)
        self.context.emit(_describe(Names(), tensor, described))
        return tensor


def _invoke(call: Call, copies: dict[int, Tensor]) -> Any:
    """A kernel that is told a tensor's strides, in parameters that say so, is told its copy's."""
    steps = {
        old: new
        for _, tensor in call.tensors()
        if id(tensor) in copies
        for old, new in zip(tensor.stride(), copies[id(tensor)].stride(), strict=True)
    }
    # They are matched by value. One that a tensor left in its place has too must stay as it is.
    for _, tensor in call.tensors():
        if id(tensor) not in copies:
            steps.update({step: step for step in tensor.stride()})

    def told(name: str, value: Any) -> Any:
        return steps.get(value, value) if "stride" in name.lower() and type(value) is int else value

    names = [*call.parameters, *[""] * len(call.args)]
    args = list(map(told, names, call.args))
    kwargs = {name: told(name, value) for name, value in call.kwargs.items()}
    return dataclasses.replace(call, args=args, kwargs=kwargs).invoke(copies)


def _starts_badly(tensor: Tensor) -> bool:
    return gpu.holds(tensor) and tensor.numel() > 0 and tensor.data_ptr() % WIDEST_BOUNDARY != 0


def _bad_row_step(tensor: Tensor) -> int | None:
    """The smallest step between rows, in bytes, that leads off a boundary."""
    if not gpu.holds(tensor) or tensor.numel() == 0:
        return None
    dimensions = zip(tensor.shape, tensor.stride(), strict=True)
    steps = [step * tensor.element_size() for size, step in dimensions if size > 1 and step > 1]
    return min((step for step in steps if step % WIDE_LOAD), default=None)


def _with_aligned_start(tensor: Tensor) -> Tensor:
    """It keeps its strides, since a kernel may have been told them."""
    span = alias(tensor).as_strided((extent(tensor),), (1,))
    return span.clone().as_strided(tensor.shape, tensor.stride())


def _with_aligned_rows(tensor: Tensor) -> Tensor:
    if tensor.dim() == 0:
        return _with_aligned_start(tensor)
    *rows, width = tensor.shape
    padding = -width % (WIDE_LOAD // tensor.element_size())
    original = alias(tensor)
    return original.new_zeros((*rows, width + padding))[..., :width].copy_(original)


def _remember_cuts(call: Call, result: Any) -> None:
    whole = next(tensors_in(call.args), None)
    for view in tensors_in(result):
        if whole is not None and _starts_badly(view) and view.data_ptr() != whole.data_ptr():
            cuts = _cuts.setdefault(view.untyped_storage(), {})
            if len(cuts) == CUTS_KEPT:
                del cuts[next(iter(cuts))]
            cuts[view.data_ptr()] = places.here()


def _describe(names: Names, tensor: Tensor, info: TensorInfo) -> Misplaced:
    """A view that was cut off a boundary counts as made by the cut."""
    address = tensor.data_ptr()
    cut = _cuts.get(tensor.untyped_storage(), {}).get(address, places.NOWHERE)
    related = []
    if cut.lines:
        cut_at = places.site_of(cut.lines[0])
        views = names.matching(lambda other: other.data_ptr() == address)
        if info.names and info.names[0] not in views:  # it is described by what it is part of
            related.append(("cut at", cut_at))
        else:
            if info.made_at and info.made_at != cut_at:
                related.append(("cut from a tensor made at", info.made_at))
            cut_by = places.site_of(cut.library) if cut.library else None
            info = dataclasses.replace(
                info, made_at=cut_at, made_by=cut_by, module=names.module_at(cut)
            )

    boundary = WIDE_LOAD
    while address % WIDEST_BOUNDARY and address % boundary == 0:
        boundary *= 2
    return Misplaced(info, boundary, address % boundary, _bad_row_step(tensor), tuple(related))
