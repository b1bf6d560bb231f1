"""Ask whether a call on the CPU died because it works out a half tensor's offsets in 16 bits.

This comes before the search for a bad index, which would blame the valid position that led there.
"""

from inbounds.diagnose.detectors.bad_index.messages import LAST_SHORT_OFFSET, LongHalf, WidenHalves
from inbounds.diagnose.driver.runs import Runner
from inbounds.diagnose.model.events import Failure
from inbounds.diagnose.model.findings import Finding
from inbounds.diagnose.render import chapters

KIND = "16-bit overflow"


def finding(runner: Runner, failure: Failure) -> Finding | None:
    is_pytorchs = failure.inside_call and failure.call_id.name.startswith("aten::")
    if not is_pytorchs or failure.message not in ("SIGSEGV", "SIGBUS"):
        return None

    replay = runner.replay("make the call in float32", WidenHalves(failure.call_id))
    half = replay.culprit(failure, LongHalf)
    if half is None:
        return None
    return Finding(
        kind=KIND,
        tensor=half.tensor,
        call=replay.call,
        what=(
            f"The call dies ({failure.message}) in {half.tensor.dtype}, and passes with the same "
            f"values in float32. This tensor spans {half.span:,} elements, and an offset as narrow "
            f"as its dtype ends at {LAST_SHORT_OFFSET:,}."
        ),
        remedy="On the CPU, make this call in float32, with `.float()`, and convert its result.",
        chapter=chapters.HALF_IMAGE,
        sure=half.is_the_only_one,
    )
