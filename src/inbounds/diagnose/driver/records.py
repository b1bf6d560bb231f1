"""Make one story of what a run's processes left: which failed first, and how."""

import dataclasses
import linecache
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from inbounds._base.frames import is_library
from inbounds.diagnose.driver import caught
from inbounds.diagnose.driver.outcome import (
    Kind,
    Outcome,
    ended_by_launcher,
    is_unavailable,
    signal_in_worker,
)
from inbounds.diagnose.model import journal
from inbounds.diagnose.model.events import (
    Died,
    DiedAtExit,
    Ended,
    Event,
    Failure,
    Logged,
    Raised,
    Traceback,
)
from inbounds.diagnose.model.findings import Site
from inbounds.diagnose.model.journal import Position, Process, State
from inbounds.diagnose.model.plan import CallId

# In the words of `faulthandler`, and of a DataLoader.
_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
    "Illegal instruction": "SIGILL",
    "Killed": "SIGKILL",
}
# Errors that only tell of another process's end.
_SECONDHAND = re.compile(
    r"Connection (?:reset|closed)|gloo/transport|NCCL|ChildFailedError|ProcessExitedException"
    r"|DataLoader worker \(pid|BrokenProcessPool|BrokenPipeError|^EOFError"
)
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)

Entry = tuple[int, Event]  # with its process id


class Record(NamedTuple):
    outcome: Outcome
    position: Position  # of the process that failed, but with the whole run's calls and steps
    events: tuple[Event, ...]
    processes: tuple[Process, ...]  # those that did any work


def read(folder: Path, outcome: Outcome, is_watched: bool) -> Record:
    everyone = journal.read_processes(folder)
    working = [process for process in everyone if process.progress]
    entries = _without_noise(journal.read_events(folder), everyone, working)

    was_stopped = any(process.state == State.STOPPED for process in everyone)
    if outcome.kind == Kind.CLEAN and not was_stopped:
        entries += caught.last_words(entries, everyone, outcome.log)
    first_error = _first_error(entries, everyone, outcome)
    is_explained = was_stopped or (first_error and not _SECONDHAND.search(first_error.message))
    dead = None if is_explained and not _died_in_call(everyone) else _death(everyone, outcome)

    kept = None if dead else first_error
    entries = [e for e in entries if not isinstance(e[1], Traceback) or e[1] is kept]
    has_ended = bool(working) and all(process.state == State.ENDED for process in working)
    if dead and is_watched and has_ended and outcome.kind != Kind.CUDA_FAULT and not dead[0].crash:
        outcome = dataclasses.replace(outcome, kind=Kind.CLEAN, reason="", returncode=0)
        entries.append((dead[0].pid, DiedAtExit()))
    elif dead:
        if outcome.kind != Kind.CUDA_FAULT:
            outcome = dataclasses.replace(outcome, kind=Kind.SIGNAL, reason=dead[1].signal)
        entries.append((dead[0].pid, dead[1]))
    elif was_stopped:  # whatever a launcher made of that
        outcome = dataclasses.replace(outcome, kind=Kind.CLEAN, reason="", returncode=0)
    else:
        outcome = _with_error(outcome, first_error)
        entries += _error_that_was_printed(outcome, entries, working)

    events = [event for _, event in entries]
    if outcome.kind in (Kind.CLEAN, Kind.TIMEOUT):
        events += caught.survived(events, outcome.log)
    told = tuple(event for event in events if not isinstance(event, Raised | Logged))
    return Record(outcome, _position(entries, everyone), told, tuple(working))


def _without_noise(
    entries: list[Entry], everyone: Sequence[Process], working: Sequence[Process]
) -> list[Entry]:
    """Launchers and helpers come and go. And when one rank is stopped, the others lose it."""
    states = {process.pid: process.state for process in everyone}
    relevant = {process.pid for process in working or everyone}
    has_stopped = False
    kept = []
    for pid, event in entries:
        is_aftermath = has_stopped and isinstance(event, Failure | Traceback | Logged)
        is_idle = isinstance(event, Ended) and pid not in relevant
        if not (is_aftermath or is_idle):
            kept.append((pid, event))
        has_stopped |= isinstance(event, Ended) and states.get(pid) == State.STOPPED
    return kept


def _died_in_call(everyone: Sequence[Process]) -> bool:
    """A rank that has lost its peer may abort, but never inside a call of its own."""
    return any(process.crash and process.position.inside_call for process in everyone)


def _death(everyone: Sequence[Process], outcome: Outcome) -> tuple[Process, Died] | None:
    """A helper's death matters only if the job failed."""
    has_failed = outcome.kind not in (Kind.CLEAN, Kind.TIMEOUT)
    crashed = [each for each in everyone if each.crash and (each.progress or has_failed)]
    if crashed:
        process = max(crashed, key=lambda each: (each.position.inside_call, bool(each.progress)))
        words = process.crash.partition("\n")[0].rpartition(": ")[2]
        return process, Died(_SIGNALS.get(words, words), _stack(process.crash), process.rank)

    signal = outcome.reason if outcome.kind == Kind.SIGNAL else signal_in_worker(outcome.log)
    if not (has_failed and signal and everyone):
        return None
    bystanders = ended_by_launcher(outcome.log)
    running = [each for each in everyone if each.state == State.RUNNING]
    silent = [each for each in running if each.pid not in bystanders] or everyone
    process = max(silent, key=lambda each: (each.position.inside_call, each.progress))
    rank = process.rank if sum(bool(each.progress) for each in silent) == 1 else None
    return process, Died(_SIGNALS.get(signal, signal), (), rank)


def _stack(crash: str) -> tuple[Site, ...]:
    """The user's lines in the thread that met the signal."""
    frames = crash.partition("Current thread")[2].partition("\n\n")[0]
    linecache.checkcache()
    return tuple(
        Site(file, int(line), function, linecache.getline(file, int(line)).strip())
        for file, line, function in _FRAME.findall(frames)
        if not is_library(file) and not file.startswith("<")
    )


def _first_error(
    entries: Sequence[Entry], everyone: Sequence[Process], outcome: Outcome
) -> Traceback | None:
    """A launcher's own error says only that a worker failed, and a helper's need not matter."""
    by_pid = {process.pid: process for process in everyone}
    errors = [(by_pid[pid], event) for pid, event in entries if isinstance(event, Traceback)]
    telling = [error for each, error in errors if _is_of_the_job(each)]
    if not telling and outcome.kind not in (Kind.CLEAN, Kind.TIMEOUT):
        telling = [error for each, error in errors if "process" in each.strand]
        telling = telling or [error for _, error in errors[-1:]]
    return min(telling, key=lambda error: bool(_SECONDHAND.search(error.message)), default=None)


def _is_of_the_job(process: Process) -> bool:
    return bool(process.progress or process.position.steps) or process.rank is not None


def _with_error(outcome: Outcome, error: Traceback | None) -> Outcome:
    if error is None or outcome.kind in (Kind.CUDA_FAULT, Kind.UNAVAILABLE):
        return outcome
    kind = Kind.UNAVAILABLE if is_unavailable(error.message) else Kind.PYTHON_ERROR
    return dataclasses.replace(outcome, kind=kind, reason=error.message)


def _error_that_was_printed(
    outcome: Outcome, entries: Sequence[Entry], working: Sequence[Process]
) -> list[Entry]:
    """A framework may catch a call's error, print it and exit, or raise it in another process."""
    if outcome.kind != Kind.PYTHON_ERROR or any(isinstance(e, Failure) for _, e in entries):
        return []

    pids = {process.pid for process in working}
    endings = [e.message for pid, e in entries if isinstance(e, Traceback) and pid in pids]
    for pid, event in reversed(entries):
        if isinstance(event, Raised):
            words = event.failure.message.partition(": ")[2]
            if words and words in (endings[0] if endings else outcome.log):
                return [(pid, event.failure)]
    return []


def _position(entries: Sequence[Entry], everyone: Sequence[Process]) -> Position:
    blamed = [pid for pid, event in entries if isinstance(event, Failure | Died | Traceback)]
    principal = max(everyone, key=lambda p: (p.pid in blamed[:1], p.position.calls), default=None)
    if principal is None:
        return Position(CallId("", 0), 0, inside_call=False)
    return principal.position._replace(
        calls=sum(process.position.calls for process in everyone),
        steps=max(process.position.steps for process in everyone),
    )
