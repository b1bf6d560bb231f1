"""If the script has a tensor that 32 bits cannot span, ask whether a kernel's offsets wrap."""

import dataclasses
import os
import re

from inbounds.diagnose.detectors.bounds.guarded import guarded_run
from inbounds.diagnose.detectors.bounds.messages import SlackWritten
from inbounds.diagnose.detectors.overflow.messages import (
    LIMIT,
    CallInPieces,
    CatchWrappedOffsets,
    CatchWrappedPointers,
    CheckArithmetic,
    CheckStarted,
    LargeLaunchSeen,
    LargeTensorSeen,
    NarrowIndex,
    TooLarge,
    WatchSizes,
    WidenIndices,
)
from inbounds.diagnose.driver.bisection import bisect_pointers
from inbounds.diagnose.driver.detector import (
    Clear,
    Detector,
    Evidence,
    Found,
    Inconclusive,
    Stage,
    Unchecked,
    Verdict,
)
from inbounds.diagnose.driver.runs import Runner
from inbounds.diagnose.model.events import Failure
from inbounds.diagnose.model.findings import TRITON_KERNEL, CallInfo, Finding
from inbounds.diagnose.model.plan import Side
from inbounds.diagnose.render import chapters

# As in PyTorch's "Expected canUse32BitIndexMath", "must fit into 32-bit index math" and "INT_MAX".
_MENTION = re.compile(
    "32.?bit|INT_MAX|int32_max|numeric_limits<int|2147483647|integer out of range", re.IGNORECASE
)
_TRITON_ASSERT = re.compile(r"^(\S+):(\d+).*int32 overflow detected", re.MULTILINE)

UNSIGNED = (
    "A tensor is larger than 2 GiB. No offset into it wrapped around to before its start. Outside "
    "Triton, one that wraps to another place inside it, as an unsigned one does, is not seen."
)
WRAPS = (
    "The call's offsets wrap around to before its start: it passes with spare memory at just those "
    "addresses, and faults without."
)


def explain(evidence: Evidence) -> Verdict:
    runner, first_run = evidence.runner, evidence.first_run
    failure = first_run.failure
    is_refused = failure is not None and _MENTION.search(failure.message) is not None
    if failure and is_refused and (finding := _try_pieces(runner, failure)):
        return Found(finding)
    if not first_run.last(LargeTensorSeen):
        return Inconclusive() if evidence.faults else Clear(first_run)
    if failure and failure.is_device_assert:  # which is about an index
        return Inconclusive()

    # Without guard pages, a wrapped offset may land in another tensor and go unnoticed.
    run = guarded_run(evidence, "after")
    finding = trace(runner, run.failure, "after") if run.failure else None
    if finding is None and first_run.last(LargeLaunchSeen):
        finding = _check_arithmetic(runner)
    if finding is None and failure and not is_refused:
        finding = _try_pieces(runner, failure)
    if finding:
        if failure is None:
            evidence.notes.append("Without our checks this did not crash.")
        return Found(finding, unless_explained=not finding.sure)

    if run.last(SlackWritten) or (run.failure and not run.failure.exception):
        return Inconclusive()
    if run.error and run.error != first_run.error:
        return Unchecked(f"under guard pages the script failed: {run.error}")
    evidence.notes.append(UNSIGNED)
    return Clear(run)


def trace(runner: Runner, failure: Failure, side: Side) -> Finding | None:
    """Explain a fault under guard pages, if it is one of a wrapped offset."""
    if failure.exception or failure.is_device_assert:
        return None
    if not failure.inside_call:
        found = bisect_pointers(runner, failure, side, CatchWrappedPointers)
        large = found.trial.last(TooLarge) if found else None
        return _finding(large, found.call, WRAPS) if found and large else None

    request = CatchWrappedOffsets(failure.call_id)
    replay = runner.replay("put spare memory where offsets wrap", request, side)
    large = replay.culprit(failure, TooLarge)
    if large is None:
        return None

    finding = _finding(large, replay.call, WRAPS)
    index = _narrow_index(runner, failure, side) if replay.call.kind == TRITON_KERNEL else None
    return _with_index(finding, index) if index else finding


def _check_arithmetic(runner: Runner) -> Finding | None:
    run = runner.run("turn on Triton's check for overflow", [CheckArithmetic()])
    failure, asserted = run.failure, _TRITON_ASSERT.search(run.outcome.log)
    if failure is None or asserted is None:
        return None
    checks = [check for check in run.all(CheckStarted) if check.call.name == failure.call_id.name]
    if not checks:
        return None

    where = f"{os.path.basename(asserted[1])}:{asserted[2]}"
    shown = f"With Triton's own check turned on, 32-bit arithmetic overflows at {where}."
    call = dataclasses.replace(failure.call or checks[-1].call, arguments=checks[-1].call.arguments)
    finding = _finding(checks[-1].large, call, shown)
    index = _narrow_index(runner, failure, None)
    return _with_index(finding, index) if index else dataclasses.replace(finding, sure=False)


def _narrow_index(runner: Runner, failure: Failure, guard: Side | None) -> NarrowIndex | None:
    """Without guard pages, it is Triton's check that must fail."""
    if not failure.may_have_integers:
        return None
    request = WidenIndices(failure.call_id, checked=guard is None)
    return runner.replay("widen the int32 indices", request, guard).culprit(failure, NarrowIndex)


def _try_pieces(runner: Runner, failure: Failure) -> Finding | None:
    call = failure.call
    # A Triton kernel's grid would not shrink with its tensors. And any piece needs less memory.
    if not failure.inside_call or (call and call.kind == TRITON_KERNEL):
        return None
    if "out of memory" in failure.message or "ALLOC_FAILED" in failure.message:
        return None

    replay = runner.replay("make the call in pieces", CallInPieces(failure.call_id))
    fails = f'fails ("{failure.message}")'
    if large := replay.culprit(failure, TooLarge):
        shown = f"The call passes on every piece below that, and {fails} on the whole."
        return _finding(large, replay.call, shown)
    if (large := replay.last(TooLarge)) and _MENTION.search(failure.message):
        shown = f"The call {fails}. It could not be tried in pieces."
        return dataclasses.replace(_finding(large, replay.call, shown), sure=False)
    return None


def _finding(large: TooLarge, call: CallInfo, shown: str) -> Finding:
    what = (
        f"{large.subject} spans {large.span:,} {large.unit}, and a 32-bit offset ends at "
        f"{LIMIT - 1:,}. {shown}"
    )
    split = f"Split it into pieces, so that each stays below 2**31 {large.unit}"
    if large.rows:
        split += f": at most {large.rows:,} along its first dimension"

    if call.kind == TRITON_KERNEL:
        remedy = (
            "Widen the index before it is multiplied, as in `tl.program_id(0).to(tl.int64)`. "
            f"If the kernel is not yours: {split[0].lower()}{split[1:]}."
        )
    else:
        remedy = f"{split}. If the kernel is yours, work out its offsets in `int64_t`."
    return Finding(DETECTOR.name, large.tensor, call, what, remedy, chapters.LARGE_BATCH)


def _with_index(finding: Finding, index: NarrowIndex) -> Finding:
    label = index.tensor.label
    return dataclasses.replace(
        finding,
        what=(
            f"{finding.what} They come from {label}, which is int32 and holds up to "
            f"{index.value:,}. With the same values in int64 the call passes."
        ),
        remedy=(
            f"Pass {label} as int64, or widen it in the kernel with `.to(tl.int64)` before it is "
            "multiplied."
        ),
        index=index.tensor,
        position=index.position,
        value=str(index.value),
    )


DETECTOR = Detector(
    name="32-bit overflow",
    explain=explain,
    stage=Stage.FIRST_RUN,
    first_run=(WatchSizes(),),
    needs_gpu=True,
    skip_name="overflow",
)
