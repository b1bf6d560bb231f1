"""Check every case against its peer, time both by the clock, and store the results."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.cases import CASES, Case
from benchmarks.records import store
from benchmarks.run import Run
from benchmarks.workers import CORES, has_gpu

PUBLISHED = Path(__file__).with_name("results.json")
PARTIAL = Path(__file__).parents[1] / "_build" / "results.json"
MOST_WORKERS = 16  # each holds a case on the GPU


def chosen(words: Sequence[str]) -> tuple[list[Case], list[Case]]:
    """The cases to time, and those whose first call to time."""

    def matches(name: str) -> bool:
        return all(word in name for word in words)

    return (
        [case for case in CASES if matches(f"{case.operator} {case.name}")],
        [case for case in CASES if case.first_call and matches(f"{case.operator} first call")],
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold all of these")
    parser.add_argument("--no-first-calls", action="store_true", help="leave out the first calls")
    parser.add_argument(
        "--workers",
        type=int,
        default=min(CORES, MOST_WORKERS),
        help="processes that compile at once; use fewer if the GPU runs out of memory",
    )
    options = parser.parse_intermixed_args()
    cases, first_calls = chosen(options.words)
    if options.no_first_calls:
        first_calls = []
    if not cases and not first_calls:
        parser.error(f"no case's name holds all of {options.words}")
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    if not has_gpu():
        parser.error("the benchmarks need a CUDA GPU, and none was found")

    run = Run(PARTIAL)
    run.measure(cases, first_calls, options.workers)
    rows = [*run.rows.values(), *run.first_calls]
    met = sum(not row["missed"] for row in rows)
    failed = sum(not failure["missing_library"] for failure in run.failures)
    run.announce(
        f"{met} met, {len(rows) - met} missed, {failed} failed, "
        f"{len(run.failures) - failed} not run"
    )
    store(PARTIAL, run.results())
    # Only a whole run is published, so that the speed page never mixes machines.
    if (cases, first_calls) == chosen([]) and not run.failures:
        store(PUBLISHED, run.results())
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
