"""Ask whether the first run failed because of one value."""

from dataclasses import dataclass, replace

from inbounds.diagnose.detectors.bad_index import lost_digits
from inbounds.diagnose.detectors.bad_index.messages import (
    Element,
    FollowLostDigits,
    IndexChanged,
    IntegersWrapped,
    PutBackValues,
)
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
from inbounds.diagnose.model.events import Failure, Started
from inbounds.diagnose.model.findings import CallInfo, Finding, TensorInfo
from inbounds.diagnose.model.plan import Side
from inbounds.diagnose.render import chapters

SIZES_SHOWN = 3


@dataclass(frozen=True)
class BadIndex:
    element: Element
    call: CallInfo
    sure: bool


def explain(evidence: Evidence) -> Verdict:
    failure, changed = evidence.first_run.failure, evidence.first_run.last(IndexChanged)
    if changed:
        return Found(lost_digits.finding(changed, DETECTOR.name))
    evidence.notes += map(lost_digits.note, evidence.first_run.all(IntegersWrapped))
    if failure is None:
        return Clear(evidence.first_run)

    # An index that leads to an illegal access is left to guard pages, which say where it leads.
    refused = failure.is_device_assert or failure.exception
    if refused and (index := locate(evidence.runner, failure, guard=None)):
        return Found(float_finding(index, failure, None))
    started = evidence.first_run.last(Started)
    if not refused and not (started and started.has_gpu):  # so there are no guard pages
        index = locate(evidence.runner, failure, guard=None)
        return Found(float_finding(index, failure, None)) if index else Inconclusive()
    if failure.may_have_integers or failure.is_device_assert:
        return Inconclusive()
    return Clear(evidence.first_run)


def locate(runner: Runner, failure: Failure, guard: Side | None) -> BadIndex | None:
    """Try the integers. Unless the call merely raised, try the floats too."""
    if not failure.inside_call:
        return None

    index = None
    if failure.may_have_integers:
        index = _put_back(runner, failure, guard, floats=False)
    if index is None and not failure.exception:
        index = _put_back(runner, failure, guard, floats=True)
    return index


def _put_back(
    runner: Runner, failure: Failure, guard: Side | None, floats: bool
) -> BadIndex | None:
    purpose = f"put back one {'float' if floats else 'integer'} at a time"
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


def is_outside(element: Element, table: TensorInfo | None) -> bool:
    """Whether this float names no entry of the table that it overruns, or leads past them all."""
    if table is None:
        return True
    if element.whole is None or not table.shape:
        return False
    value = float(element.value)
    return not 0 <= value < table.shape[0] or value in table.shape


def float_finding(index: BadIndex, failure: Failure, overrun: TensorInfo | None) -> Finding:
    """For a float that leads a call out of bounds. The tensor that it overruns is innocent."""
    whole = index.element.whole
    if whole is None:
        return finding(index, failure)

    value = int(float(index.element.value))
    holder = "It" if whole.column is None else f"Column {whole.column}"
    led = f"out of {overrun.label}, which is {overrun.shape}" if overrun else "out of bounds"
    what = (
        f"{holder} holds an index in floats: whole numbers from {whole.low:,} to {whole.high:,}. "
        "The call passes with zeros there. Put back from 0 outwards, the first to lead it "
        f"{led}{',' if overrun else ''} is {value:,}, at {list(index.element.position)}."
    )
    remedy = "Check the code that computes it. Nothing checks an index that is held in floats"
    if overrun:
        size = value if value in overrun.shape and value > 0 else overrun.shape[0]
        remedy += f", and this one must run from 0 to {size - 1:,}"
    return replace(finding(index, failure), what=what, remedy=f"{remedy}.")


DETECTOR = Detector(
    name="bad index",
    explain=explain,
    stage=Stage.FIRST_RUN,
    looks_for="bad indices",
    first_run=(FollowLostDigits(),),
)
