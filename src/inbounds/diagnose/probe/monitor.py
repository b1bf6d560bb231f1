"""What every run does: number the calls, show them to the observers, and notice a failure."""

import functools
import os
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor

from inbounds._compat import backend_flags
from inbounds.diagnose.model.events import (
    BlindSpot,
    BlindSpotEntered,
    Failure,
    Hook,
    HookMissing,
    Limit,
    Traceback,
)
from inbounds.diagnose.model.plan import CallId
from inbounds.diagnose.probe import gpu, places
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.tensors import is_plain

_SAVERS = ("torch.serialization", "torch.storage", "torch.distributed.checkpoint", "safetensors")


class _ThreadState(threading.local):
    busy = False  # inside a call, or in our own code


class Monitor:
    """Sees the outermost calls, and stops the run at the first CUDA fault or at a limit."""

    def __init__(self, context: Context, observers: Sequence[Observer[Any]]) -> None:
        self._context = context
        self._observers = observers
        self._make_call = _chain(observers)
        context.aside = self._aside
        context.before_end += [observer.run_ending for observer in observers]

        self._active = True
        self._pid = os.getpid()
        self._thread = _ThreadState()
        self._calls = 0
        self._occurrences: Counter[str] = Counter()
        self._blind_spots: set[BlindSpot] = set()
        self._clock_started: float | None = None
        self._last_exception: Failure | None = None  # the script may yet catch it

    def on_call(self, call: Call) -> Any:
        if self._thread.busy or not self._active:
            return call.invoke()

        self._thread.busy = True
        try:
            if call.operator and call.operator.is_view and not call.is_third_party:
                # A view launches nothing, and PyTorch adds some that a replay would not repeat.
                result = call.invoke()
                places.record(call, result)
                for observer in self._observers:
                    observer.view_made(call, result)
                return result
            return self._watch(call)
        finally:
            self._context.journal.move(self._context.call_id, self._calls, inside_call=False)
            self._thread.busy = False

    def on_pointer(self, tensor: Tensor) -> Tensor:
        if self._thread.busy or not self._active or not is_plain(tensor):
            return tensor

        self._thread.busy = True
        try:
            self._context.remember_pointer(tensor)
            for observer in self._observers:
                tensor = observer.pointer_taken(tensor)
            return tensor
        finally:
            self._thread.busy = False

    def _aside(self, action: Callable[[], object]) -> None:
        if self._thread.busy or not self._active:
            return
        self._thread.busy = True
        try:
            action()
        finally:
            self._thread.busy = False

    def on_missing_hook(self, hook: Hook) -> None:
        self._context.emit(HookMissing(hook))

    def on_blind_spot(self, spot: BlindSpot) -> None:
        if self._active and spot not in self._blind_spots:
            self._blind_spots.add(spot)
            self._context.emit(BlindSpotEntered(spot))

    def on_step(self, optimizer: object, *_: object) -> None:
        self._context.steps += 1
        for observer in self._observers:
            self._aside(functools.partial(observer.step_ended, optimizer))
        if self._active and self._context.steps == self._context.plan.steps:
            self._thread.busy = True
            self._close_gap(synchronize=True)
            self._context.stop(Limit.STEPS)

    def on_fork(self) -> None:
        """Called in the new process, which is not watched."""
        self._active = self._context.watching = False

    def on_end(self, error: BaseException | None) -> None:
        """The script has returned, or raised this."""
        if os.getpid() != self._pid:
            return
        self._thread.busy = True
        self._active = False

        lines = _traceback_lines(error)
        users_lines = tuple(line for line in lines if places.is_users(line[0]))
        # An error raised by the user's own line comes some time after any launch.
        raised_by_user = users_lines[:1] == lines[:1]
        self._close_gap(synchronize=True, blamed=() if raised_by_user else users_lines)

        if users_lines:
            self._context.emit(Traceback(tuple(map(places.site_of, users_lines))))
        failure = self._last_exception
        if failure and any(_first_line(cause) == failure.message for cause in _causes(error)):
            self._context.emit(failure)
        self._context.report_end()

    def _watch(self, call: Call) -> Any:
        context = self._context
        self._close_gap(synchronize=bool(context.pointers))
        self._stop_if_out_of_time()

        self._calls += 1
        self._occurrences[call.name] += 1
        context.call_id = CallId(call.name, self._occurrences[call.name])
        context.journal.move(context.call_id, self._calls, inside_call=True)
        if context.fences:  # cuDNN's search asks the caching allocator how much is free
            backend_flags.set_cudnn_benchmark(False)

        try:
            result = self._make_call(call)
        except Exception as error:
            self._stop_if_faulted(call)
            self._last_exception = self._failure(call, _first_line(error), type(error).__name__)
            raise
        self._stop_if_faulted(call)

        places.record(call, result)
        for observer in self._observers:
            observer.gap_opened()
        return result

    def _close_gap(self, synchronize: bool, blamed: places.Stack = ()) -> None:
        """With `synchronize`, first look for a fault that a raw kernel has left."""
        context = self._context
        if synchronize and (message := gpu.fault()):
            launch = places.raw_launch_here(blamed)
            context.emit(Failure(message, context.call_id, inside_call=False, call=launch))
            context.stop()
        for observer in self._observers:
            observer.gap_closed()

    def _stop_if_faulted(self, call: Call) -> None:
        if message := gpu.fault():
            self._context.emit(self._failure(call, message))
            self._context.stop()

    def _stop_if_out_of_time(self) -> None:
        """The clock starts with the GPU, so that loading data does not use it up."""
        context = self._context
        if self._clock_started is None:
            if gpu.in_use() or not context.has_gpu:
                self._clock_started = time.monotonic()
        elif time.monotonic() - self._clock_started > context.plan.seconds and not _is_saving():
            context.stop(Limit.SECONDS)

    def _failure(self, call: Call, message: str, exception: str | None = None) -> Failure:
        tensors = [tensor for _, tensor in call.tensors()]
        on_gpu = [gpu.holds(tensor) for tensor in tensors]
        # PyTorch's own operators use no GPU if all their tensors are on the host.
        may_use_gpu = self._context.has_gpu and (call.is_third_party or any(on_gpu))
        return Failure(
            message=message,
            call_id=self._context.call_id,
            inside_call=True,
            call=places.call_here(call.name, call.kind),
            may_have_host_tensor=may_use_gpu and not all(on_gpu),
            may_have_integers=any(not tensor.is_floating_point() for tensor in tensors),
            exception=exception,
        )


def _chain(observers: Sequence[Observer[Any]]) -> Proceed:
    """A function that makes a call inside every observer's `around_call`, the first outermost."""
    proceed: Proceed = Call.invoke
    for observer in reversed(observers):
        proceed = functools.partial(observer.around_call, proceed=proceed)
    return proceed


def _is_saving() -> bool:
    """Stopping here would leave half a checkpoint where the user had a whole one."""
    modules = (frame.f_globals.get("__name__", "") for frame in places.frames(sys._getframe()))
    return any(module.startswith(_SAVERS) for module in modules)


def _traceback_lines(error: BaseException | None) -> places.Stack:
    """Innermost first."""
    frames = traceback.extract_tb(error.__traceback__) if error else ()
    return tuple((frame.filename, frame.lineno or 0, frame.name) for frame in reversed(frames))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that led to it. The chain may have a loop."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _first_line(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
