"""Raw kernels: launches through ctypes, CuPy and the like, of which only the pointers are seen.

Such a launch cannot be repeated, so each trial is a replay of its own, and the suspects are halved.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from inbounds.diagnose import gpu
from inbounds.diagnose.guard import Side
from inbounds.diagnose.probe import places
from inbounds.diagnose.probe.calls import RAW
from inbounds.diagnose.probe.fences import CLOSED, allocation_of
from inbounds.diagnose.probe.journal import Journal
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.probe.watcher import UNNAMED, Watcher
from inbounds.diagnose.report import CallInfo, TensorInfo
from inbounds.diagnose.runs import Failure, Runner

ROLE = "a tensor whose pointer was taken"


class Gap(Watcher):
    """Makes every suspect harmless in the gap that failed, but for those that the plan keeps.

    Under guard pages the suspects are the GPU's tensors, and their fences are opened. Without,
    they are the host's, and the script gets the address of a copy on the GPU.
    """

    def __init__(self, plan: dict[str, Any], journal: Journal) -> None:
        super().__init__(plan, journal)
        self._open = False
        self._given: dict[int, tuple[Tensor, Tensor]] = {}

    def gap_opened(self) -> None:
        self._open = list(self.key) == self.plan["target"]
        for reference in self.pointers.values() if self._open else ():
            if (tensor := reference()) is not None:
                self.pointer_taken(tensor)

    def pointer_taken(self, tensor: Tensor) -> Tensor:
        if not self._open:
            return tensor
        self.journal.emit("reached", call=places.here(UNNAMED, RAW))
        key, allocation = id(tensor.untyped_storage()), allocation_of(tensor)
        if not (allocation if self.fences else gpu.cannot_reach(tensor)):
            return tensor
        if key not in self._given:
            kept = len(self._given) in self.plan["kept"]
            self.journal.emit("suspect", tensor=Names().describe(tensor, ROLE))
            self._given[key] = (tensor, tensor if kept or self.fences else gpu.copy_of(tensor))
            if self.fences and allocation:
                self.fences.open(allocation)
                if kept:
                    self.fences.set(allocation, self.fences.side, CLOSED)
        first, given = self._given[key]
        return given if tensor is first else tensor

    def gap_closed(self) -> None:
        if self._open:
            self.journal.emit("passed")
            self.finish()


def narrow(
    runner: Runner, failure: Failure, guard: Side | None
) -> tuple[TensorInfo, CallInfo] | None:
    """The one tensor with which the gap fails, if the gap passes without."""

    def replay(kept: Sequence[int]) -> Any:
        purpose = f"{'guard' if guard else 'leave on the host'} {len(kept)} of the pointers"
        return runner.replay(purpose, Gap, failure, guard, kept=list(kept))

    def fails(kept: Sequence[int]) -> bool:
        again = replay(kept).failure
        return again is not None and (again.key, again.inside) == (failure.key, False)

    control = replay([])
    described = [event["tensor"] for event in control.events.get("suspect", ())]
    if "passed" not in control.events or control.outcome.kind != "clean" or not described:
        return None
    suspects, confirmed = range(len(described))[::-1], False
    while len(suspects) > 1:
        half = len(suspects) // 2
        confirmed = fails(suspects[:half])
        suspects = suspects[:half] if confirmed else suspects[half:]
    if not confirmed and not fails(suspects):
        return None
    # A library that raises at the launch has told us its line. Otherwise it is the last pointer's.
    call = failure.call if failure.call and failure.call.stack else control.last("reached")["call"]
    return described[suspects[0]], dataclasses.replace(call, arguments=tuple(described))
