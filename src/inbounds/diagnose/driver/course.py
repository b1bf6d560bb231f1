"""Notice a run that has not gone the way of the first, and so cannot clear the script."""

from inbounds.diagnose.driver.runs import Run
from inbounds.diagnose.model.events import NewCall
from inbounds.diagnose.render.rows import counted

# Healthy runs differ a little: they log by the clock, and branch on values that drift.
SMALLEST_SHARE = 0.8  # of the first run's calls
MOST_MISSED = 2  # kinds of call

CAUSES = (
    "Every run starts from the same files and seeds, so look for what else it reads: the clock, "
    "the network, a generator with no seed, or a race between threads or processes."
)


def departure(first: Run, later: Run) -> str | None:
    """How the later run differs, if that matters."""
    if later is first:
        return None

    calls, usual = later.position.calls, first.position.calls
    if not (later.limit or later.error) and calls < SMALLEST_SHARE * usual:
        return f"it ended after {counted(calls, 'call')}, and the first run made {usual:,}"

    made = {event.name for event in later.all(NewCall)}
    reach = SMALLEST_SHARE * min((each.position.calls for each in later.processes), default=calls)
    is_whole = not (later.limit or later.error)
    expected = [event.name for event in first.all(NewCall) if is_whole or event.number < reach]
    missed = list(dict.fromkeys(name for name in expected if name not in made))
    if len(missed) > MOST_MISSED:
        return f"it never called {missed[0]} and {len(missed) - 1} more that the first run did"
    return None
