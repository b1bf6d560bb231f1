"""Find two calls on different streams that use the same memory, with no wait between them."""

import time
import weakref
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from inbounds._compat import operator_schemas
from inbounds.diagnose.detectors.freed import accesses, waits
from inbounds.diagnose.detectors.freed.accesses import Access, Span
from inbounds.diagnose.detectors.freed.messages import Hazard, Unordered, WatchStreams
from inbounds.diagnose.detectors.freed.order import Moment, Order
from inbounds.diagnose.detectors.freed.waits import Stream
from inbounds.diagnose.model.findings import Site
from inbounds.diagnose.model.plan import CallId
from inbounds.diagnose.probe import gpu, outlets, places
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.tensors import tensors_in

FREED_KEPT = 256
MOST_SUSPECTS = 24
# Which repetitions of a suspect go to the trial. A wait that is missing just once, for something
# that was set up long before, is common and does no harm.
_TRIED = {Hazard.REUSES: (1, 2, 4), Hazard.READS: (2, 3, 5), Hazard.OVERWRITES: (2, 3, 5)}


class _Launch(NamedTuple):
    stream: Stream
    moment: Moment
    call_id: CallId
    lines: places.Stack
    time: float


class _Use(NamedTuple):
    launch: _Launch
    argument: int
    span: Span | None  # of a tensor with no gaps. Others may interleave without meeting


@dataclass
class _History:
    """Of one storage. It must not keep that alive."""

    span: Span
    made_on: Stream
    made_at: places.Stack = ()
    is_gradient: bool = False  # whose streams autograd minds
    last_uses: dict[tuple[Stream, bool], _Use] = field(default_factory=dict)  # and whether written
    recorded: set[Stream] = field(default_factory=set)  # by `record_stream`
    is_lent: bool = False  # to a stream that it was not made on
    freed_at: places.Stack = ()


class StreamObserver(Observer[WatchStreams]):
    def __init__(self, request: WatchStreams, context: Context) -> None:
        super().__init__(request, context)
        self._order = Order()
        self._histories: weakref.WeakKeyDictionary[UntypedStorage, _History]
        self._histories = weakref.WeakKeyDictionary()
        self._freed: deque[_History] = deque(maxlen=FREED_KEPT)
        self._repetitions: Counter[tuple[Hazard, places.Stack]] = Counter()
        self._suspects = 0
        self._has_side_stream = False

        if context.has_gpu:
            waits.follow(self._order, context)
            outlets.watch(context, self._on_outlet)

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        started = time.monotonic()
        result = proceed(call)
        self._see(call, result, started)
        return result

    def view_made(self, call: Call, result: Any) -> None:
        if call.name == operator_schemas.FROM_DATA:
            self._see(call, result, time.monotonic())

    def _see(self, call: Call, result: Any, started: float) -> None:
        if not gpu.in_use() or gpu.capturing():
            return
        first = next(filter(gpu.holds, tensors_in([result, call.args])), None)
        if first is None:
            return

        stream = Stream.of(torch.cuda.current_stream(first.device))
        if call.name == "aten::record_stream":
            self._history(first, stream).recorded.add(Stream.of(call.args[1]))
        self._has_side_stream |= not stream.is_default
        if self._has_side_stream:
            self._follow(call, result, stream, started)

    def _follow(self, call: Call, result: Any, stream: Stream, started: float) -> None:
        place = places.here()
        is_upload = call.name == operator_schemas.FROM_DATA
        given = set() if is_upload else {tensor.untyped_storage() for _, tensor in call.tensors()}
        for tensor in filter(gpu.holds, tensors_in(result)):
            if (storage := tensor.untyped_storage()) not in given:
                made = _History(Span.of_storage(storage), stream, place.lines, place.backward)
                self._histories.setdefault(storage, made)

        moment = self._order.launch(stream)
        launch = _Launch(stream, moment, self.context.call_id, place.lines, started)
        touched = accesses.of(call, result)
        self._look_for_reuse(touched, launch)
        for argument, access in enumerate(touched):
            self._note(access, argument, launch)
        if is_upload or waits.makes_host_wait(call, result):
            self._order.host_waits(self._order.record(stream))

    def _on_outlet(self, outlet: outlets.Outlet, tensors: Sequence[Tensor]) -> None:
        if outlet == outlets.Outlet.PRINTED and any(map(gpu.holds, tensors)):
            self._order.host_waits(self._order.record(Stream.of()))

    def _history(self, tensor: Tensor, stream: Stream) -> _History:
        """A tensor that is older than the first side stream was made on the default one."""
        storage = tensor.untyped_storage()
        if storage not in self._histories:
            self._histories[storage] = _History(Span.of_storage(storage), Stream(stream.device, 0))
        return self._histories[storage]

    def _note(self, access: Access, argument: int, launch: _Launch) -> None:
        tensor = access.tensor
        history = self._history(tensor, launch.stream)
        if history.is_gradient:
            return
        if launch.stream != history.made_on and not history.is_lent:
            history.is_lent = True
            weakref.finalize(tensor.untyped_storage(), self._on_free, history).atexit = False

        use = _Use(launch, argument, Span.of_tensor(tensor) if _has_no_gaps(tensor) else None)
        for (stream, wrote), earlier in list(history.last_uses.items()):
            if not (wrote or access.writes) or self._is_ordered(earlier, launch):
                continue
            if earlier.span and use.span and earlier.span.meets(use.span):
                hazard = Hazard.OVERWRITES if access.writes else Hazard.READS
                self._report(hazard, history, earlier.launch, launch, argument)
                history.last_uses[stream, wrote] = earlier._replace(span=None)  # once is enough
        history.last_uses[launch.stream, access.writes] = use

    def _is_ordered(self, earlier: _Use, later: _Launch) -> bool:
        return self._order.precedes(earlier.launch.moment, later.stream)

    def _on_free(self, history: _History) -> None:
        minded = {history.made_on, *history.recorded}
        history.last_uses = {k: use for k, use in history.last_uses.items() if k[0] not in minded}
        if history.last_uses:
            history.freed_at = places.stack()
            self._freed.append(history)

    def _look_for_reuse(self, touched: Sequence[Access], launch: _Launch) -> None:
        spans = [Span.of_tensor(access.tensor) for access in touched] if self._freed else []
        for _ in range(len(self._freed)):  # a tensor may be freed meanwhile, in any thread
            history = self._freed.popleft()
            uses = sorted(history.last_uses.values(), key=lambda use: -use.launch.time)
            if any(map(history.span.meets, spans)):
                if use := next((use for use in uses if not self._is_ordered(use, launch)), None):
                    self._report(Hazard.REUSES, history, use.launch, launch, use.argument)
            elif not all(self._order.has_ended(use.launch.moment) for use in uses):
                self._freed.append(history)

    def _report(
        self, hazard: Hazard, history: _History, earlier: _Launch, later: _Launch, argument: int
    ) -> None:
        self._repetitions[hazard, earlier.lines] += 1
        is_due = self._repetitions[hazard, earlier.lines] in _TRIED[hazard]
        if not is_due or self._suspects == MOST_SUSPECTS:
            return

        self._suspects += 1
        suspect = Unordered(
            hazard=hazard,
            earlier=earlier.call_id,
            later=later.call_id,
            argument=argument,
            seconds=time.monotonic() - earlier.time,
            earlier_stream=_words(earlier.stream, beside=later.stream),
            later_stream=_words(later.stream),
            earlier_at=_site(earlier.lines),
            freed_at=_site(history.freed_at),
            made_at=None if history.made_on.is_default else _site(history.made_at),
        )
        self.context.emit(suspect)


def _has_no_gaps(tensor: Tensor) -> bool:
    return tensor.is_contiguous() or tensor.nbytes == tensor.untyped_storage().nbytes()


def _words(stream: Stream, beside: Stream | None = None) -> str:
    if stream.is_default:
        return "the default stream"
    return "another side stream" if beside and not beside.is_default else "a side stream"


def _site(lines: places.Stack) -> Site | None:
    return next(map(places.site_of, lines), None)
