"""Ask whether the first run failed because of one value."""

from dataclasses import dataclass

from inbounds.diagnose.detectors.bad_index.messages import Element, PutBackValues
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
from inbounds.diagnose.model.plan import Side
from inbounds.diagnose.render import chapters

SIZES_SHOWN = 3


@dataclass(frozen=True)
class BadIndex:
    element: Element
    call: CallInfo
    sure: bool


def explain(evidence: Evidence) -> Verdict:
    failure = evidence.first_run.failure
    if failure is None:
        return Clear(evidence.first_run)

    # An index that leads to an illegal access is left to guard pages, which say where it leads.
    refused = failure.is_device_assert or failure.exception
    if refused and (index := locate(evidence.runner, failure, guard=None)):
        return Found(finding(index, failure))
    if failure.may_have_integers or failure.is_device_assert:
        return Inconclusive()
    return Clear(evidence.first_run)


def locate(runner: Runner, failure: Failure, guard: Side | None) -> BadIndex | None:
    """Try the integers. After a device-side assert, try the floats too."""
    if not failure.inside_call:
        return None

    index = None
    if failure.may_have_integers:
        index = _put_back(runner, failure, guard, floats=False)
    if index is None and failure.is_device_assert:
        index = _put_back(runner, failure, guard, floats=True)
    return index


def _put_back(
    runner: Runner, failure: Failure, guard: Side | None, floats: bool
) -> BadIndex | None:
    purpose = f"put back one {'number' if floats else 'integer'} at a time"
    replay = runner.replay(purpose, PutBackValues(failure.call_id, floats), guard)
    element = replay.culprit(failure, Element)
    if element is None:
        return None

    sure = element.others_untouched
    if not sure:  # zeros in the other arguments may have been what made this value bad
        request = PutBackValues(failure.call_id, floats, only=element.argument)
        sure = runner.replay("replace that argument alone", request, guard).passed
    return BadIndex(element, replay.call, sure)


def finding(index: BadIndex, failure: Failure) -> Finding:
    element = index.element
    others = [argument for argument in index.call.arguments if argument != element.tensor]
    sizes = ", ".join(f"{other.label} is {other.shape}" for other in others[:SIZES_SHOWN])
    remedy = "Check the code that computes it against the range that the call accepts"
    return Finding(
        kind=DETECTOR.name,
        tensor=element.tensor,
        call=index.call,
        what=(
            f'The call fails ("{failure.message}") on {element}. It passes with harmless values, '
            "and fails again when that one is put back."
        ),
        remedy=f"{remedy}: {sizes}." if sizes else f"{remedy}.",
        chapter=chapters.YOUR_OWN_BUG,
        sure=index.sure,
        index=element.tensor,
        position=element.position,
        value=element.value,
    )


DETECTOR = Detector(
    name="bad index",
    explain=explain,
    stage=Stage.FIRST_RUN,
    looks_for="bad indices",
)
