"""Find the tensor at fault in a raw kernel: a launch through ctypes, CuPy and the like.

Only its pointers are seen, and it cannot be repeated on the spot. So each trial is a replay of its
own, under `probe/raw.py`, and the suspects are halved.
"""

import dataclasses
from collections.abc import Sequence

from inbounds.diagnose.driver.outcome import Kind
from inbounds.diagnose.driver.runs import Replay, Runner
from inbounds.diagnose.model.events import Failure, GapPassed, PointerSuspected
from inbounds.diagnose.model.findings import CallInfo, TensorInfo
from inbounds.diagnose.model.plan import IsolatePointers, Side


def bisect_pointers(
    runner: Runner, failure: Failure, guard: Side | None
) -> tuple[TensorInfo, CallInfo] | None:
    """The one tensor with which the gap fails, if the gap passes without."""

    def replay(kept: Sequence[int]) -> Replay:
        purpose = f"{'guard' if guard else 'leave on the host'} {len(kept)} of the pointers"
        return runner.replay(purpose, IsolatePointers(failure.call_id, tuple(kept)), guard)

    def fails(kept: Sequence[int]) -> bool:
        again = replay(kept).failure
        return again is not None and again.call_id == failure.call_id and not again.inside_call

    control = replay([])
    tensors = tuple(event.tensor for event in control.all(PointerSuspected))
    if not (control.last(GapPassed) and control.outcome.kind == Kind.CLEAN and tensors):
        return None

    suspects = range(len(tensors))[::-1]  # the latest pointer is the likeliest
    confirmed = False
    while len(suspects) > 1:
        half = len(suspects) // 2
        confirmed = fails(suspects[:half])
        suspects = suspects[:half] if confirmed else suspects[half:]
    if not confirmed and not fails(suspects):
        return None

    # A library that raises at the launch has told us its line. Otherwise it is the last pointer's.
    call = failure.call if failure.call and failure.call.stack else control.call
    return tensors[suspects[0]], dataclasses.replace(call, arguments=tensors)
