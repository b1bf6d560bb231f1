"""The parent's side of a watched run: start it, and read what it left."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from inbounds.diagnose.guard import Side
from inbounds.diagnose.isolation import Kind, Outcome, isolate
from inbounds.diagnose.probe import journal
from inbounds.diagnose.probe.journal import Key, Position
from inbounds.diagnose.probe.watcher import Watcher
from inbounds.diagnose.report import CallInfo

PROBE = Path(__file__).with_name("probe") / "main.py"
REPLAY_ALLOWANCE = 3  # a replay must get as far as the run that it repeats, on a busy machine too
_DEATHS = (Kind.CUDA_FAULT, Kind.SIGNAL)


@dataclass(frozen=True)
class Failure:
    """Where a run failed: inside the call that `key` names, or in the gap after it."""

    message: str
    key: Key
    inside: bool
    call: CallInfo | None = None
    host: bool = True  # whether the call may have had a tensor on the host
    integers: bool = True
    exception: bool = False  # an ordinary one, which left CUDA usable

    @property
    def asserted(self) -> bool:
        return "device-side assert" in self.message


@dataclass(frozen=True)
class Run:
    outcome: Outcome
    position: Position
    events: dict[str, list[dict[str, Any]]]

    def last(self, event: str) -> dict[str, Any]:
        return self.events.get(event, [{}])[-1]

    @cached_property
    def failure(self) -> Failure | None:
        if fields := self.last("fault") or self.last("raised"):
            return Failure(**fields, exception="fault" not in self.events)
        if self.position.calls and self._died:
            return Failure(self.outcome.reason, self.position.key, self.position.inside)
        return None

    @property
    def error(self) -> str | None:
        """Why the script stopped early, unless a limit stopped it."""
        if self.outcome.kind == Kind.TIMEOUT:
            return None if self.position.calls else f"{self.outcome.reason}, with no call made"
        return self.outcome.reason or (self.failure.message if self.failure else None)

    @property
    def survived(self) -> bool:
        """Whether a replay got through at least one trial, and through all that it began."""
        return 0 < len(self.events.get("survived", ())) == len(self.events.get("trial", ()))

    def culprit(self, failure: Failure) -> dict[str, Any]:
        """The facts of the trial in which a replay failed as the run had, after its control."""
        failed = self.last("failed")
        alike = self._died or failed.get("fault")
        if failure.exception and failed:
            alike = failure.message.startswith(f"{failed['exception']}:")
        return self.last("trial") if alike and not self.survived else {}

    @property
    def _died(self) -> bool:
        exited = self.position.inside and self.outcome.kind == Kind.PYTHON_ERROR
        return "end" not in self.events and (self.outcome.kind in _DEATHS or exited)


@dataclass
class Runner:
    """Runs one script, again and again."""

    command: tuple[str, ...]
    seconds: float
    steps: int | None
    timeout: float
    env: Mapping[str, object]
    progress: Callable[[str], object]
    history: list[tuple[str, float]] = field(default_factory=list)

    def watch(
        self, purpose: str, watcher: type[Watcher], guard: Side | None = None, **options: Any
    ) -> Run:
        self.progress(f"run {len(self.history) + 1}: {purpose}")
        plan = {"watcher": (watcher.__module__, watcher.__name__), "guard": guard}
        env = {
            "CUDA_LAUNCH_BLOCKING": "1", "TORCHDYNAMO_DISABLE": "1",
            "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0"), **self.env,
        }  # fmt: skip
        with tempfile.TemporaryDirectory() as folder:
            limits = {"seconds": self.seconds, "steps": self.steps}
            Path(folder, "plan").write_text(json.dumps(plan | limits | options), encoding="utf-8")
            outcome = isolate(PROBE, folder, *self.command, env=env, timeout=self.timeout)
            run = Run(outcome, *journal.read(Path(folder)))
        self.history.append((purpose, round(outcome.seconds, 2)))
        return run

    def replay(
        self, purpose: str, watcher: type[Watcher], failure: Failure, guard: Side | None = None,
        **options: Any,
    ) -> Run:  # fmt: skip
        seconds = REPLAY_ALLOWANCE * self.seconds
        return self.watch(purpose, watcher, guard, target=failure.key, seconds=seconds, **options)
