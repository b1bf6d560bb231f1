"""The watcher that every detector builds on. It finds the first call that fails."""

import os
import sys
import threading
import time
import traceback
import weakref
from collections import Counter
from collections.abc import Hashable
from typing import Any, NoReturn

import torch
from torch import Tensor

from inbounds.diagnose import child, gpu
from inbounds.diagnose.probe import places
from inbounds.diagnose.probe.calls import RAW, Call, is_plain
from inbounds.diagnose.probe.fences import Fences
from inbounds.diagnose.probe.journal import Journal, Key
from inbounds.diagnose.probe.seeds import Seeds

POINTERS_KEPT = 16
_SAVERS = ("torch.serialization", "torch.storage", "torch.distributed.checkpoint", "safetensors")
UNNAMED = "a launch through pointers"


class Sparing:
    """Picks the 1st, 2nd, 4th, 8th... time that something comes up, in bounded memory."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def is_due(self, occasion: Hashable) -> bool:
        if len(self._counts) > 100_000:
            self._counts.clear()
        self._counts[key := hash(occasion)] += 1
        return self._counts[key].bit_count() == 1


class _Thread(threading.local):
    busy = False  # inside a call, or in the watcher's own code


class Watcher:
    """Numbers the outermost calls, and stops at the first CUDA fault or at the plan's limits.

    A raw kernel is no call. It runs in the gap between two, on pointers that were taken earlier.
    """

    def __init__(self, plan: dict[str, Any], journal: Journal) -> None:
        self.plan, self.journal = plan, journal
        self.key: Key = ("", 0)
        self.calls = self.steps = 0
        self.pointers: dict[int, weakref.ref[Tensor]] = {}  # oldest first
        self.active = True
        self._has_gpu = gpu.present()
        journal.emit("start", gpu=self._has_gpu)
        self.fences = Fences(plan["guard"]) if plan["guard"] else None
        self.seeds = Seeds()
        self._counts: Counter[str] = Counter()
        self._unwatched: set[str] = set()
        self._thread = _Thread()
        self._started: float | None = None
        self._raised: dict[str, Any] = {}

    def run(self, call: Call) -> Any:
        """Make the call."""
        return call.invoke()

    def gap_opened(self) -> None:
        """A call has returned."""

    def gap_closed(self) -> None:
        """The next call is about to start, or the script has ended, and CUDA has no fault."""

    def pointer_taken(self, tensor: Tensor) -> Tensor:
        """Returns the tensor whose address the script gets."""
        return tensor

    def summary(self) -> dict[str, Any]:
        return {"gpu": gpu.in_use(), "seed": torch.initial_seed()}

    def on_call(self, call: Call) -> Any:
        if self._thread.busy or not self.active:
            return call.invoke()
        self._thread.busy = True
        try:
            if call.operator and call.operator.is_view and not call.foreign:
                # A view launches nothing, and PyTorch adds some that a replay would not repeat.
                places.record(call, result := call.invoke())
                return result
            self._close_gap(always=False)
            self._check_time()
            self._counts[call.name] += 1
            self.key, self.calls = (call.name, self._counts[call.name]), self.calls + 1
            self.journal.move(self.key, self.calls, True)
            if self.fences:  # cuDNN's search asks the caching allocator how much is free
                torch._C._set_cudnn_benchmark(False)
            try:
                result = self.run(call)
            except Exception as error:
                self._stop_at_fault(call)
                self._raised = self._failure(call, _first_line(error))
                raise
            self._stop_at_fault(call)
            places.record(call, result)
            self.gap_opened()
            return result
        finally:
            self.journal.move(self.key, self.calls, False)
            self._thread.busy = False

    def on_pointer(self, tensor: Tensor) -> Tensor:
        if self._thread.busy or not self.active or not is_plain(tensor):
            return tensor
        self._thread.busy = True
        try:
            self.pointers.pop(id(tensor), None)
            self.pointers[id(tensor)] = weakref.ref(tensor)
            if len(self.pointers) > POINTERS_KEPT:
                del self.pointers[next(iter(self.pointers))]
            return self.pointer_taken(tensor)
        finally:
            self._thread.busy = False

    def on_unwatched(self, what: str) -> None:
        if self.active and what not in self._unwatched:
            self._unwatched.add(what)
            self.journal.emit("unwatched", what=what)

    def on_step(self, *_: object) -> None:
        self.steps += 1
        if self.active and self.steps == self.plan["steps"]:
            self._thread.busy = True
            self._close_gap(always=True)
            self.finish(limit="steps")

    def on_end(self, error: BaseException | None) -> None:
        """The script has returned, or raised this."""
        self._thread.busy, self.active = True, False
        lines = _lines_of(error)
        users = tuple(line for line in lines if places.is_users(line[0]))
        # An error raised by the user's own line is a check, made some time after any launch.
        self._close_gap(always=True, blamed=() if users[:1] == lines[:1] else users)
        if users:
            self.journal.emit("traceback", stack=[places.site_of(line) for line in users])
        seen = set()
        while error is not None and id(error) not in seen:
            seen.add(id(error))
            if _first_line(error) == self._raised.get("message"):
                self.journal.emit("raised", **self._raised)
                break
            error = error.__cause__ or error.__context__
        self.journal.emit("end", limit=None, **self.summary())

    def finish(self, limit: str | None = None) -> NoReturn:
        """End the process here, and whatever it started."""
        self.journal.emit("end", limit=limit, **self.summary())
        child.end_descendants(os.getpid())
        os._exit(0)

    def _close_gap(self, always: bool, blamed: tuple[places.Line, ...] = ()) -> None:
        if (always or self.pointers) and (message := gpu.fault()):
            call = places.here(UNNAMED, RAW, blamed)
            self.journal.emit("fault", message=message, key=self.key, inside=False, call=call)
            self.finish()
        self.gap_closed()

    def _stop_at_fault(self, call: Call) -> None:
        if message := gpu.fault():
            self.journal.emit("fault", **self._failure(call, message))
            self.finish()

    def _failure(self, call: Call, message: str) -> dict[str, Any]:
        tensors = [tensor for _, tensor in call.tensors()]
        held = [gpu.holds(tensor) for tensor in tensors]
        return {
            "message": message, "key": self.key, "inside": True,
            "call": places.here(call.name, call.kind),
            "host": self._has_gpu and not all(held) and (call.foreign or any(held)),
            "integers": any(not tensor.is_floating_point() for tensor in tensors),
        }  # fmt: skip

    def _check_time(self) -> None:
        """The clock starts with the GPU, so that loading data does not use it up."""
        if self._started is None:
            self._started = time.monotonic() if gpu.in_use() or not self._has_gpu else None
        elif time.monotonic() - self._started > self.plan["seconds"] and not _is_saving():
            self.finish(limit="seconds")


def _is_saving() -> bool:
    """Stopping here would leave half a checkpoint where the user had a whole one."""
    modules = (frame.f_globals.get("__name__", "") for frame in places.frames(sys._getframe()))
    return any(module.startswith(_SAVERS) for module in modules)


def _lines_of(error: BaseException | None) -> tuple[places.Line, ...]:
    """A traceback's lines, innermost first."""
    frames = traceback.extract_tb(error.__traceback__) if error else ()
    return tuple((frame.filename, frame.lineno or 0, frame.name) for frame in reversed(frames))


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
