"""Ask whether the first run failed because of where a tensor lies."""

import re

from inbounds.diagnose.detectors.misalignment.messages import (
    WIDE_LOAD,
    AlignArguments,
    AlignPointers,
    Misplaced,
)
from inbounds.diagnose.driver.bisection import bisect_pointers
from inbounds.diagnose.driver.detector import (
    Clear,
    Detector,
    Evidence,
    Found,
    Inconclusive,
    Stage,
    Verdict,
)
from inbounds.diagnose.driver.runs import Runner
from inbounds.diagnose.model.events import Failure
from inbounds.diagnose.model.findings import CallInfo, Finding
from inbounds.diagnose.render import chapters

# CUDA's "misaligned address", and the words of libraries that check first or find no kernel.
_MENTION = re.compile(
    "aligned|alignment|illegal instruction|_STATUS_(NOT_SUPPORTED|BAD_PARAM|INVALID_VALUE)"
    "|CUFFT_INVALID_VALUE|unable to find an engine|multiple of 16 bytes",
    re.IGNORECASE,
)

COPY_IT = (
    "Pass a copy, made with `.clone()`. `.contiguous()` does not copy a view that is contiguous "
    f"already. Or cut the tensor so that this part starts at a multiple of {WIDE_LOAD} bytes."
)
PAD_IT = (
    f"Pad its last dimension to a multiple of {WIDE_LOAD} bytes. If it is a view whose own rows "
    "are such a multiple, pass a copy, made with `.clone()`."
)


def explain(evidence: Evidence) -> Verdict:
    failure = evidence.first_run.failure
    if failure is None or not _MENTION.search(failure.message):
        return Clear(evidence.first_run)

    trace = _trace_call if failure.inside_call else _trace_raw_kernel
    finding = trace(evidence.runner, failure)
    return Found(finding) if finding else Inconclusive()


def _trace_call(runner: Runner, failure: Failure) -> Finding | None:
    for rows in (False, True):
        purpose = f"align {'every row' if rows else 'the start'} of each tensor"
        replay = runner.replay(purpose, AlignArguments(failure.call_id, rows))
        if misplaced := replay.culprit(failure, Misplaced):
            return _finding(misplaced, replay.call, failure, rows)

    # A kernel that works out its own rows cannot be handed padded ones, so it has no control.
    guess = next((misplaced for misplaced in replay.all(Misplaced) if misplaced.row_step), None)
    if guess is None or not failure.is_misalignment:
        return None
    what = (
        f'The call fails ("{failure.message}"), and the rows of this tensor are '
        f"{guess.row_step:,} bytes apart, which is no multiple of {WIDE_LOAD}. No copy of it made "
        "the call pass, so the kernel may take its rows to be packed."
    )
    return Finding(
        DETECTOR.name, guess.tensor, replay.call, what, PAD_IT, chapters.MISALIGNED_VIEW, sure=False
    )


def _trace_raw_kernel(runner: Runner, failure: Failure) -> Finding | None:
    found = bisect_pointers(runner, failure, None, AlignPointers, "leave unaligned")
    misplaced = found.trial.last(Misplaced) if found else None
    return _finding(misplaced, found.call, failure, rows=False) if found and misplaced else None


def _finding(misplaced: Misplaced, call: CallInfo, failure: Failure, rows: bool) -> Finding:
    facts = []
    if misplaced.offset:
        facts.append(f"starts {misplaced.offset} bytes off a {misplaced.boundary}-byte boundary")
    if rows and misplaced.row_step:
        facts.append(
            f"has rows {misplaced.row_step:,} bytes apart, which is no multiple of {WIDE_LOAD}"
        )
    what = (
        f"It {' and '.join(facts)}. The call passes with an aligned copy of it, and fails "
        f'("{failure.message}") with it where it is.'
    )
    remedy = PAD_IT if rows and misplaced.row_step else COPY_IT
    return Finding(
        DETECTOR.name,
        misplaced.tensor,
        call,
        what,
        remedy,
        chapters.MISALIGNED_VIEW,
        related=misplaced.related,
    )


DETECTOR = Detector(name="misalignment", explain=explain, stage=Stage.FIRST_RUN, needs_gpu=True)
