"""Ask whether a NaN or an infinity arrived where it matters, and examine where it began."""

import math
import re

from inbounds.diagnose.detectors.non_finite.messages import (
    Arrived,
    Cause,
    Destination,
    Examined,
    ExamineSource,
    FollowValues,
    MendArguments,
    Operand,
)
from inbounds.diagnose.detectors.non_finite.remedies import remedy
from inbounds.diagnose.driver.detector import Clear, Detector, Evidence, Found, Stage, Verdict
from inbounds.diagnose.model.findings import CallInfo, Finding, Site
from inbounds.diagnose.render import chapters
from inbounds.diagnose.render.rows import call_place

OPERANDS_SHOWN = 3
LOG_LINES = 4  # in which a script that gives up may say why
_COMPLAINT = re.compile(r"\b(is_?)?(nans?|infs?)\b|finit|diverg|invalid values", re.IGNORECASE)

ARRIVALS = {
    Destination.LOSS: ("It reaches the loss", "the loss at"),
    Destination.WEIGHTS: ("It reaches the weights", "the weights at"),
    Destination.SKIPPED_STEPS: ("It makes the gradient scaler skip every step", ""),
    Destination.LAST_LOSS: ("It reaches the loss, and no backward pass follows", "the loss at"),
    Destination.LAST_CALLS: ("It makes the script fail", "fails at"),
}


def explain(evidence: Evidence) -> Verdict:
    arrivals = evidence.first_run.all(Arrived)
    # Where one rank makes a NaN, the others are handed it.
    for arrived in sorted(arrivals, key=lambda arrived: arrived.was_handed_in):
        if _matters(evidence, arrived):
            return _examine(evidence, arrived)

    for arrived in arrivals:
        if arrived.destination == Destination.OUTPUT:
            evidence.notes.append(
                f"A NaN from {call_place(arrived.source)} is read by {call_place(arrived.end)}. "
                "It reached no loss, weight or failure that was seen."
            )
    return Clear(evidence.first_run)


def _matters(evidence: Evidence, arrived: Arrived) -> bool:
    match arrived.destination:
        case Destination.OUTPUT:
            return False
        case Destination.LAST_LOSS:  # a limit may have come just before the backward pass
            return evidence.first_run.limit is None
        case Destination.LAST_CALLS:
            return _caused_failure(evidence, arrived)
    return True


def _caused_failure(evidence: Evidence, arrived: Arrived) -> bool:
    run, failure = evidence.first_run, evidence.first_run.failure
    if failure and failure.inside_call:
        if failure.call_id != arrived.end_id:
            return False
        request = MendArguments(failure.call_id, arrived.last_arguments)
        replay = evidence.runner.replay("give the failing call finite values", request)
        return replay.culprit(failure, tuple) is not None

    last_words = "\n".join(run.outcome.log.splitlines()[-LOG_LINES:])
    if not run.error:
        return False
    is_deliberate = str(run.error).startswith(("AssertionError", "exit status"))
    complains = _COMPLAINT.search(f"{run.error}\n{last_words}")
    return bool(complains or (arrived.was_tested and is_deliberate))


def _examine(evidence: Evidence, arrived: Arrived) -> Found:
    request = ExamineSource(arrived.source_id, after_mask=arrived.mask is not None)
    replay = evidence.runner.replay("examine the call where the NaN or infinity began", request)
    examined = replay.last(Examined)
    if examined is None:
        return Found(_unconfirmed(evidence, arrived), unless_explained=True)

    finding = Finding(
        kind=DETECTOR.name,
        tensor=examined.tensor,
        call=replay.call,
        what=f"{_beginning(examined)} {_arrival(evidence, arrived)}",
        remedy=remedy(examined, replay.call, request.after_mask),
        chapter=chapters.YOUR_OWN_BUG,
        position=examined.position,
        value=examined.value,
        related=_related(arrived),
    )
    # Memory that was overrun or never written holds NaN too, and that is the better diagnosis.
    is_third_party = not replay.call.name.startswith("aten::")
    return Found(finding, unless_explained=is_third_party or examined.cause == Cause.UNINITIALISED)


def _unconfirmed(evidence: Evidence, arrived: Arrived) -> Finding:
    return Finding(
        kind=DETECTOR.name,
        tensor=None,
        call=arrived.source,
        what=(
            f"A NaN or infinity first shows in this call. {_arrival(evidence, arrived)} A replay "
            "did not meet it there again."
        ),
        remedy="Seed every generator, so that a replay goes the same way, and ask again.",
        chapter=chapters.YOUR_OWN_BUG,
        sure=False,
        related=_related(arrived),
    )


def _beginning(examined: Examined) -> str:
    size = math.prod(examined.tensor.shape)
    found = f"It is {examined.value}."
    if examined.position:
        found = (
            f"Element {list(examined.position)} is {examined.value}, and {examined.bad:,} of "
            f"{size:,} are not finite."
        )
    inputs = "; ".join(map(_range, examined.operands[:OPERANDS_SHOWN]))
    return " ".join(filter(None, [found, inputs and f"The inputs: {inputs}.", _control(examined)]))


def _range(operand: Operand) -> str:
    low, high = operand.low + 0.0, operand.high + 0.0  # which drops the sign of a zero
    if math.isnan(low):
        return f"{operand.label} has no finite value"
    finite = "" if operand.is_finite else ", apart from its infinities,"
    if low == high:
        return f"{operand.label}{finite} is {low:.4g}"
    there = "" if operand.at_position is None else f", and is {operand.at_position:.4g} there"
    return f"{operand.label}{finite} lies in [{low:.4g}, {high:.4g}]{there}"


def _control(examined: Examined) -> str:
    dtype = examined.tensor.dtype
    return {
        Cause.HANDED_IN: "No watched call computed that: it was there before this one.",
        Cause.UNINITIALISED: "Its memory is from `torch.empty`, and no watched call wrote that.",
        Cause.OVERFLOW: (
            f"The call overflows {dtype}, which ends at {examined.limit:.5g}: in a wider dtype its "
            f"result is finite, and reaches {examined.largest:.4g}."
        ),
        Cause.PRECISION: f"In a wider dtype than {dtype} the result is finite.",
        Cause.VALUES: "With harmless inputs the result is finite.",
        Cause.UNKNOWN: "",
    }[examined.cause]


def _arrival(evidence: Evidence, arrived: Arrived) -> str:
    words = ARRIVALS[arrived.destination][0]
    if arrived.destination == Destination.LAST_CALLS:
        failure = evidence.first_run.failure
        words += f' ("{failure.message if failure else evidence.first_run.error}")'
    is_later = arrived.end.step and arrived.end.step != arrived.source.step
    return f"{words}, by step {arrived.end.step:,}." if is_later else f"{words}."


def _related(arrived: Arrived) -> tuple[tuple[str, Site], ...]:
    stations: list[tuple[str, CallInfo | None]] = [
        ("masked at", arrived.mask),
        ("becomes NaN at", arrived.became_nan),
        (ARRIVALS[arrived.destination][1], arrived.end),
    ]
    return tuple(
        (words, site)
        for words, call in stations
        if words and call and (site := call.library or next(iter(call.stack), None))
    )


DETECTOR = Detector(
    name="NaN or infinity",
    explain=explain,
    stage=Stage.FIRST_RUN,
    looks_for="NaNs",
    first_run=(FollowValues(),),
    skip_name="nan",
)
