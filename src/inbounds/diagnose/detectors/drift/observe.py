"""Repeat calls on the spot, and take digests around raw launches. The two share a run."""

import contextlib
import ctypes
import hashlib
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from inbounds._compat import backend_flags, tensor_state
from inbounds.diagnose.detectors.drift import repeats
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
from inbounds.diagnose.detectors.drift.repeats import Difference, Repeat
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
from inbounds.diagnose.probe.tensors import can_copy, flat_copy, is_plain, tensors_in

REPEATS = 3
REPEATS_FOR_A_CURE = 12  # a flag must be seen to work, and not merely to be lucky


class RepeatObserver(Observer[RepeatCalls]):
    """Repeats a call the 1st, 2nd, 4th, 8th... time that it meets the same shapes."""

    def __init__(self, request: RepeatCalls, context: Context) -> None:
        super().__init__(request, context)
        self._backoff = ExponentialBackoff()
        self._repeated = 0
        self._not_repeated = 0
        self._excused: set[str] = set()  # calls that differ in a way that is only noted
        self._unseeded = False

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        if not repeats.is_repeatable(call) or gpu.capturing():
            return proceed(call)

        signature = (call.name, *((t.shape, t.dtype) for t in tensors_in(call.args)))
        if call.name not in self._excused and self._backoff.is_due(signature):
            self._repeat(call)

        if self._unseeded or call.is_third_party or not repeats.may_draw(call):
            return proceed(call)
        return self._watch_generators(call, proceed)

    def run_ending(self) -> None:
        unseeded_modules = tuple(self.context.seeds.drawn_unseeded())
        self.context.emit(RepeatsEnded(self._repeated, self._not_repeated, unseeded_modules))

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
                difference = repeats.first_difference(repeat, REPEATS)
                if difference:
                    cause = self._cause(repeat, difference)
        except Exception:  # the call itself will raise it too, unless it was for lack of memory
            if difference is None:
                self._not_repeated += 1
        else:
            self._repeated += 1

        if difference:
            self._report(call, difference, cause)

    def _cause(self, repeat: Repeat, difference: Difference) -> Cause:
        if not torch.backends.cudnn.deterministic and gpu.holds(difference.tensor):
            with _deterministic_cudnn():
                if repeats.first_difference(repeat, REPEATS_FOR_A_CURE) is None:
                    return Cause.CUDNN

        already_deterministic = torch.are_deterministic_algorithms_enabled()
        with _deterministic_cudnn(), backend_flags.deterministic_algorithms():
            _, output = repeat()[difference.number]
            if not (difference.mask & ~_holds_fill_value(flat_copy(output))).any():
                return Cause.UNWRITTEN_MEMORY
            if already_deterministic or repeats.first_difference(repeat, REPEATS_FOR_A_CURE):
                return Cause.UNKNOWN
        return Cause.DEFAULT_ALGORITHM_UNSEEDED if self._unseeded else Cause.DEFAULT_ALGORITHM

    def _report(self, call: Call, difference: Difference, cause: Cause) -> None:
        if cause not in (Cause.UNKNOWN, Cause.DEFAULT_ALGORITHM):
            self._excused.add(call.name)
            self.context.emit(DriftExcused(places.call_here(call.name, call.kind), cause))
            return

        names = Names()
        drifted = Drifted(
            tensor=as_gradient(names, call, difference.tensor, difference.role),
            call=names.describe_call(call),
            cause=cause,
            differing=int(difference.mask.sum()),
            largest_difference=difference.largest,
        )
        self.context.emit(drifted)
        self.context.stop()


@contextlib.contextmanager
def _deterministic_cudnn() -> Iterator[None]:
    """Also silences warnings, which would be about our flags and not about the script."""
    with backend_flags.deterministic_cudnn(), warnings.catch_warnings(action="ignore"):
        yield


def _holds_fill_value(values: Tensor) -> Tensor:
    """PyTorch's deterministic mode fills new memory with NaN, or with the largest integer."""
    if values.is_floating_point() or values.is_complex():
        return values.isnan()
    return values == (1 if values.dtype == torch.bool else torch.iinfo(values.dtype).max)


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
                tensor=Names(self._frames).describe(tensor, POINTER_ROLE),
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
