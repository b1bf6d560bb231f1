"""What every run does: number the calls, show them to the observers, and notice a failure."""

import functools
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from inbounds._compat import backend_flags, backward_graph, operator_schemas
from inbounds._compat.dispatch import has_a_tracers_mode
from inbounds.diagnose.model import journal
from inbounds.diagnose.model.events import (
    BlindSpot,
    BlindSpotEntered,
    Described,
    Failure,
    Hook,
    HookMissing,
    Limit,
    Logged,
    NewCall,
    OnCourse,
    Raised,
    Traceback,
)
from inbounds.diagnose.model.plan import LONG_PAUSE, SETUP_SECONDS, CallId, ReplayRequest
from inbounds.diagnose.probe import environment, gpu, places
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.lifetime import Role, first_line, joined
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.tensors import is_plain
from inbounds.diagnose.probe.threads import ThreadState, Turns

EXCEPTIONS_KEPT = 100
_SAVERS = ("torch.serialization", "torch.storage", "torch.distributed.checkpoint", "safetensors")


class Monitor:
    """Sees the outermost calls, and stops the run at the first CUDA fault or at a limit."""

    def __init__(self, context: Context, observers: Sequence[Observer[Any]]) -> None:
        self._context = context
        self._observers = observers
        self._make_call = _chain(observers)
        context.aside = self._aside
        context.this_strand = lambda: joined(context.strand, self.thread.name or "")
        context.give_back = self._give_back
        context.before_end += [observer.run_ending for observer in observers]

        requests = context.plan.requests
        self._awaited = {each.call_id for each in requests if isinstance(each, ReplayRequest)}
        self._blind_spots: set[BlindSpot] = set()
        self.thread = ThreadState()
        self.restart()

    def restart(self) -> None:
        """In a new process, which counts its own calls once it is watched."""
        self._context.watching = False
        self._context.steps = 0
        self.thread.name = ""
        self._turns = Turns()
        self._occurrences: Counter[tuple[str, str]] = Counter()  # by thread and name
        self._names: set[str] = set()
        self._deadline: float | None = None
        self._last_call_ended = time.monotonic()
        self._setup_seconds = SETUP_SECONDS
        self._has_collectives = False
        self._exceptions: dict[str, Failure] = {}  # by message. The script may yet catch them
        self._logged: set[tuple[type, places.Line]] = set()

    def on_window_opening(self) -> None:
        """A fault that is still on its way would be blamed on the first call that is watched."""
        if message := gpu.fault():
            self._context.emit(Failure(message, self._context.call_id, inside_call=False))
            self._context.stop()

    def on_call(self, call: Call) -> Any:
        if not self._is_watching():
            return call.invoke()

        operator = call.operator
        if operator and operator.namespace in operator_schemas.COLLECTIVE_NAMESPACES:
            return self._pass_collective(call)

        turns = self._turns
        has_turn = turns.take()
        self.thread.busy = True
        try:
            if operator and operator.is_view and not call.is_third_party:
                # A view launches nothing, and PyTorch adds some that a replay would not repeat.
                result = call.invoke()
                places.record(call, result)
                for observer in self._observers:
                    observer.view_made(call, result)
                return result
            return self._watch(call)
        finally:
            self._context.journal.leave_call()
            self._last_call_ended = time.monotonic()
            self.thread.busy = False
            if has_turn:
                turns.give_back()

    def on_pointer(self, tensor: Tensor) -> Tensor:
        if not self._is_watching() or not is_plain(tensor):
            return tensor
        return self._in_turn(functools.partial(self._take_pointer, tensor))

    def on_missing_hook(self, hook: Hook) -> None:
        self._context.emit(HookMissing(hook))

    def on_blind_spot(self, spot: BlindSpot) -> None:
        if spot not in self._blind_spots:
            self._blind_spots.add(spot)
            self._context.emit(BlindSpotEntered(spot))

    def on_step(self, optimizer: object, *_: object) -> None:
        context = self._context
        if torch.compiler.is_dynamo_compiling() or context.lifetime.role != Role.WORKER:
            return

        context.journal.counters[journal.STEPS] = context.steps = context.steps + 1
        if context.steps == 1:
            self._describe()
        if context.watching:
            for observer in self._observers:
                self._aside(functools.partial(observer.step_ended, optimizer))
        if context.steps == context.plan.steps:
            self.stop(Limit.STEPS)

    def stop(self, limit: Limit) -> None:
        """End the run here, between two calls."""
        if self.thread.busy or gpu.capturing():
            return
        self.thread.busy = True
        self._turns.take()
        self._close_gap(synchronize=True)
        self._context.stop(limit)

    def on_error(self, error: BaseException) -> None:
        """A thread has ended with this. It matters only if it came from a call."""
        if failure := self._failure_behind(error):
            self._report(error, failure)
            self._context.journal.counters[journal.STATE] = journal.State.FAILED

    def on_logged(self, error: BaseException) -> None:
        """Only the first from each line counts: a script that meets it twice has gone on."""
        lines, counters = _traceback_lines(error), self._context.journal.counters
        users_lines = [line for line in lines if places.is_users(line[0])]
        if not users_lines or (key := (type(error), users_lines[0])) in self._logged:
            return

        self._logged.add(key)
        logged = Logged(
            _described(error),
            self._failure_behind(error),
            by_user=lines[-1] == users_lines[-1],
            progress=counters[journal.CALLS] + counters[journal.TICKS],
            steps=self._context.steps,
        )
        self._context.emit(logged)

    def on_end(self, error: BaseException | None) -> None:
        """The script has returned, or raised this."""
        self.thread.busy = True
        self._turns.take()
        self._context.watching = False

        lines = _traceback_lines(error)
        users_lines = tuple(line for line in lines if places.is_users(line[0]))
        # An error raised by the user's own line comes some time after any launch.
        raised_by_user = users_lines[:1] == lines[:1]
        self._close_gap(synchronize=True, blamed=() if raised_by_user else users_lines)

        if error:
            self._report(error, self._failure_behind(error))
        self._context.report_end()

    def _is_watching(self) -> bool:
        thread = self.thread
        if thread.busy or has_a_tracers_mode():
            return False
        if not self._context.watching:
            if self._context.lifetime.role == Role.BARE_FORK:
                self.on_blind_spot(BlindSpot.PROCESSES)
            return False
        # Of the threads that C++ starts, autograd's are the script's, and a collective's are not.
        if thread.name is None and self._has_collectives:
            return backward_graph.current_node() is not None
        return True

    def _aside(self, action: Callable[[], object]) -> None:
        if self._context.watching and self._is_watching():
            self._in_turn(action)

    def _in_turn(self, action: Callable[[], Any]) -> Any:
        turns = self._turns
        has_turn = turns.take()
        self.thread.busy = True
        try:
            return action()
        finally:
            self.thread.busy = False
            if has_turn:
                turns.give_back()

    def _take_pointer(self, tensor: Tensor) -> Tensor:
        self._context.remember_pointer(tensor)
        for observer in self._observers:
            tensor = observer.pointer_taken(tensor)
        return tensor

    def _pass_collective(self, call: Call) -> Any:
        """It is never repeated, changed or waited for, since the other ranks would not join in."""
        if not self._has_collectives:
            self._has_collectives = True
            self._describe()

        self.thread.busy = True
        try:
            result = call.invoke()
        finally:
            self.thread.busy = False
        for observer in self._observers:
            self._in_turn(functools.partial(observer.collective_made, call, result))
        return result

    def _watch(self, call: Call) -> Any:
        context = self._context
        self._close_gap(synchronize=bool(context.pointers))
        self._stop_if_out_of_time()
        self._number(call)
        if context.fences:  # cuDNN's search asks the caching allocator how much is free
            backend_flags.set_cudnn_benchmark(False)

        try:
            result = self._make_call(call)
        except Exception as error:
            self._stop_if_faulted(call)
            self._remember(self._failure(call, first_line(error), type(error).__name__))
            raise
        self._stop_if_faulted(call)

        places.record(call, result)
        for observer in self._observers:
            observer.gap_opened()
        return result

    def _number(self, call: Call) -> None:
        context, thread = self._context, self.thread.name or ""
        self._occurrences[thread, call.name] += 1
        occurrence = self._occurrences[thread, call.name]
        context.call_id = CallId(call.name, occurrence, context.this_strand())
        context.journal.enter_call(context.call_id)

        if occurrence == 1 and call.name not in self._names:
            self._names.add(call.name)
            context.emit(NewCall(call.name, context.journal.counters[journal.CALLS]))
        if context.call_id in self._awaited:
            context.emit(OnCourse())

    def _remember(self, failure: Failure) -> None:
        """The parent is told too, as the error may end another process, or only be printed."""
        self._exceptions.pop(failure.message, None)
        self._exceptions[failure.message] = failure
        if len(self._exceptions) > EXCEPTIONS_KEPT:
            del self._exceptions[next(iter(self._exceptions))]
        self._context.emit(Raised(failure))

    def _failure_behind(self, error: BaseException) -> Failure | None:
        failures = (self._exceptions.get(first_line(cause)) for cause in _causes(error))
        return next(filter(None, failures), None)

    def _report(self, error: BaseException, failure: Failure | None) -> None:
        self._context.emit(_described(error))
        if failure:
            self._context.emit(failure)

    def _describe(self) -> None:
        self._context.journal.set_rank(places.rank())
        self._context.emit(Described(environment.describe()))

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
        if self._deadline is None:
            if gpu.in_use() or not context.has_gpu:
                self._deadline = time.monotonic() + context.plan.seconds
                context.journal.set_deadline(self._deadline)
                self._describe()
            return

        now = time.monotonic()
        if not context.steps and (pause := now - self._last_call_ended) > LONG_PAUSE:
            self._give_back(pause)
        if now > self._deadline and not (_is_saving() or gpu.capturing()):
            context.stop(Limit.SECONDS)

    def _give_back(self, seconds: float) -> None:
        if self._deadline is not None and not self._context.steps:
            self._deadline += min(seconds, self._setup_seconds)
            self._setup_seconds -= min(seconds, self._setup_seconds)
            self._context.journal.set_deadline(self._deadline)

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
    """Stopping here would leave half a checkpoint, where the user has allowed writes."""
    modules = (frame.f_globals.get("__name__", "") for frame in places.frames(sys._getframe()))
    return any(module.startswith(_SAVERS) for module in modules)


def _described(error: BaseException) -> Traceback:
    lines = [line for line in _traceback_lines(error) if places.is_users(line[0])]
    return Traceback(tuple(map(places.site_of, lines)), first_line(error), places.rank())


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
