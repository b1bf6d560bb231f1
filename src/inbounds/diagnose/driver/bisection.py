"""Find the tensor at fault in a raw kernel: a launch through ctypes, CuPy and the like.

Only its pointers are seen, and it cannot be repeated on the spot. So each trial is a replay of its
own, under `probe/raw.py`, and the suspects are halved.
"""

import dataclasses
import functools
from typing import NamedTuple

from inbounds.diagnose.driver.outcome import Kind
from inbounds.diagnose.driver.runs import Replay, Runner
from inbounds.diagnose.model.events import Failure, GapPassed, PointerSuspected
from inbounds.diagnose.model.findings import CallInfo, TensorInfo
from inbounds.diagnose.model.plan import IsolatePointers, Side


class Bisected(NamedTuple):
    tensor: TensorInfo
    call: CallInfo
    trial: Replay  # in which that tensor alone was kept


def bisect_pointers(
    runner: Runner,
    failure: Failure,
    guard: Side | None,
    request: type[IsolatePointers] = IsolatePointers,
    keeping: str = "guard",
) -> Bisected | None:
    """The one tensor with which the gap fails, if the gap passes without.

    `keeping` is what the progress line says is done to the suspects that are not made harmless.
    """

    @functools.cache
    def replay(kept: range) -> Replay:
        purpose = f"{keeping} {len(kept)} of the pointers"
        return runner.replay(purpose, request(failure.call_id, tuple(kept)), guard)

    def fails(kept: range) -> bool:
        again = replay(kept).failure
        return again is not None and again.call_id == failure.call_id and not again.inside_call

    control = replay(range(0))
    tensors = tuple(event.tensor for event in control.all(PointerSuspected))
    if not (control.last(GapPassed) and control.outcome.kind == Kind.CLEAN and tensors):
        return None

    suspects = range(len(tensors))[::-1]  # the latest pointer is the likeliest
    while len(suspects) > 1:
        half = len(suspects) // 2
        suspects = suspects[:half] if fails(suspects[:half]) else suspects[half:]
    if not fails(suspects):
        return None

    # A library that raises at the launch has told us its line. Otherwise it is the last pointer's.
    call = failure.call if failure.call and failure.call.stack else control.call
    call = dataclasses.replace(call, arguments=tensors)
    return Bisected(tensors[suspects[0]], call, replay(suspects))
