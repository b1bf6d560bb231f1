"""Look after a run while it lasts: show its progress, and end it if its processes cannot."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from inbounds._base.systems import is_running
from inbounds.diagnose.model import journal
from inbounds.diagnose.model.events import Limit
from inbounds.diagnose.model.journal import Process, State
from inbounds.diagnose.model.plan import SETUP_SECONDS
from inbounds.diagnose.render.rows import counted

LOOK_EVERY = 0.1  # seconds, as are the rest
GRACE = 3.0  # for the other processes to end, once one has ended the run
STALL = 10.0  # with no call, after which processes are taken to wait for one that has failed
FIRST_LINE, LONGEST_SILENCE = 10.0, 60.0
MOMENTS_KEPT = 2_000


class Moment(NamedTuple):
    time: float  # since the run began
    ticks: int
    steps: int


class Supervisor:
    """A `Watch`, for `processes.run`.

    Attributes:
        limit: the one at which it ended the run, if it did.
        moments: by strand, the last times at which a process was seen to have moved on.
    """

    def __init__(self, folder: Path, seconds: float, show: Callable[[str], object]) -> None:
        self._folder, self._seconds, self._show = folder, seconds, show
        self.limit: Limit | None = None
        self.moments: dict[str, deque[Moment]] = {}

        self.started = self._moved = self._next_look = time.monotonic()
        self._next_line = FIRST_LINE
        self._progress = 0
        self._ending_since: float | None = None

    def __call__(self, has_exited: bool) -> bool:
        now = time.monotonic()
        if now < self._next_look and not has_exited:
            return False

        processes = journal.read_processes(self._folder)
        self._next_look = now + max(LOOK_EVERY, 100 * (time.monotonic() - now))
        working = [process for process in processes if process.progress]
        self._note(working, now)

        if has_exited or any(process.state == State.STOPPED for process in processes):
            self._ending_since = self._ending_since or now
            return now - self._ending_since > GRACE or not any(map(_is_under_way, working))
        return self._is_stuck(working, now)

    def _note(self, working: list[Process], now: float) -> None:
        if (progress := sum(process.progress for process in working)) != self._progress:
            self._progress, self._moved = progress, now
        for process in working:
            moments = self.moments.setdefault(process.strand, deque(maxlen=MOMENTS_KEPT))
            if not moments or moments[-1].ticks != process.ticks:
                moments.append(Moment(now - self.started, process.ticks, process.position.steps))

        if now - self.started >= self._next_line:
            self._next_line += min(self._next_line, LONGEST_SILENCE)
            calls = sum(process.position.calls for process in working)
            steps = max((process.position.steps for process in working), default=0)
            counts = [counted(n, noun) for n, noun in ((calls, "call"), (steps, "step")) if n]
            self._show("  " + ", ".join([f"{now - self.started:,.0f} s so far", *counts]))

    def _is_stuck(self, working: list[Process], now: float) -> bool:
        """A process looks at the clock only when it makes a call, and it may never make another."""
        idle = now - self._moved
        if any(process.state == State.FAILED or process.crash for process in working):
            return idle > STALL

        living = [process for process in working if _is_under_way(process)]
        is_late = any(process.deadline and now > process.deadline for process in living)
        in_call = any(process.position.inside_call for process in living)
        is_setting_up = not any(process.position.steps for process in working)
        patience = SETUP_SECONDS if is_setting_up else STALL
        if is_late and not in_call and idle > max(patience, self._seconds):
            self.limit = Limit.SECONDS
        return self.limit is not None


def _is_under_way(process: Process) -> bool:
    return process.state == State.RUNNING and is_running(process.pid)
