"""If the script has a tensor that 32 bits cannot span, ask whether a kernel's offsets wrap."""

import dataclasses

from inbounds.diagnose.detectors.overflow.messages import (
    LIMIT,
    CallInPieces,
    CatchWrappedOffsets,
    LargeTensorSeen,
    NarrowIndex,
    TooLarge,
    WatchSizes,
    WidenIndices,
)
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

UNSIGNED = (
    "A tensor is larger than 2 GiB. No offset into it wrapped around to before its start. One that "
    "wraps to another place inside it, as an unsigned one does, would not be seen."
)


def explain(evidence: Evidence) -> Verdict:
    runner, first_run = evidence.runner, evidence.first_run
    if not first_run.last(LargeTensorSeen):
        return Inconclusive() if evidence.faults else Clear(first_run)

    if first_run.failure and first_run.failure.is_device_assert:  # which is about an index
        return Inconclusive()

    # Without guard pages, a wrapped offset may land in another tensor and go unnoticed.
    run = runner.run("guard pages where 32-bit offsets wrap", [], guard="after")
    if run.failure and (finding := trace(runner, run.failure, "after")):
        if first_run.failure is None:
            evidence.notes.append("Without guard pages this did not crash.")
        return Found(finding)
    if first_run.failure and (finding := _try_pieces(runner, first_run.failure)):
        return Found(finding)

    if run.failure and not run.failure.exception:
        return Inconclusive()
    if run.error and run.error != first_run.error:
        return Unchecked(f"under guard pages the script failed: {run.error}")
    evidence.notes.append(UNSIGNED)
    return Clear(run)


def trace(runner: Runner, failure: Failure, side: Side) -> Finding | None:
    """Explain a fault under guard pages, if it is one of a wrapped offset."""
    if failure.exception or failure.is_device_assert or not failure.inside_call:
        return None
    request = CatchWrappedOffsets(failure.call_id)
    replay = runner.replay("put spare memory where offsets wrap", request, side)
    large = replay.culprit(failure, TooLarge)
    if large is None:
        return None

    shown = (
        "The call's offsets wrap around to before its start: it passes with spare memory at just "
        "those addresses, and faults without."
    )
    finding = _finding(large, replay.call, shown)
    if replay.call.kind == TRITON_KERNEL and failure.may_have_integers:
        widened = runner.replay("widen the int32 indices", WidenIndices(failure.call_id), side)
        if index := widened.culprit(failure, NarrowIndex):
            return _with_index(finding, index)
    return finding


def _try_pieces(runner: Runner, failure: Failure) -> Finding | None:
    call = failure.call
    # A Triton kernel's grid would not shrink with its tensors. And any piece needs less memory.
    if not failure.inside_call or (call and call.kind == TRITON_KERNEL):
        return None
    if "out of memory" in failure.message or "ALLOC_FAILED" in failure.message:
        return None

    replay = runner.replay("make the call in pieces", CallInPieces(failure.call_id))
    large = replay.culprit(failure, TooLarge)
    if large is None:
        return None
    shown = (
        f'The call passes on every piece below that, and fails ("{failure.message}") on the whole.'
    )
    return _finding(large, replay.call, shown)


def _finding(large: TooLarge, call: CallInfo, shown: str) -> Finding:
    what = (
        f"It spans {large.span:,} {large.unit}, and a 32-bit offset ends at {LIMIT - 1:,}. {shown}"
    )
    split = f"Split it into pieces of fewer than 2**31 {large.unit}"
    if large.rows:
        split += f": at most {large.rows:,} along its first dimension"

    if call.kind == TRITON_KERNEL:
        remedy = (
            "Widen the index before it is multiplied, as in `tl.program_id(0).to(tl.int64)`. "
            f"Or leave the kernel alone. {split}."
        )
    else:
        remedy = f"{split}. If the kernel is yours, work out its offsets in `int64_t`."
    return Finding(DETECTOR.name, large.tensor, call, what, remedy, chapters.YOUR_OWN_BUG)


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
