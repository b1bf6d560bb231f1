"""Follow a script to its failure at full speed, and work out where watching should begin."""

from collections.abc import Iterator, Sequence

from inbounds.diagnose.driver.runs import Run
from inbounds.diagnose.driver.supervision import Moment
from inbounds.diagnose.model.events import WeightsSpoiled
from inbounds.diagnose.model.plan import Window

# A GPU reports a fault late, and a tensor is made before it is used. So watching begins this much
# ahead of the failure, by both measures.
LEAD_SECONDS = 0.2
LEAD_STEPS = 3
LONGER_LEAD = 16  # times that, for a script that runs far ahead of a busy GPU
SPARE_TICKS = 1_000


def went_wrong(followed: Run) -> bool:
    return bool(followed.last(WeightsSpoiled) or (followed.error and not followed.limit))


def began_too_late(watched: Run) -> bool:
    """Whether a process had failed before any of its calls was watched."""
    if watched.failure and not watched.failure.call_id.occurrence:
        return True
    return bool(watched.error and not watched.position.calls)


def ever_wider_windows(followed: Run) -> Iterator[dict[str, Window]]:
    """What to watch, one choice after another. The last is the whole script."""
    for factor in (1, LONGER_LEAD):
        windows = _windows_around_the_end(followed, factor)
        if factor == 1 or any(window.first for window in windows.values()):
            yield windows
    yield {}


def _windows_around_the_end(followed: Run, factor: int) -> dict[str, Window]:
    spoiled = followed.last(WeightsSpoiled)
    windows = {}
    for process in followed.processes:
        moments = list(followed.moments.get(process.strand, ()))
        if spoiled:
            moments = [moment for moment in moments if moment.ticks <= spoiled.sound_at]
        last = process.ticks + max(SPARE_TICKS, process.ticks // 10)
        windows[process.strand] = Window(_lead(moments, factor), last)
    return windows


def _lead(moments: Sequence[Moment], factor: int) -> int:
    """The latest tick that is far enough ahead of the last of these."""
    if not moments:
        return 0
    end = moments[-1]
    # In a long stretch with no step, such as an evaluation, steps are no measure.
    is_training = any(moment.steps != end.steps for moment in moments[-50:])
    for earlier, moment in enumerate(reversed(moments)):
        steps = end.steps - moment.steps if is_training else earlier
        if steps >= factor * LEAD_STEPS and end.time - moment.time >= factor * LEAD_SECONDS:
            return moment.ticks
    return 0
