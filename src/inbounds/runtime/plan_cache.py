"""Calling a launcher: as it is for new shapes, recorded when they come again, then from a plan."""

import importlib
import itertools
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from inbounds._base.errors import ArgumentError
from inbounds._base.strides import extent
from inbounds._compat.cuda import current_device
from inbounds._compat.dispatch import autocast_off
from inbounds.runtime import checks
from inbounds.runtime.batching import in_batches
from inbounds.runtime.plan import Plan, Refusal
from inbounds.runtime.recorder import record

PLANS_KEPT = 256
SHAPES_REMEMBERED = 2048  # of those that have no plan

Key = tuple[Any, ...]


@dataclass(slots=True)
class Entry:
    plan: Plan | Refusal
    last_used: int
    gpu: int | None  # the one that its tensors are on
    extents: list[tuple[int, int, int]]  # each tensor's position, extent and element size
    minds_autocast: bool


class PlanCache:
    """Wraps a function whose tensors come first, and which returns new tensors.

    When the cache is full, the least recently used plan makes room, but only for shapes that have
    now come twice since it was used. Otherwise a loop over one shape more than the cache holds
    would always evict the plan that it needs next, and never play any.
    """

    def __init__(self, function: Callable[..., Any], tensor_names: Sequence[str]) -> None:
        self.function, self.tensor_names, self.tensors = function, tensor_names, len(tensor_names)
        self.entries: dict[Key, Entry] = {}
        self._last_seen: dict[Key, int] = {}  # oldest first
        self._clock = itertools.count()
        self._lock = threading.Lock()

    def clear(self) -> None:
        with self._lock:
            self.entries.clear()
            self._last_seen.clear()

    def __call__(self, *arguments: Any) -> Any:
        # Every call of an operator passes here, so this is one function with one loop.
        tensors, constants = arguments[: self.tensors], arguments[self.tensors :]
        described: list[Any] = [tuple(c) if type(c) is list else c for c in constants]
        for t in tensors:
            # Alignment decides which compiled kernel a launch gets, and whether a tensor is copied.
            described += (
                (None,)
                if t is None
                else (t.shape, t.stride(), t.dtype, t.device, t.data_ptr() % 16)
            )
        key = tuple(described)

        entry = self.entries.get(key)
        if entry is None or type(entry.plan) is not Plan:
            return self._check_and_call(key, tensors, constants)
        if entry.gpu is not None and entry.gpu != current_device():
            return self._check_and_call(key, tensors, constants)
        for index, elements, itemsize in entry.extents:
            t = tensors[index]
            if t.untyped_storage().nbytes() < (t.storage_offset() + elements) * itemsize:
                checks.within_storage(self.tensor_names, tensors)
        entry.last_used = next(self._clock)
        if not entry.minds_autocast:
            return entry.plan.play(tensors)
        with autocast_off():
            return entry.plan.play(tensors)

    def _check_and_call(self, key: Key, tensors: Sequence[Any], constants: Sequence[Any]) -> Any:
        checks.within_storage(self.tensor_names, tensors)
        data = tensors[0]
        with autocast_off():
            if data.is_cuda and data.get_device() == current_device():
                return self._call(key, tensors, constants)
            # A stray tensor is a likelier mistake than the lack of a GPU, so name it first.
            checks.same_device(**dict(zip(self.tensor_names, tensors, strict=True)))
            with _device_of(data):
                return self._call(key, tensors, constants)

    def _call(self, key: Key, tensors: Sequence[Any], constants: Sequence[Any]) -> Any:
        entry = self.entries.get(key)
        if entry is not None:
            entry.last_used = next(self._clock)
            if type(entry.plan) is Plan:
                return entry.plan.play(tensors)
        elif self._deserves_a_plan(key):
            result, plan = record(self.function, tensors, constants)
            if plan is not None:
                self._keep(key, plan, tensors)
            return result
        return self.function(*tensors, *constants)

    def _deserves_a_plan(self, key: Key) -> bool:
        with self._lock:
            before = self._last_seen.pop(key, None)
            self._last_seen[key] = next(self._clock)
            if len(self._last_seen) > SHAPES_REMEMBERED:
                del self._last_seen[next(iter(self._last_seen))]
            if before is None:
                return False
            has_room = len(self.entries) < PLANS_KEPT
            return has_room or any(entry.last_used < before for entry in self.entries.values())

    def _keep(self, key: Key, plan: Plan | Refusal, tensors: Sequence[Any]) -> None:
        if isinstance(plan, Plan):
            plan = in_batches(plan, len(tensors))
        gpu = tensors[0].get_device() if tensors[0].is_cuda else None
        minds_autocast = not isinstance(plan, Plan) or plan.calls_pytorch()
        extents = [(i, extent(t), t.itemsize) for i, t in enumerate(tensors) if t is not None]
        with self._lock:
            if len(self.entries) >= PLANS_KEPT:
                oldest, _ = min(self.entries.items(), key=lambda item: item[1].last_used)
                del self.entries[oldest]
            self.entries[key] = Entry(plan, next(self._clock), gpu, extents, minds_autocast)
            self._last_seen.pop(key, None)


def _device_of(tensor: Tensor) -> AbstractContextManager[Any]:
    """Triton launches on the current device, so make that the tensor's."""
    if tensor.is_cuda:
        return torch.cuda.device(tensor.get_device())
    if tensor.is_cpu and importlib.import_module("inbounds._compat.triton").INTERPRETED:
        return nullcontext()
    raise ArgumentError(
        f"`backend` is 'triton', which needs CUDA tensors, but these are on {tensor.device}. Move "
        "them to a GPU, pass 'auto', or set TRITON_INTERPRET=1 before Python starts."
    )
