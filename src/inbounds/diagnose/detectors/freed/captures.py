"""Note the tensors that each CUDA graph captures, and notice a replay after one has been freed.

Whatever is allocated during a capture stays with the graph. Any other tensor is the script's to
keep alive.
"""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor, UntypedStorage

from inbounds.diagnose.detectors.freed.messages import (
    GraphTried,
    OverwriteFreed,
    StaleReplay,
    StaleReplayReached,
    WatchGraphs,
)
from inbounds.diagnose.model.findings import CallInfo, TensorInfo
from inbounds.diagnose.model.plan import Request
from inbounds.diagnose.probe import gpu, graphs, places
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.raw import POINTER_ROLE
from inbounds.diagnose.probe.storages import storage_as
from inbounds.diagnose.probe.tensors import LARGEST_COPY, Snapshot, is_plain, tensors_in

MOST_STALE = 3  # tensors that are reported

R = TypeVar("R", bound=Request)


@dataclass
class _Capture:
    # Every living storage that the graph uses, and what it holds.
    storages: weakref.WeakKeyDictionary[UntypedStorage, torch.dtype] = field(
        default_factory=weakref.WeakKeyDictionary
    )
    freed: list[tuple[int, places.Stack]] = field(default_factory=list)  # numbers, and where
    has_collective: bool = False


class _CaptureObserver(Observer[R]):
    def __init__(self, request: R, context: Context) -> None:
        super().__init__(request, context)
        self._captures: weakref.WeakKeyDictionary[Any, _Capture] = weakref.WeakKeyDictionary()
        self._newest = _Capture()
        self._pooled: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()  # made in any capture
        self._borrowed = 0
        graphs.on_capture(self._on_capture)

    def borrowed(
        self, capture: _Capture, number: int, tensor: Tensor, role: str, call: Call | None
    ) -> None:
        """The graph has captured a tensor that was made outside. No `call`: by its pointer."""

    def before_replay(self, capture: _Capture, call: Call) -> None:
        """The graph is about to be replayed."""

    def before_move(self, tensor: Tensor) -> None:
        """It is about to outgrow its storage, which then frees its memory and takes other."""

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        if call.kind == graphs.CUDA_GRAPH and call.args[0] in self._captures:
            self.before_replay(self._captures[call.args[0]], call)
        if call.name == "aten::resize_" and self._captures and _outgrows(*call.args[:2]):
            self.before_move(call.args[0])
        if graphs.recording() is None or not gpu.stream_is_capturing():
            return proceed(call)

        for role, tensor in call.tensors() if call.uses_values else ():
            self._note(tensor, role, call)
        result = proceed(call)
        for tensor in filter(gpu.holds, tensors_in(result)):
            if tensor.untyped_storage() not in self._newest.storages:
                self._newest.storages[tensor.untyped_storage()] = tensor.dtype
                self._pooled.add(tensor.untyped_storage())
        return result

    def pointer_taken(self, tensor: Tensor) -> Tensor:
        if graphs.recording() is not None and gpu.stream_is_capturing():
            self._note(tensor, POINTER_ROLE, None)
        return tensor

    def collective_made(self, call: Call, result: Any) -> None:
        if graphs.recording() is not None:
            self._newest.has_collective = True

    def _on_capture(self, under_way: bool) -> None:
        if under_way:
            self._newest = _Capture()

    def _note(self, tensor: Tensor, role: str, call: Call | None) -> None:
        capture = self._captures[graphs.recording()] = self._newest
        storage = tensor.untyped_storage()
        if storage in capture.storages or not gpu.holds(tensor) or tensor.numel() == 0:
            return
        capture.storages[storage] = tensor.dtype
        if storage not in self._pooled:
            self._borrowed += 1
            self.borrowed(capture, self._borrowed, tensor, role, call)


class GraphObserver(_CaptureObserver[WatchGraphs]):
    def __init__(self, request: WatchGraphs, context: Context) -> None:
        super().__init__(request, context)
        self._reported = 0
        self._on_free: weakref.WeakKeyDictionary[UntypedStorage, list[weakref.finalize]]
        self._on_free = weakref.WeakKeyDictionary()

    def borrowed(
        self, capture: _Capture, number: int, tensor: Tensor, role: str, call: Call | None
    ) -> None:
        def on_free() -> None:
            capture.freed.append((number, places.stack()))

        finalizer = weakref.finalize(tensor.untyped_storage(), on_free)
        finalizer.atexit = False
        self._on_free.setdefault(tensor.untyped_storage(), []).append(finalizer)

    def before_move(self, tensor: Tensor) -> None:
        for finalizer in self._on_free.pop(tensor.untyped_storage(), ()):
            finalizer()

    def before_replay(self, capture: _Capture, call: Call) -> None:
        while capture.freed and self._reported < MOST_STALE:
            self._reported += 1
            number, lines = capture.freed.pop(0)
            freed_at = next(map(places.site_of, lines), None)
            self.context.emit(StaleReplay(self.context.call_id, number, freed_at))


class GraphReplay(_CaptureObserver[OverwriteFreed]):
    """Keeps the tensor's memory, so as to play the part of its next owner."""

    _kept: tuple[UntypedStorage, TensorInfo, CallInfo] | None = None

    def borrowed(
        self, capture: _Capture, number: int, tensor: Tensor, role: str, call: Call | None
    ) -> None:
        stale = self.request.stale
        if number == stale.number:
            names = Names()
            captured_by = names.describe_call(call) if call else places.raw_launch_here()
            self._kept = tensor.untyped_storage(), names.describe(tensor, role), captured_by

    def before_move(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if self._kept and storage is self._kept[0]:
            tensor.set_(storage.clone(), tensor.storage_offset(), tensor.shape, tensor.stride())

    def before_replay(self, capture: _Capture, call: Call) -> None:
        if self.context.call_id != self.request.stale.replay or self._kept is None:
            return
        storage, tensor, captured_by = self._kept
        self.context.emit(StaleReplayReached(tensor, captured_by, Names().describe_call(call)))
        if not capture.has_collective:  # for which the other ranks would have to replay it too
            self.context.emit(_experiment(call, capture, storage))
        self.context.stop()


def _outgrows(tensor: Tensor, shape: Sequence[int]) -> bool:
    needed = (tensor.storage_offset() + math.prod(shape)) * tensor.element_size()
    return is_plain(tensor) and bool(needed > tensor.untyped_storage().nbytes())


def _experiment(replay: Call, capture: _Capture, storage: UntypedStorage) -> GraphTried:
    """Replay twice as things are, for the control, and once with other values in that storage."""
    freed = storage_as(storage, capture.storages[storage])
    others = _smallest([storage_as(s, d) for s, d in capture.storages.items() if s is not storage])
    snapshot, random_state = Snapshot([freed, *others]), gpu.random_state()

    def results(overwrite: bool) -> tuple[list[Tensor], bool]:
        snapshot.restore()
        gpu.set_random_state(random_state)
        if overwrite:  # with integers that are safe as indices
            freed.fill_(torch.nan if freed.is_floating_point() else int(not freed.any()))
        before = Snapshot([freed])
        replay.invoke()
        return [tensor.clone() for tensor in others], bool(before.written())

    (control, _), (again, _), (trial, writes) = results(False), results(False), results(True)
    return GraphTried(writes, reads=any(map(_changed, control, again, trial)))


def _changed(control: Tensor, again: Tensor, trial: Tensor) -> bool:
    if control.is_floating_point() and trial.isnan().sum() > control.isnan().sum():
        return True
    control, again, trial = (tensor.view(torch.uint8) for tensor in (control, again, trial))
    return control.equal(again) and not control.equal(trial)


def _smallest(tensors: list[Tensor]) -> list[Tensor]:
    """As many as it is affordable to copy."""
    tensors = sorted(tensors, key=lambda tensor: tensor.nbytes)
    while sum(tensor.nbytes for tensor in tensors) > LARGEST_COPY:
        tensors.pop()
    return tensors
