"""Repeat calls on the spot, and take digests around raw launches. The two share a run."""

import ctypes
import dataclasses
import hashlib
import time
from collections.abc import Hashable
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from inbounds._compat import tensor_state
from inbounds.diagnose.detectors.drift import causes, repeats
from inbounds.diagnose.detectors.drift.messages import (
    Cause,
    DigestRawLaunches,
    DrewUnseeded,
    Drifted,
    DriftExcused,
    RawLaunchWrote,
    RepeatCalls,
    RepeatsEnded,
)
from inbounds.diagnose.detectors.drift.repeats import Difference
from inbounds.diagnose.detectors.drift.schedule import Schedule
from inbounds.diagnose.model.findings import CallInfo
from inbounds.diagnose.probe import gpu, places
from inbounds.diagnose.probe.backoff import ExponentialBackoff
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.gradients import as_gradient
from inbounds.diagnose.probe.names import Names, running_frames
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.raw import POINTER_ROLE
from inbounds.diagnose.probe.seeds import SEED
from inbounds.diagnose.probe.tensors import can_copy, flat_copy, is_plain, unravel_index

# A kernel that is not PyTorch's may differ only now and then, so its first look is a long one.
FIRST_LOOK_REPEATS = 128
FIRST_LOOK_SECONDS = 0.5


class RepeatObserver(Observer[RepeatCalls]):
    """Repeats the calls that `Schedule` picks."""

    def __init__(self, request: RepeatCalls, context: Context) -> None:
        super().__init__(request, context)
        self._schedule = Schedule()
        self._repeated = 0
        self._not_repeated = 0
        self._looked_at: set[Hashable] = set()
        self._excused: dict[str, Cause] = {}  # calls that differ in a way that is only noted
        self._unseeded = False

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        if not repeats.is_repeatable(call) or gpu.capturing():
            return proceed(call)

        if call.name not in self._excused and self._schedule.is_due(call):
            started = time.monotonic()
            self._repeat(call)
            self.context.give_back(time.monotonic() - started)  # so that the first step is whole

        with causes.steadied(self._excused.get(call.name)):
            if self._unseeded or call.is_third_party or not repeats.may_draw(call):
                return proceed(call)
            return self._watch_generators(call, proceed)

    def run_ending(self) -> None:
        unseeded_modules = tuple(self.context.seeds.drawn_unseeded())
        ended = RepeatsEnded(
            repeated=self._repeated,
            not_repeated=self._not_repeated,
            unseeded_modules=unseeded_modules,
            seeds_torch=torch.initial_seed() != SEED,
        )
        self.context.emit(ended)

    def _watch_generators(self, call: Call, proceed: Proceed) -> Any:
        """Make the call, and notice if it draws from a generator that only we have seeded."""
        ours = [g for g in repeats.generators(call) if g.initial_seed() == SEED]
        before = [generator.get_state() for generator in ours]
        result = proceed(call)
        if not all(g.get_state().equal(state) for g, state in zip(ours, before, strict=True)):
            self._unseeded = True
            self.context.emit(DrewUnseeded(places.call_here(call.name, call.kind)))
        return result

    def _repeat(self, call: Call) -> None:
        given = tensor_state.nested_tensors((call.args, call.kwargs))
        if not (all(map(is_plain, given)) and can_copy(given)):  # its writes could not be undone
            self._not_repeated += 1
            return

        difference, cause = None, Cause.UNKNOWN
        try:
            with repeats.repeating(call) as repeat:
                difference = repeats.first_difference(repeat, self._times(call), FIRST_LOOK_SECONDS)
                if difference:
                    cause = causes.of(call, repeat, difference, self._unseeded)
        except Exception:  # the call itself will raise it too, unless it was for lack of memory
            if difference is None:
                self._not_repeated += 1
        else:
            self._repeated += 1

        if difference:
            self._report(call, difference, cause)

    def _times(self, call: Call) -> int:
        if not call.is_third_party:
            return repeats.FEWEST
        site = call.name, places.stack()
        is_new = site not in self._looked_at
        self._looked_at.add(site)
        return FIRST_LOOK_REPEATS if is_new else repeats.FEWEST

    def _report(self, call: Call, difference: Difference, cause: Cause) -> None:
        if cause not in (Cause.UNKNOWN, Cause.DEFAULT_ALGORITHM):
            self._excused[call.name] = cause
            self.context.emit(DriftExcused(places.call_here(call.name, call.kind), cause))
            return

        names = Names()
        places.record(call, difference.tensor)
        tensor = as_gradient(names, call, difference.tensor, difference.role)
        if not (tensor.names or tensor.gradient):
            tensor = dataclasses.replace(tensor, role=f"{tensor.role} of {call.name}")
        first = unravel_index(int(difference.mask.byte().argmax()), difference.tensor.shape)
        drifted = Drifted(
            tensor=tensor,
            position=names.position(difference.tensor, first),
            call=names.describe_call(call),
            cause=cause,
            differing=int(difference.mask.sum()),
            largest_difference=difference.largest,
            repeats=difference.repeats,
        )
        self.context.emit(drifted)
        self.context.stop()


class DigestObserver(Observer[DigestRawLaunches]):
    """Reports the SHA-256 of the tensors whose pointers are out, before and after a gap.

    That is done the 1st, 2nd, 4th, 8th... time that a line opens such a gap.
    """

    _launch: CallInfo  # where the last pointer was taken

    def __init__(self, request: DigestRawLaunches, context: Context) -> None:
        super().__init__(request, context)
        self._backoff = ExponentialBackoff()
        self._due: bool | None = None  # None until this gap's first pointer
        self._before: dict[int, tuple[Tensor, str]] = {}  # by `id`
        self._frames: list[FrameType] = []

    def pointer_taken(self, tensor: Tensor) -> Tensor:
        if self._due is None:
            self._due = self._backoff.is_due(places.stack()) and not gpu.capturing()
        if not self._due:
            return tensor

        self._launch, self._frames = places.raw_launch_here(), running_frames()
        for exposed in self.context.exposed_tensors():
            if id(exposed) not in self._before and gpu.holds(exposed) and can_copy([exposed]):
                self._before[id(exposed)] = (exposed, _digest(exposed))
        return tensor

    def gap_closed(self) -> None:
        before = tuple(digest for _, digest in self._before.values())
        for number, (tensor, digest) in enumerate(self._before.values()):
            after = _digest(tensor)
            if after == digest:
                continue
            wrote = RawLaunchWrote(
                tensor=Names(self._frames).describe(tensor, POINTER_ROLE, picture=False),
                call=self._launch,
                after_call=self.context.call_id,
                number=number,
                before=before,
                after=after,
            )
            self.context.emit(wrote)
        self._due, self._before, self._frames = None, {}, []


def _digest(tensor: Tensor) -> str:
    copy = flat_copy(tensor).view(torch.uint8).cpu().untyped_storage()
    return hashlib.sha256(ctypes.string_at(copy.data_ptr(), copy.nbytes())).hexdigest()
