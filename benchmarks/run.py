"""The stages of a benchmark, in their order, and what they have found so far."""

import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks import jobs, rows
from benchmarks.cases import Case
from benchmarks.records import environment, write
from benchmarks.rows import Row
from benchmarks.setups import LIBRARIES
from benchmarks.workers import CORES, Failure, Job, Pool


class Run:
    """Every finding is printed and written to `path` at once, so an interruption loses none."""

    def __init__(self, path: Path) -> None:
        self.path, self.started = path, time.perf_counter()
        self.environment: dict[str, str] = {}
        self.rows: dict[str, Row] = {}
        self.first_calls: list[Row] = []
        self.failures: list[Row] = []

    def results(self) -> dict[str, Any]:
        return {
            "environment": self.environment,
            "rows": list(self.rows.values()),
            "first_calls": self.first_calls,
            "failures": self.failures,
        }

    def measure(self, cases: Sequence[Case], first_calls: Sequence[Case], workers: int) -> None:
        # The process that times starts now, so that its imports are done when its turn comes.
        with Pool(1, imports=LIBRARIES if cases else ()) as alone:
            if first_calls:
                self.time_first_calls(first_calls, min(workers, CORES))
            compiled = self.compile(cases, workers) if cases else {}
            found = alone.call(environment_and_flags)
            self.environment = {"unknown": found.message} if isinstance(found, Failure) else found
            if compiled:
                self.time([case for case in cases if str(case) in compiled], compiled, alone)
            if self.rows:
                self.profile([case for case in cases if str(case) in self.rows], alone)

    def time_first_calls(self, cases: Sequence[Case], workers: int) -> None:
        self.announce("First calls, each in a fresh process with an empty cache")
        with tempfile.TemporaryDirectory() as folder, Pool(workers) as pool:
            todo = [
                Job(jobs.first_call_seconds, (case, tempfile.mkdtemp(dir=folder)), fresh=True)
                for case in cases
            ]
            found: dict[str, Row] = {}
            for case, seconds in self.successes(pool.run(todo), "first call"):
                found[str(case)] = row = rows.first_call_row(case, seconds)
                self.first_calls = [found[name] for name in map(str, cases) if name in found]
                self.report(case, rows.first_call_line(row))

    def compile(self, cases: Sequence[Case], workers: int) -> dict[str, list[str] | None]:
        """What `jobs.compile_kernels` returned, for each case that is worth timing."""
        self.announce(f"Compiling, in up to {workers} processes")
        todo = [Job(jobs.compile_kernels, (case,), fresh=bool(case.sizes)) for case in cases]
        with Pool(workers) as pool:
            ended = pool.run(sorted(todo, key=lambda job: not job.fresh))
            return {str(case): names for case, names in self.successes(ended, "compiling")}

    def time(self, cases: Sequence[Case], compiled: dict[str, Any], alone: Pool) -> None:
        self.announce("Speed-up (middle half of the rounds), then wall time and peak as peer/ours")
        ended = alone.run(Job(jobs.check_and_time, (case,)) for case in cases)
        for case, sides in self.successes(ended, "timing"):
            self.rows[str(case)] = row = rows.timed_row(case, sides, compiled[str(case)])
            self.report(case, rows.timed_line(row))

    def profile(self, cases: Sequence[Case], alone: Pool) -> None:
        self.announce("GPU time and launches, as peer/ours")
        todo = [Job(jobs.profile, (case, self.rows[str(case)]["peer"]["name"])) for case in cases]
        for case, costs in self.successes(alone.run(todo), "profiling"):
            row = self.rows[str(case)]
            for side, cost in costs.items():
                row[side] |= cost
            self.report(case, rows.profiled_line(row))

    def successes(self, ended: Iterable[tuple[Job, Any]], stage: str) -> Iterator[tuple[Case, Any]]:
        """Passes on the results, and reports the failures."""
        for job, result in ended:
            case = job.arguments[0]
            if not isinstance(result, Failure):
                yield case, result
                continue
            self.failures.append({"case": str(case), "stage": stage, **vars(result)})
            lead = "not run, because" if result.missing_library else f"FAILED in {stage}:"
            self.report(case, f"{lead} {result.message[:200]}")

    def announce(self, words: str) -> None:
        print(f"\n[{time.perf_counter() - self.started:.0f} s] {words}", flush=True)

    def report(self, case: Case, words: str) -> None:
        print(f"{case}: {words}", flush=True)
        write(self.path, self.results())


def environment_and_flags() -> dict[str, str]:
    return environment() | {"TF32 matmul": str(torch.backends.cuda.matmul.allow_tf32)}
