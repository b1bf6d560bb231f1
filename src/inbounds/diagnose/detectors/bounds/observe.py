"""Under guard pages, look for writes to the slack, and find which fence a call runs into."""

import functools
import itertools
from collections import deque
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor

from inbounds.diagnose.detectors.bounds.messages import (
    Access,
    CloseFences,
    FarIndex,
    Overrun,
    SlackWritten,
    WatchSlack,
)
from inbounds.diagnose.model.findings import CallInfo, TensorInfo
from inbounds.diagnose.model.plan import SIDES, Side
from inbounds.diagnose.probe import gpu, places
from inbounds.diagnose.probe.calls import Call, results_of
from inbounds.diagnose.probe.context import POINTERS_KEPT, Context
from inbounds.diagnose.probe.fences import (
    CLOSED,
    OPEN,
    READ_ONLY,
    Allocation,
    allocation_of,
    temporary,
)
from inbounds.diagnose.probe.names import Names, running_frames
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.raw import POINTER_ROLE
from inbounds.diagnose.probe.replay import CallReplay
from inbounds.diagnose.probe.tensors import alias

TEMPORARIES = 32  # of a call's own allocations, so many are tried
# The rights under which each access faults. Writes come first, since a closed fence stops both.
_FAULTS_UNDER: dict[Access, int] = {"writes": READ_ONLY, "reads": CLOSED}


class SlackObserver(Observer[WatchSlack]):
    """Looks for writes to the slack, which no fence can cover."""

    def __init__(self, request: WatchSlack, context: Context) -> None:
        super().__init__(request, context)
        self._fences = context.required_fences()
        # The tensors whose pointers were taken in this gap, and where the last one was.
        self._exposed: deque[Tensor] = deque(maxlen=POINTERS_KEPT)
        self._lines: places.Stack = ()
        self._frames: list[FrameType] = []

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        if not call.is_third_party or gpu.capturing():
            return proceed(call)

        arguments = call.tensors()
        for _, tensor in arguments:
            self._fences.written_slack(tensor)  # an earlier write is not this call's
        result = proceed(call)

        for role, tensor in (*arguments, *results_of(result)):
            if written := self._fences.written_slack(tensor):
                names = Names()
                self._report(names.describe(tensor, role), names.describe_call(call), written)
        return result

    def pointer_taken(self, tensor: Tensor) -> Tensor:
        if gpu.capturing():
            return tensor
        self._inspect_exposed()
        self._fences.written_slack(tensor)
        self._exposed.append(tensor)
        self._lines, self._frames = places.stack(), running_frames()
        return tensor

    def gap_closed(self) -> None:
        self._inspect_exposed()
        self._exposed.clear()
        self._frames = []

    def _inspect_exposed(self) -> None:
        for tensor in self._exposed:
            if written := self._fences.written_slack(tensor):
                launch = places.raw_launch_here(self._lines)
                self._report(Names(self._frames).describe(tensor, POINTER_ROLE), launch, written)

    def _report(self, tensor: TensorInfo, call: CallInfo, written: int) -> None:
        if not gpu.fault():  # a fault is examined more closely
            self.context.emit(SlackWritten(tensor, call, written))
            self.context.stop()


class _Restriction(NamedTuple):
    """For a fence of an allocation that the call has yet to make."""

    number: int  # among the call's allocations
    side: Side
    rights: int


class FenceReplay(CallReplay[CloseFences]):
    def __init__(self, request: CloseFences, context: Context) -> None:
        super().__init__(request, context)
        self._fences = context.required_fences()
        self._allocated: list[Allocation] = []  # by the call, in the latest trial

    def experiment(self, call: Call) -> None:
        given = {
            allocation: info
            for (_, tensor), info in zip(call.tensors(), self.arguments, strict=True)
            if (allocation := allocation_of(tensor))
        }
        for allocation in given:
            self._fences.open(allocation)

        if self.request.far_index is not None:
            self._grow_index(call, given, self.request.far_index)
        else:
            self._try(call)  # libraries allocate their workspaces in a first call
            self._close_each_fence(call, given)

    def _grow_index(self, call: Call, given: dict[Allocation, TensorInfo], far: FarIndex) -> None:
        """An index that jumps the fences starts again from 0, and doubles until it meets one."""
        index = alias(call.tensors()[far.argument][1]).zero_()
        self._try(call)
        for power in range(abs(far.value).bit_length() - 1):
            index.fill_(2**power if far.value > 0 else -(2**power))
            self._close_each_fence(call, given)

    def _close_each_fence(self, call: Call, given: dict[Allocation, TensorInfo]) -> None:
        allocated = self._describe_allocated(self._try(call))
        guarded_side_first = sorted(SIDES, key=lambda side: side != self._fences.side)

        for side in guarded_side_first:
            for (allocation, info), access in itertools.product(given.items(), _FAULTS_UNDER):
                self._fences.set(allocation, side, _FAULTS_UNDER[access])
                self._try(call, Overrun(info, side, access))
                self._fences.set(allocation, side, OPEN)

            for (number, info), access in itertools.product(enumerate(allocated), _FAULTS_UNDER):
                restriction = _Restriction(number, side, _FAULTS_UNDER[access])
                self._try(call, Overrun(info, side, access), restriction)

    def _try(
        self, call: Call, suspect: Overrun | None = None, restriction: _Restriction | None = None
    ) -> Any:
        """A trial in which whatever the call allocates has open fences, but for the restriction."""

        def invoke() -> Any:
            self._allocated = []
            with self._fences.on_allocate(functools.partial(self._on_allocate, restriction)):
                return call.invoke()

        return self.trial(call, suspect, invoke)

    def _on_allocate(self, restriction: _Restriction | None, allocation: Allocation) -> None:
        self._fences.open(allocation)
        if restriction and restriction.number == len(self._allocated):
            self._fences.set(allocation, restriction.side, restriction.rights)
        self._allocated.append(allocation)

    def _describe_allocated(self, result: Any) -> list[TensorInfo]:
        results = {
            allocation_of(tensor): self.names.describe(tensor, role)
            for role, tensor in results_of(result)
        }
        return [
            results.get(allocation) or temporary(allocation)
            for allocation in self._allocated[:TEMPORARIES]
        ]
