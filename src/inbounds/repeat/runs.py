"""One run of the target: in deterministic mode, with the user's files kept as they are."""

import json
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from inbounds._base import processes
from inbounds._base.targets import Target
from inbounds._base.workspace.folder import Workspace
from inbounds.patching import startup
from inbounds.repeat.comparison import leading
from inbounds.repeat.trace import Trace

Traces = dict[str, Trace]  # by process


class Run(NamedTuple):
    traces: Traces
    exit: processes.Exit
    was_interrupted: bool

    @property
    def has_failed(self) -> bool:
        return self.exit.returncode != 0 and not self.exit.was_stopped


class Reader:
    """Reads the journals in a folder as they grow."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._by_file: dict[Path, Trace] = {}
        self._read: Counter[Path] = Counter()

    def traces(self) -> Traces:
        for path in sorted(self.folder.iterdir()):
            with path.open("rb") as file:
                file.seek(self._read[path])
                for line in file:
                    if line.endswith(b"\n"):
                        self._by_file.setdefault(path, Trace()).add(json.loads(line))
                        self._read[path] += len(line)
        return by_name(list(self._by_file.values()))


def by_name(traces: list[Trace]) -> Traces:
    """A command may start one script after another, each with its own rank 0."""
    named: Traces = {}
    seen: Counter[str] = Counter()
    for trace in traces:
        seen[trace.name] += 1
        named[trace.name + (f", program {seen[trace.name]}" * (seen[trace.name] > 1))] = trace
    return named


class _Progress:
    """One line that is rewritten on a terminal, and a new one now and then in a log."""

    def __init__(self, label: str, total: int | None) -> None:
        self.label, self.of_total = label, f" of {total:,}" if total else ""
        self.is_terminal = sys.stderr.isatty()
        self.started = self.shown = time.monotonic()

    def show(self, traces: Traces, is_last: bool = False) -> None:
        now = time.monotonic()
        if not is_last and now - self.shown < (0.2 if self.is_terminal else 10):
            return
        self.shown = now
        slowest = min(leading(traces).values(), key=lambda t: len(t.steps), default=None)
        seen = f"{slowest.unit} {len(slowest.steps):,}{self.of_total}" if slowest else "no step yet"
        line = f"{self.label}: {seen}, {now - self.started:.0f} s"
        start, end = ("\r\x1b[K", "\n" * is_last) if self.is_terminal else ("", "\n")
        print(start + line, end=end, file=sys.stderr, flush=True)


def run(
    target: Target,
    space: Workspace,
    seed: int | None,
    *,
    label: str,
    total: int | None,
    has_enough: Callable[[Traces], bool],
) -> Run:
    """Until the target ends, `has_enough` says so, or Ctrl-C is pressed."""
    folder = space.new_folder()
    reader, progress = Reader(folder), _Progress(label, total)
    interruptions: list[int] = []

    def is_over(has_exited: bool) -> bool:
        traces = reader.traces()
        progress.show(traces)
        return has_enough(traces) or has_exited or bool(interruptions)

    at_start = processes.Setup("inbounds.repeat:begin", str(folder))
    earlier = signal.signal(signal.SIGINT, lambda number, _: interruptions.append(number))
    try:
        with space.run(startup.variables(deterministic=True, seed=seed), at_start) as variables:
            exit = processes.run(target.argv, env=variables, watch=is_over)
    finally:
        signal.signal(signal.SIGINT, earlier)
    traces = reader.traces()
    has_enough(traces)
    progress.show(traces, is_last=True)
    return Run(traces, exit, bool(interruptions))
