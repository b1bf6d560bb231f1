"""Ask whether a call read before a large half-precision tensor, or died on one.

The other detectors would blame a symptom: a NaN that it read, or the valid position that led there.
"""

from inbounds.diagnose.detectors.short_offsets.messages import (
    LAST_SHORT_OFFSET,
    LongHalf,
    SampledOutside,
    WatchSampling,
    WidenHalves,
)
from inbounds.diagnose.driver.detector import Clear, Detector, Evidence, Found, Stage, Verdict
from inbounds.diagnose.driver.runs import Runner
from inbounds.diagnose.model.events import Failure
from inbounds.diagnose.model.findings import Finding
from inbounds.diagnose.render import chapters

LIMIT = f"an offset as narrow as its dtype ends at {LAST_SHORT_OFFSET:,}"
REMEDY = "On the CPU, make this call in float32, with `.float()`, and convert its result."


def explain(evidence: Evidence) -> Verdict:
    run = evidence.first_run
    if outside := run.last(SampledOutside):
        return Found(_silent_finding(outside))
    if run.failure and (finding := _crash_finding(evidence.runner, run.failure)):
        return Found(finding)
    return Clear(run)


def _silent_finding(outside: SampledOutside) -> Finding:
    return Finding(
        kind=DETECTOR.name,
        tensor=outside.tensor,
        call=outside.call,
        what=(
            f"At {outside.count:,} of its {outside.total:,} positions, the call's result changes "
            f"with what lies before the image in memory. A channel spans {outside.span:,} "
            f"elements, and {LIMIT}."
        ),
        remedy=f"{REMEDY} If a transform makes the call, convert to half precision after it.",
        chapter=chapters.HALF_IMAGE,
    )


def _crash_finding(runner: Runner, failure: Failure) -> Finding | None:
    is_pytorchs = failure.inside_call and failure.call_id.name.startswith("aten::")
    if not is_pytorchs or failure.message not in ("SIGSEGV", "SIGBUS"):
        return None

    replay = runner.replay("make the call in float32", WidenHalves(failure.call_id))
    half = replay.culprit(failure, LongHalf)
    if half is None:
        return None
    return Finding(
        kind=DETECTOR.name,
        tensor=half.tensor,
        call=replay.call,
        what=(
            f"The call dies ({failure.message}) in {half.tensor.dtype}, and passes with the same "
            f"values in float32. This tensor spans {half.span:,} elements, and {LIMIT}."
        ),
        remedy=REMEDY,
        chapter=chapters.HALF_IMAGE,
        sure=half.is_the_only_one,
    )


DETECTOR = Detector(
    name="16-bit overflow",
    explain=explain,
    stage=Stage.FIRST_RUN,
    first_run=(WatchSampling(),),
    is_rare=True,
)
