"""The state of one process of a run, which the monitor and its observers share."""

import os
import weakref
from collections.abc import Callable
from typing import NoReturn

import torch
from torch import Tensor

from inbounds.diagnose.model.events import Ended, Event, Limit, Started
from inbounds.diagnose.model.journal import STATE, State
from inbounds.diagnose.model.plan import CallId, Plan
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.fences import Fences
from inbounds.diagnose.probe.lifetime import Lifetime
from inbounds.diagnose.probe.seeds import Seeds

POINTERS_KEPT = 16


class Context:
    """Making one turns on the plan's guard pages."""

    def __init__(self, plan: Plan, lifetime: Lifetime, seeds: Seeds) -> None:
        self.plan = plan
        self.lifetime = lifetime
        self.journal = journal = lifetime.journal
        self.folder = journal.folder  # writes to it are real. It is `Run.folder` to the parent
        self.watching = False  # not in a loader's worker, nor before the plan's window
        self.steps = 0  # of any optimizer, that have ended
        self.has_gpu = gpu.present()
        self.emit(Started(self.has_gpu))

        self.fences = Fences(plan.guard) if plan.guard else None
        self.seeds = seeds
        self.call_id = CallId("", 0)  # the call that is being made, or else the last one
        self.pointers: dict[int, weakref.ref[Tensor]] = {}  # by `id`, oldest first
        self.before_end: list[Callable[[], object]] = []
        # For an observer that wraps a function of the script's: runs an action whose own calls are
        # not watched, or drops it if this thread is not being watched now. The monitor sets it.
        self.aside: Callable[[Callable[[], object]], None] = lambda action: None
        # The strand of the thread that asks, which need not have made the last call. Likewise.
        self.this_strand: Callable[[], str] = lambda: self.strand
        # Before the first step ends, leaves these seconds out of the run's limit, up to a point.
        self.give_back: Callable[[float], None] = lambda seconds: None

    @property
    def strand(self) -> str:
        """This process's. A call's strand names its thread too."""
        return self.lifetime.strand

    def emit(self, event: Event) -> None:
        self.journal.emit(event)

    def required_fences(self) -> Fences:
        """For an observer that is of no use without guard pages."""
        if self.fences is None:
            raise RuntimeError("This observer needs guard pages. Start its run with a `guard`.")
        return self.fences

    def remember_pointer(self, tensor: Tensor) -> None:
        self.pointers.pop(id(tensor), None)
        self.pointers[id(tensor)] = weakref.ref(tensor)
        if len(self.pointers) > POINTERS_KEPT:
            del self.pointers[next(iter(self.pointers))]

    def exposed_tensors(self) -> list[Tensor]:
        """The living tensors whose pointers were taken last, oldest first."""
        tensors = [reference() for reference in self.pointers.values()]
        return [tensor for tensor in tensors if tensor is not None]

    def report_end(self, limit: Limit | None = None) -> None:
        for callback in self.before_end:
            callback()
        self.emit(Ended(limit, used_gpu=gpu.in_use(), seed=torch.initial_seed()))

    def stop(self, limit: Limit | None = None) -> NoReturn:
        """End the process here. The parent then ends the run's other processes."""
        self.report_end(limit)
        self.journal.counters[STATE] = State.STOPPED
        os._exit(0)
