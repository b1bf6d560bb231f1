"""Run the script with guard pages on each side, and trace a fault to its tensor."""

import dataclasses

from inbounds.diagnose.detectors.bad_index import explain as bad_index
from inbounds.diagnose.detectors.bounds.guarded import guarded_run
from inbounds.diagnose.detectors.bounds.messages import (
    CloseFences,
    FarIndex,
    Overrun,
    SlackWritten,
)
from inbounds.diagnose.detectors.overflow import explain as overflow
from inbounds.diagnose.driver.bisection import bisect_pointers
from inbounds.diagnose.driver.detector import (
    Clear,
    Detector,
    Evidence,
    Found,
    NotReached,
    Stage,
    Unchecked,
    Verdict,
)
from inbounds.diagnose.driver.runs import Run, Runner
from inbounds.diagnose.model.events import Failure, TrialPassed, TrialStarted
from inbounds.diagnose.model.findings import CallInfo, Finding, TensorInfo
from inbounds.diagnose.model.plan import SIDES, Side
from inbounds.diagnose.render import chapters

WHERE = {"after": "past its end", "before": "before its start"}


def explain(evidence: Evidence) -> Verdict:
    first_run = evidence.first_run
    if first_run.failure and first_run.failure.is_device_assert:  # which would end these runs too
        return NotReached()

    runs = []
    for side in SIDES:
        run = guarded_run(evidence, side)
        if finding := _explain_run(evidence.runner, run, side):
            if first_run.failure is None:
                evidence.notes.append("Without guard pages this did not crash.")
            return Found(finding, also=(bad_index.DETECTOR.name,) if finding.index else ())
        runs.append(run)

    for run in runs:
        # Guard pages align a tensor to 16 bytes only, which some kernels do not accept.
        if run.failure and not (run.failure.exception or run.failure.is_misalignment):
            evidence.faults.append(run.failure)
        if run.error and (evidence.faults or run.error != first_run.error):
            return Unchecked(f"under guard pages the script failed: {run.error}")
    return Clear(min(runs, key=lambda run: run.position.calls))


def _explain_run(runner: Runner, run: Run, side: Side) -> Finding | None:
    if slack := run.last(SlackWritten):
        what = f"The call writes at least {slack.bytes_past_end} bytes past its end."
        return _finding(slack.tensor, slack.call, what)

    failure = run.failure
    if failure is None or failure.exception or failure.is_device_assert:
        return None
    if failure.inside_call:
        return _explain_call(runner, failure, side)
    found = bisect_pointers(runner, failure, side)
    return _finding(found.tensor, found.call, _what("reads or writes", side)) if found else None


def _explain_call(runner: Runner, failure: Failure, side: Side) -> Finding | None:
    """Find the tensor that the call overruns, and the index that leads it there, if one does."""
    replay = runner.replay("close one fence at a time", CloseFences(failure.call_id), side)
    overrun = replay.culprit(failure, Overrun)
    if not replay.last(TrialStarted):
        return None
    # No fence was reached. An offset that wraps would pass for a bad index, so it comes first.
    if not replay.last(TrialPassed) and (wrapped := overflow.trace(runner, failure, side)):
        return wrapped

    index = bad_index.locate(runner, failure, side)
    table = overrun.tensor if overrun else None
    if index and index.element.is_float and bad_index.is_outside(index.element, table):
        return bad_index.float_finding(index, failure, table)

    if overrun:
        what = _what(overrun.access, overrun.side)
    elif index:
        far_index = FarIndex(index.element.argument, int(index.element.value))
        request = CloseFences(failure.call_id, far_index)
        replay = runner.replay("close in on that index", request, side)
        overrun = replay.culprit(failure, Overrun)
        if overrun is None:
            return bad_index.finding(index, failure)
        what = (
            f"The call {overrun.access} far {WHERE[overrun.side]}. As the index grows from 0, this "
            "is the first tensor that it leaves."
        )
    else:
        return None

    if index is None or not index.sure:
        return _finding(overrun.tensor, replay.call, what)
    return dataclasses.replace(
        bad_index.finding(index, failure),
        kind=DETECTOR.name,
        tensor=overrun.tensor,
        what=f"{what} It is led there by {index.element}.",
        remedy="Check the code that computes that index, and make the kernel refuse such a value.",
        chapter=chapters.SPARSE_GRID,
    )


def _what(access: str, side: Side) -> str:
    return (
        f"The call {access} {WHERE[side]}. It passes with spare memory around every tensor, and "
        "faults when this one alone has none."
    )


def _finding(tensor: TensorInfo, call: CallInfo, what: str) -> Finding:
    remedy = (
        "Compare its shape and strides with the sizes that the kernel is given or assumes. If they "
        "agree, the kernel lacks a bounds check."
    )
    return Finding(DETECTOR.name, tensor, call, what, remedy, chapters.DCNV4)


DETECTOR = Detector(
    name="out of bounds",
    explain=explain,
    stage=Stage.PROVOKE,
    needs_gpu=True,
    skip_name="bounds",
)
