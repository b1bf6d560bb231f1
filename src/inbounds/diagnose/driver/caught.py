"""An exit status of 0 proves little, since a script may catch its error, log it and leave."""

from collections.abc import Sequence

from inbounds.diagnose.model.events import Event, Logged, Raised, Survived, Traceback
from inbounds.diagnose.model.journal import Process

CLEANING_UP = 0.02  # the share of its work that a process may do after it has given up


def last_words(
    entries: Sequence[tuple[int, Event]], everyone: Sequence[Process], log: str
) -> list[tuple[int, Event]]:
    """The events of a failure, if a process did no more work after it had logged an error."""
    if any(isinstance(event, Traceback) for _, event in entries):
        return []

    by_pid = {process.pid: process for process in everyone}
    for pid, event in entries:
        if isinstance(event, Logged) and _was_shown(event, log) and _gave_up(by_pid[pid], event):
            return [(pid, part) for part in (event.traceback, event.failure) if part]
    return []


def survived(events: Sequence[Event], log: str) -> list[Survived]:
    """The first error that the script showed, in a run that did not fail."""
    unseen = {""}  # a loop may raise the same again and again, and the log is long
    for event in events:
        if isinstance(event, Logged) and _was_shown(event, log):
            return [Survived(event.traceback.message, event.traceback.stack)]
        if isinstance(event, Raised):
            failure, words = event.failure, event.failure.message.partition(": ")[2]
            if words not in unseen and words in log:
                return [Survived(failure.message, failure.call.stack if failure.call else ())]
            unseen.add(words)
    return []


def _was_shown(logged: Logged, log: str) -> bool:
    """Libraries format errors that nobody sees. The user's own code may log to a file."""
    return logged.by_user or logged.traceback.message in log


def _gave_up(process: Process, logged: Logged) -> bool:
    has_begun = bool(logged.progress or logged.steps)
    is_over = process.progress <= (1 + CLEANING_UP) * logged.progress
    return has_begun and is_over and process.position.steps == logged.steps
