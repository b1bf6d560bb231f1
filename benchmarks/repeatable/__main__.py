"""Time each of PyTorch's routed operators beside the drifting original and the stock mode."""

import argparse
import statistics
import sys
from pathlib import Path
from typing import Any

import torch

from benchmarks import measure
from benchmarks.records import environment, store
from benchmarks.repeatable.cases import CASES, Case
from benchmarks.repeatable.modes import MODES, behaviour
from benchmarks.rows import middle_half
from benchmarks.workers import CORES, Failure, Job, Pool, has_gpu

PUBLISHED = Path(__file__).parents[1] / "repeatable.json"
ROUNDS, STEPS = 7, 6
LONG_MS, TARGET_IF_LONG, TARGET_IF_SHORT = 1.0, 1.0, 0.7
Row = dict[str, Any]


def step_of(case: Case, exact: bool = False) -> measure.Step:
    torch.manual_seed(0)
    function, x = case.make(), torch.randn(case.shape, device="cuda", dtype=case.dtype)
    x = x.contiguous(memory_format=torch.channels_last) if case.channels_last else x
    grad = torch.randn_like(function(x))
    if exact:
        x, grad = x.double(), grad.double()
    return measure.training_step(function, [x], grad)


def check(number: int) -> Row:
    """Also compiles our kernels. Raises if ours is wrong, or does not repeat."""
    case = CASES[number]
    step, found = step_of(case), {}
    for mode, enter in MODES.items():
        with enter():
            found[mode] = behaviour(step) if mode != "flag" or case.times_the_flag else "not run"
    expected = step_of(case, exact=case.needs_float64)()
    with MODES["ours"]():
        for got, want in zip(step(), expected, strict=True):
            error = (got - want).double().norm() / want.double().norm()
            # The original's own sums, in any order and in the tensors' dtype, are the rougher.
            if not error <= (1e-3 if case.dtype == torch.float32 else 2e-2):
                raise RuntimeError(f"it is off by {error:.1e}")
    if found["ours"] != "repeats":
        raise RuntimeError(f"ours {found['ours']}")
    return found


def time_case(number: int, behaviours: Row) -> Row:
    case = CASES[number]
    step, times = step_of(case), {"default": [], "ours": []}
    for mode in [*times] * ROUNDS:
        with MODES[mode]():
            measure.wall_ms([step] * 2)
            times[mode].append(measure.wall_ms([step] * STEPS))
    ms = {mode: statistics.median(found) for mode, found in times.items()}
    if behaviours["flag"] in ("repeats", "drifts"):
        with MODES["flag"]():
            measure.wall_ms([step])
            ms["flag"] = measure.wall_ms([step] * 2)

    target = TARGET_IF_LONG if ms["default"] > LONG_MS else TARGET_IF_SHORT
    return {
        "route": case.route,
        "case": case.name,
        "shape": case.shape,
        "behaviour": behaviours,
        "ms": {mode: round(value, 4) for mode, value in ms.items()},
        "spread": middle_half([a / b for a, b in zip(*times.values(), strict=True)]),
        "target": target if case.is_tuned else None,
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.repeatable", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold all of these")
    words = parser.parse_args().words
    numbers = [n for n, c in enumerate(CASES) if all(word in f"{c.route} {c}" for word in words)]
    if not numbers or not has_gpu():
        parser.error("this needs a CUDA GPU, and words that some case's name holds")

    rows, timed = [], []
    with Pool(min(CORES, 8)) as pool:
        for job, result in pool.run(Job(check, (number,)) for number in reversed(numbers)):
            if isinstance(result, Failure):
                print(f"{CASES[job.arguments[0]]}: FAILED: {result.message}\n{result.trace}")
            else:
                timed.append(Job(time_case, (job.arguments[0], result)))
    with Pool(1) as alone:
        for job, row in alone.run(sorted(timed, key=lambda job: job.arguments[0])):
            if isinstance(row, Failure):
                print(f"{CASES[job.arguments[0]]}: FAILED: {row.message}")
                continue
            rows.append(row)
            speed_up = row["ms"]["default"] / row["ms"]["ours"]
            print(
                f"{CASES[job.arguments[0]]}: {speed_up:.2f}x, target {row['target']}; {row['ms']}"
            )
        if len(rows) == len(CASES):
            store(PUBLISHED, {"environment": alone.call(environment), "rows": rows})
    return int(len(rows) < len(numbers))


if __name__ == "__main__":
    sys.exit(main())
