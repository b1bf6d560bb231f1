"""Start a watched run of the script, and read what it left."""

import math
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from inbounds._base import errors
from inbounds._base.processes import Setup
from inbounds.diagnose.driver.isolation import run_isolated
from inbounds.diagnose.driver.outcome import Kind, Outcome
from inbounds.diagnose.driver.target import Target
from inbounds.diagnose.model import journal
from inbounds.diagnose.model.events import (
    Ended,
    Event,
    Failure,
    Limit,
    Reached,
    TrialFailed,
    TrialPassed,
    TrialStarted,
)
from inbounds.diagnose.model.findings import CallInfo
from inbounds.diagnose.model.plan import Plan, ReplayRequest, Request, Side

REPLAY_ALLOWANCE = 3  # a replay must get as far as the run that it repeats, on a busy machine too
_START_PROBE = "inbounds.diagnose.probe.main:start"

E = TypeVar("E", bound=Event)
T = TypeVar("T")


@dataclass(frozen=True)
class Limits:
    """When to stop each run. There is a field for each `Limit`."""

    seconds: float
    steps: int | None
    timeout: float

    def __post_init__(self) -> None:
        for name, limit in (("seconds", self.seconds), ("timeout", self.timeout)):
            if not 0 < limit < math.inf:
                raise errors.ArgumentError(f"`{name}` is {limit}. Pass a positive, finite number.")
        if self.steps is not None:
            errors.at_least("steps", 1, self.steps)


@dataclass(frozen=True)
class Run:
    """One execution of the script."""

    outcome: Outcome
    position: journal.Position
    events: tuple[Event, ...]

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def last(self, kind: type[E]) -> E | None:
        return next(reversed(self.all(kind)), None)

    @cached_property
    def failure(self) -> Failure | None:
        if reported := self.last(Failure):
            return reported
        if self.position.calls and self.died:
            return Failure(self.outcome.reason, self.position.call_id, self.position.inside_call)
        return None

    @property
    def error(self) -> str | None:
        """Why the script stopped early, unless a limit stopped it."""
        if self.outcome.kind == Kind.TIMEOUT:
            return None if self.position.calls else f"{self.outcome.reason}, with no call made"
        return self.outcome.reason or (self.failure.message if self.failure else None)

    @property
    def limit(self) -> Limit | None:
        """The one that stopped it, if any."""
        if self.outcome.kind == Kind.TIMEOUT:
            return Limit.TIMEOUT
        ended = self.last(Ended)
        return ended.limit if ended else None

    @property
    def died(self) -> bool:
        """Whether the process was gone before it could say why."""
        killed = self.outcome.kind in (Kind.CUDA_FAULT, Kind.SIGNAL)
        exited_in_call = self.position.inside_call and self.outcome.kind == Kind.PYTHON_ERROR
        return self.last(Ended) is None and (killed or exited_in_call)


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
    """Runs one script, again and again."""

    target: Target
    limits: Limits
    env: Mapping[str, object]
    progress: Callable[[str], object]
    history: list[tuple[str, float]] = field(default_factory=list)  # purposes and seconds

    @property
    def user_set_hash_seed(self) -> bool:
        return {**os.environ, **self.env}.get("PYTHONHASHSEED") not in (None, "", "random")

    def run(
        self,
        purpose: str,
        requests: Sequence[Request],
        guard: Side | None = None,
        env: Mapping[str, object] | None = None,
    ) -> Run:
        """Run it once, with an observer for each request. With `env`, it may go another way."""
        return self._run(purpose, requests, guard, self.limits.seconds, env)

    def replay(self, purpose: str, request: ReplayRequest, guard: Side | None = None) -> Replay:
        """Run it as far as the request's call."""
        run = self._run(purpose, [request], guard, REPLAY_ALLOWANCE * self.limits.seconds)
        return Replay(run.outcome, run.position, run.events)

    def _run(
        self,
        purpose: str,
        requests: Sequence[Request],
        guard: Side | None,
        seconds: float,
        extra: Mapping[str, object] | None = None,
    ) -> Run:
        self.progress(f"run {len(self.history) + 1}: {purpose}")
        plan = Plan(self.target.command, tuple(requests), guard, seconds, self.limits.steps)
        env = {
            "CUDA_LAUNCH_BLOCKING": "0" if any(r.asynchronous for r in requests) else "1",
            "TORCHDYNAMO_DISABLE": "1",
            "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0"),
            **self.env,
            **(extra or {}),
        }

        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            journal.write_plan(folder, plan)
            setup = Setup(_START_PROBE, name)
            outcome = run_isolated(self.target, setup, env=env, timeout=self.limits.timeout)
            run = Run(outcome, journal.read_position(folder), journal.read_events(folder))

        self.history.append((purpose, round(outcome.seconds, 2)))
        return run
