"""Compare what a script gets out of two runs whose fresh memory was filled differently."""

import math
import re
from dataclasses import dataclass

from inbounds.diagnose.detectors.unwritten.messages import HUGE, Exported, Taken
from inbounds.diagnose.driver.runs import Run
from inbounds.diagnose.model.findings import Site

ROUNDING = 1e-3  # two values that are closer than this may differ by their order of summation
_PRINTED_POISON = re.compile(rf"\b(?:nan|{HUGE})\b", re.IGNORECASE)


@dataclass(frozen=True)
class Effect:
    """What happens in a trial, and not in its control."""

    words: str
    site: Site | None
    signature: object  # equal in two trials that go wrong in the same way
    finite: Taken | None = None  # the control's values, if the trial's are finite but others


def of(trial: Run, control: Run, poisoned: Run) -> Effect | None:
    """The `poisoned` run tells which values have unwritten elements that are only exported."""
    goes_on = control.error != trial.error and control.position.calls > trial.position.calls
    gets_further = goes_on or not (control.error or control.limit)
    if trial.error and gets_further:
        failure = trial.failure
        stack = failure.call.stack if failure and failure.call else ()
        words = f'the script fails ("{failure.message if failure else trial.error}")'
        where = failure.call_id if failure else trial.position.calls
        return Effect(words, stack[0] if stack else None, where)

    exported = {event.moment for event in poisoned.all(Exported)}
    usual = {taken.moment: taken for taken in control.all(Taken) if taken.moment not in exported}
    pairs = [(taken, usual[taken.moment]) for taken in trial.all(Taken) if taken.moment in usual]
    for taken, expected in pairs:
        if taken.not_finite and not expected.not_finite:
            return Effect(f"{taken.what} turns NaN", taken.site, taken.moment)
    for taken, expected in pairs:
        if not math.isclose(taken.checksum, expected.checksum, rel_tol=ROUNDING):
            return Effect(f"{taken.what} changes", taken.site, taken.moment, finite=expected)

    if prints_poison(trial) and not prints_poison(control):
        return Effect("it shows in what the script prints", None, "printed")
    return None


def prints_poison(run: Run) -> bool:
    return _PRINTED_POISON.search(run.outcome.log) is not None


def is_spoiled(run: Run) -> bool:
    return bool(run.error) or any(taken.not_finite for taken in run.all(Taken))


def agree_until(last: Taken, control: Run, again: Run) -> bool:
    """Whether two controls give the very same values, as far as this one."""
    taken = [t for t in control.all(Taken) if t.moment[0].strand == last.moment[0].strand]
    return set(taken[: taken.index(last) + 1]) <= set(again.all(Taken))
