"""What a report says of the search's verdicts and runs. Nothing reads these words back."""

import re
from typing import assert_never

from inbounds.diagnose.driver.detector import (
    Clear,
    Detector,
    Found,
    Inconclusive,
    NotReached,
    Unchecked,
    Verdict,
)
from inbounds.diagnose.driver.runs import Limits, Run
from inbounds.diagnose.model.events import BlindSpot, BlindSpotEntered, Failure, Hook, Traceback
from inbounds.diagnose.model.findings import CLEAR, FOUND, NOT_CHECKED, Check, Finding
from inbounds.diagnose.render import chapters
from inbounds.diagnose.render.text import stack_lines

LOG_LINES = 10

BLIND_SPOTS = {
    BlindSpot.THREADS: "The script starts threads. PyTorch calls in them were not watched.",
    BlindSpot.PROCESSES: "The script starts other processes. Nothing in them was watched.",
    BlindSpot.COMPILED_CODE: (
        "`torch.compile` was turned off, so the code that it generates was not checked."
    ),
}
MISSING_HOOKS = {
    Hook.OPERATORS: "operators cannot be watched in this version of PyTorch",
    Hook.COMPOSITE_OPERATORS: "extensions' operators cannot be watched in this version of PyTorch",
    Hook.TRITON_KERNELS: "kernels cannot be watched in this version of Triton",
}


def check(detector: Detector, verdict: Verdict, limits: Limits) -> Check:
    match verdict:
        case Found():
            return Check(detector.name, FOUND, "")
        case Clear(run, remark):
            detail = _extent(run, limits) + (f", {remark}" if remark else "")
            return Check(detector.name, CLEAR, detail)
        case Unchecked(reason):
            return Check(detector.name, NOT_CHECKED, reason)
        case Inconclusive():
            reason = "a call failed, but replays did not trace that to one tensor"
            return Check(detector.name, NOT_CHECKED, reason)
        case NotReached():
            return Check(detector.name, NOT_CHECKED, "the search ends at a finding")
    assert_never(verdict)


def blind_spots(run: Run) -> list[str]:
    return [BLIND_SPOTS[event.spot] for event in run.all(BlindSpotEntered)]


def cut_short(run: Run) -> list[str]:
    """A note, if a limit stopped this run."""
    if run.limit is None:
        return []
    return [f"Later calls were not seen. Raise `--{run.limit}` to look further."]


def ending(run: Run) -> str:
    """The last lines that the script printed, and why it stopped."""
    log, traceback = run.outcome.log, run.last(Traceback)
    stack = traceback.stack if traceback else ()
    if stack:  # the user's lines say more than the last frames, which are a library's or our own
        log = re.sub(r"^Traceback .*\n(?: .*\n)*", "", log, flags=re.MULTILINE)

    lines = log.splitlines()[-LOG_LINES:]
    if not any(f"{run.error}" in line for line in lines):
        lines.append(f"{run.error}")
    return "\n".join([*lines, *stack_lines(stack)])


def crash(fault: Failure) -> Finding:
    """The finding for a fault that no detector has explained."""
    where = "in" if fault.inside_call else "in code that is not watched, some time after"
    name, occurrence, _ = fault.call_id
    return Finding(
        kind="crash",
        tensor=None,
        call=fault.call,
        what=(
            f'The script fails ("{fault.message}") {where} call {occurrence} of {name}. '
            "No experiment traced that to one tensor."
        ),
        remedy=(
            "Run it under `compute-sanitizer`, which sees shared memory and each kernel's lines."
        ),
        chapter=chapters.METHOD,
        sure=False,
    )


def _extent(run: Run, limits: Limits) -> str:
    """How much of the script was seen."""
    calls = f"{run.position.calls:,} call{'' if run.position.calls == 1 else 's'}"
    if run.limit:
        return f"{calls}, until `--{run.limit} {getattr(limits, run.limit):g}`"
    return f"{calls}, to the failure" if run.error else f"{calls}, to the end"
