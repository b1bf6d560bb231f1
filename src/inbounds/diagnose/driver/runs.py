"""Start a watched run of the script, and read what it left."""

import functools
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from inbounds._base import errors, processes
from inbounds._base.targets import Target
from inbounds._base.workspace.folder import Workspace
from inbounds.diagnose.driver import records
from inbounds.diagnose.driver.outcome import Kind, Outcome, judge
from inbounds.diagnose.driver.supervision import Moment, Supervisor
from inbounds.diagnose.model import journal
from inbounds.diagnose.model.events import (
    Died,
    Ended,
    Event,
    Failure,
    Limit,
    OnCourse,
    Reached,
    TrialFailed,
    TrialPassed,
    TrialStarted,
)
from inbounds.diagnose.model.findings import CallInfo
from inbounds.diagnose.model.plan import Follow, Plan, ReplayRequest, Request, Side, Window

REPLAY_ALLOWANCE = 3  # a replay must get as far as the run that it repeats, on a busy machine too
_START_PROBE = "inbounds.diagnose.probe.boot:start"

E = TypeVar("E", bound=Event)
R = TypeVar("R", bound="Run")
T = TypeVar("T")


@dataclass(frozen=True)
class Limits:
    """When to stop each run. Each field is an option."""

    seconds: float
    steps: int | None
    timeout: float
    follow: float | None = None  # the follow pass's own timeout. With 0 there is no such pass

    def __post_init__(self) -> None:
        for name, limit in (("seconds", self.seconds), ("timeout", self.timeout)):
            if not 0 < limit < math.inf:
                raise errors.ArgumentError(f"`{name}` is {limit}. Pass a positive, finite number.")
        if self.steps is not None:
            errors.at_least("steps", 1, self.steps)
        if self.follow is not None and not self.follow >= 0:
            raise errors.ArgumentError(f"`follow` is {self.follow}. Pass seconds, or 0 for none.")

    def in_force(self) -> tuple[tuple[str, float], ...]:
        given = vars(self).items()
        return tuple((name, value) for name, value in given if value not in (None, math.inf))


@dataclass(frozen=True)
class Run:
    """One execution of the script, in however many processes.

    Attributes:
        position: where the process that failed was, with the calls and steps of all.
        events: those of all processes, in the order of time.
        processes: those that did any work.
        folder: `Context.folder` to the observers. It lasts as long as the workspace.
        stopped_by: the limit at which the parent ended it, if it did.
        moments: by process, when it was seen at which tick.
    """

    outcome: Outcome
    position: journal.Position
    events: tuple[Event, ...]
    processes: tuple[journal.Process, ...] = ()
    folder: Path = Path(os.devnull)
    purpose: str = ""
    is_unwatched: bool = False
    stopped_by: Limit | None = None
    moments: Mapping[str, Sequence[Moment]] = field(default_factory=dict)

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def last(self, kind: type[E]) -> E | None:
        return next(reversed(self.all(kind)), None)

    @functools.cached_property
    def failure(self) -> Failure | None:
        """The first. Those of other processes may only follow from it."""
        if reported := self.all(Failure):
            return reported[0]
        if self.position.calls and self.died:
            return Failure(self.outcome.reason, self.position.call_id, self.position.inside_call)
        return None

    @property
    def error(self) -> str | None:
        """Why the script stopped early, unless a limit stopped it."""
        if self.outcome.kind == Kind.TIMEOUT:
            has_begun = self.position.calls or self.is_unwatched
            return None if has_begun else f"{self.outcome.reason}, with no call made"
        return self.outcome.reason or (self.failure.message if self.failure else None)

    @property
    def limit(self) -> Limit | None:
        """The one that stopped it, if any."""
        if self.stopped_by or self.outcome.kind == Kind.TIMEOUT:
            return self.stopped_by or Limit.TIMEOUT
        return next((ended.limit for ended in self.all(Ended) if ended.limit), None)

    @property
    def died(self) -> bool:
        """Whether a process was gone before it could say why."""
        if self.last(Died):
            return True
        killed = self.outcome.kind in (Kind.CUDA_FAULT, Kind.SIGNAL)
        exited_in_call = self.position.inside_call and self.outcome.kind == Kind.PYTHON_ERROR
        return len(self.all(Ended)) < max(1, len(self.processes)) and (killed or exited_in_call)


class Replay(Run):
    """A run that went back to a failure, and made trials there: see `probe/replay.py`."""

    @property
    def call(self) -> CallInfo:
        """The call that it experimented on. It must have got that far."""
        return self.all(Reached)[-1].call

    @property
    def passed(self) -> bool:
        """Whether it got through at least one trial, and through all that it began."""
        return 0 < len(self.all(TrialPassed)) == len(self.all(TrialStarted))

    def culprit(self, failure: Failure, kind: type[T]) -> T | None:
        """The suspect with which it failed in the way of `failure`, after a control had passed."""
        trial, failed = self.last(TrialStarted), self.last(TrialFailed)
        if trial is None or self.passed or not isinstance(trial.suspect, kind):
            return None

        if failure.exception and failed:
            failed_alike = failed.exception == failure.exception
        else:
            failed_alike = self.died or (failed is not None and failed.faulted)
        return trial.suspect if failed_alike else None


@dataclass
class Runner:
    """Runs one script, again and again, each time from the files as the user left them."""

    target: Target
    limits: Limits
    env: Mapping[str, object]
    progress: Callable[[str], object]
    workspace: Workspace
    runs: list[Run] = field(default_factory=list)
    departures: list[str] = field(default_factory=list)  # notes on runs that went another way
    windows: Mapping[str, Window] | None = None
    _seconds_to_windows: float = 0

    @property
    def history(self) -> list[tuple[str, float]]:
        return [(run.purpose, round(run.outcome.seconds, 2)) for run in self.runs]

    def narrow(self, windows: Mapping[str, Window], seconds: float) -> None:
        """From now on watch only these windows, which take about so long to reach."""
        self.windows, self._seconds_to_windows = windows, seconds

    def run(
        self,
        purpose: str,
        requests: Sequence[Request],
        guard: Side | None = None,
        env: Mapping[str, object] | None = None,
    ) -> Run:
        """Run it once, with an observer for each request. With `env`, it may go another way."""
        return self._watch(Run, purpose, requests, guard, self.limits.seconds, env)

    def replay(self, purpose: str, request: ReplayRequest, guard: Side | None = None) -> Replay:
        """Run it as far as the request's call."""
        seconds = REPLAY_ALLOWANCE * self.limits.seconds
        replay = self._watch(Replay, purpose, [request], guard, seconds)
        name, occurrence, _ = request.call_id
        if occurrence and not (replay.last(OnCourse) or replay.limit or (guard and replay.error)):
            self.departures.append(
                f'A replay ("{purpose}") went another way: it never came to call {occurrence:,} '
                f"of {name}."
            )
        return replay

    def follow(
        self,
        purpose: str,
        follow: Follow,
        windows: Mapping[str, Window] | None = None,
        seconds: float | None = None,
    ) -> Run:
        """Run it unwatched, as its user does. Ctrl-C ends only this run."""
        plan = Plan(self.target.own_code, (), None, math.inf, self.limits.steps, windows, follow)
        timeout = self.limits.timeout if self.limits.follow is None else self.limits.follow
        return self._execute(Run, purpose, plan, self.env, seconds or timeout)

    def _watch(
        self,
        kind: type[R],
        purpose: str,
        requests: Sequence[Request],
        guard: Side | None,
        seconds: float,
        extra: Mapping[str, object] | None = None,
    ) -> R:
        is_late = self.windows is not None
        seconds = math.inf if is_late else seconds
        plan = Plan(
            self.target.own_code, tuple(requests), guard, seconds, self.limits.steps, self.windows
        )
        # The monitor waits after each call in any case. The way to a window should be quick.
        is_blocking = not is_late and not any(request.asynchronous for request in requests)
        env = {
            "CUDA_LAUNCH_BLOCKING": int(is_blocking),
            "TORCHDYNAMO_DISABLE": 1,
            **self.env,
            **(extra or {}),
        }
        timeout = self.limits.timeout + REPLAY_ALLOWANCE * self._seconds_to_windows
        return self._execute(kind, purpose, plan, env, timeout)

    def _execute(
        self, kind: type[R], purpose: str, plan: Plan, env: Mapping[str, object], timeout: float
    ) -> R:
        self.progress(f"run {len(self.runs) + 1}: {purpose}")
        folder = self.workspace.new_folder()
        journal.write_plan(folder, plan)
        env = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0"), **env}

        supervisor = Supervisor(folder, plan.seconds, self.progress)
        with self.workspace.run(env, processes.Setup(_START_PROBE, str(folder))) as variables:
            try:
                argv = self.target.argv
                ended = processes.run(argv, env=variables, timeout=timeout, watch=supervisor)
                outcome, stopped_by = judge(ended, timeout), supervisor.limit
            except KeyboardInterrupt:
                if plan.follow is None:
                    raise
                seconds = time.monotonic() - supervisor.started
                outcome, stopped_by = Outcome(Kind.CLEAN, "", 0, seconds, ""), Limit.INTERRUPT

        if outcome.kind == Kind.TIMEOUT and plan.follow and self.limits.follow is not None:
            stopped_by = Limit.FOLLOW
        run = kind(
            *records.read(folder, outcome, is_watched=plan.follow is None),
            folder=folder,
            purpose=purpose,
            is_unwatched=plan.follow is not None,
            stopped_by=stopped_by,
            moments=supervisor.moments,
        )
        self.runs.append(run)
        return run
