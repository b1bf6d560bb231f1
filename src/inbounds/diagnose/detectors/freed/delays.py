"""Make one stream late, as a busy GPU may, and see whether another then gets in first."""

import weakref
from typing import Any, NamedTuple

import torch
from torch import UntypedStorage

from inbounds._compat import operator_schemas
from inbounds.diagnose.detectors.freed import accesses
from inbounds.diagnose.detectors.freed.accesses import Access, Span
from inbounds.diagnose.detectors.freed.messages import (
    Described,
    Hazard,
    HoldUpStreams,
    Overtaken,
    Unordered,
)
from inbounds.diagnose.probe import gpu, places
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.probe.observer import Observer, Proceed

SHORTEST_DELAY, LONGEST_DELAY = 0.25, 3.0  # seconds


class _Held(NamedTuple):
    """An earlier call that has been launched, and has yet to run."""

    suspect: Unordered
    done: torch.cuda.Event
    memory: tuple[weakref.ref[UntypedStorage], Span] | None  # of a tensor that is to be freed


class DelayObserver(Observer[HoldUpStreams]):
    def __init__(self, request: HoldUpStreams, context: Context) -> None:
        super().__init__(request, context)
        gpu.stop_waiting()
        self._held: list[_Held] = []
        self._to_come = {call for s in request.suspects for call in (s.earlier, s.later)}

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        if gpu.capturing():
            return proceed(call)

        call_id = self.context.call_id
        starting = [suspect for suspect in self.request.suspects if suspect.earlier == call_id]
        if self.request.mended:
            self._wait_if_later()
        if starting:
            if _has_no_side_effect(call):  # a library's first call may wait for the whole GPU
                call.invoke()
            longest = max(suspect.seconds for suspect in starting)
            gpu.keep_busy(min(SHORTEST_DELAY + 2 * longest, LONGEST_DELAY))
        result = proceed(call)

        if self._held or call_id in self._to_come:
            touched = accesses.of(call, result)
            self._look_for_overtaking(touched)
            self._held += [self._hold(suspect, touched) for suspect in starting]
            if self.request.mended:
                self._describe(call, touched)
            self._to_come.discard(call_id)
            if not (self._held or self._to_come):
                self.context.stop()
        return result

    def view_made(self, call: Call, result: Any) -> None:
        if self._held and call.name == operator_schemas.FROM_DATA and not gpu.capturing():
            self._look_for_overtaking(accesses.of(call, result))

    def _hold(self, suspect: Unordered, touched: list[Access]) -> _Held:
        stream = torch.cuda.current_stream()
        if suspect.hazard != Hazard.REUSES:
            return _Held(suspect, stream.record_event(), None)

        tensor = touched[suspect.argument].tensor
        if self.request.mended:
            tensor.record_stream(stream)
        storage = tensor.untyped_storage()
        memory = weakref.ref(storage), Span.of_storage(storage)
        return _Held(suspect, stream.record_event(), memory)

    def _wait_if_later(self) -> None:
        for held in self._held:
            if held.memory is None and held.suspect.later == self.context.call_id:
                torch.cuda.current_stream().wait_event(held.done)

    def _describe(self, call: Call, touched: list[Access]) -> None:
        for suspect in self.request.suspects:
            shown = suspect.earlier if suspect.hazard == Hazard.REUSES else suspect.later
            if shown == self.context.call_id:
                role, tensor, _ = touched[suspect.argument]
                names = Names()
                described = names.describe(tensor, role, picture=False)  # which would wait
                place = names.describe_place(call.name, call.kind, places.here())
                self.context.emit(Described(described, place))

    def _look_for_overtaking(self, touched: list[Access]) -> None:
        for held in self._held:
            if self._is_later(held, touched):
                torch.cuda.current_stream().synchronize()
                if not held.done.query():
                    at = next(map(places.site_of, places.stack()), None)
                    self.context.emit(Overtaken(held.suspect, at))
                    self.context.stop()
        self._held = [held for held in self._held if not held.done.query()]

    def _is_later(self, held: _Held, touched: list[Access]) -> bool:
        """With the streams running freely, another call may be the one to get freed memory."""
        if held.memory is None:
            return held.suspect.later == self.context.call_id
        storage, span = held.memory
        return storage() is None and any(span.meets(Span.of_tensor(a.tensor)) for a in touched)


def _has_no_side_effect(call: Call) -> bool:
    if call.is_third_party or call.name.endswith("_") or "out" in call.kwargs:
        return False
    updates_statistics = "batch_norm" in call.name
    return torch.Tag.nondeterministic_seeded not in call.operator.tags and not updates_statistics
