"""Each network in four fresh processes: two under `inbounds run --deterministic`, and two stock."""

import json
import math
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.workers import CORES

STEPS = 10
SWITCH = ["-m", "inbounds", "run", "--deterministic"]
Row = dict[str, Any]


def fresh_run(names: Sequence[str], switch: bool) -> list[Row]:
    program = ["-m", "benchmarks.training.train", str(STEPS), *names]
    env = {**os.environ, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *SWITCH * switch, *program]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"One of {names} failed:\n{done.stdout[-300:]}{done.stderr[-3000:]}")
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


def gaps(first: Row, second: Row) -> list[float]:
    """Between two runs' losses, step by step, as a share of the first."""
    return [abs(a - b) / abs(a) for a, b in zip(first["losses"], second["losses"], strict=True)]


def compared(ours: Row, ours_again: Row, stock: Row, stock_again: Row) -> Row:
    row = {"network": ours["network"], "precision": ours["precision"], "steps": STEPS}
    runs = (ours, ours_again, stock, stock_again)
    if errors := [run["error"] for run in runs if "error" in run]:
        return row | {"error": errors[0], "passed": False}
    is_finite = all(math.isfinite(loss) for run in runs for loss in run["losses"])
    return row | {
        "ours_repeats": ours["weights"] == ours_again["weights"],
        "stock_repeats": stock["weights"] == stock_again["weights"],
        "first_gap": gaps(stock, ours)[0],
        "largest_gap": max(gaps(stock, ours)),
        "stocks_own_gap": max(gaps(stock, stock_again)),
        "passed": is_finite and ours["weights"] == ours_again["weights"],
    }


def repeating(names: Sequence[str]) -> Iterator[Row]:
    shards = min(max(CORES // 4, 1), len(names))
    with ThreadPoolExecutor(CORES) as pool:
        started = [
            [pool.submit(fresh_run, names[shard::shards], on) for on in (True, True, False, False)]
            for shard in range(shards)
        ]
        for runs in started:
            yield from map(compared, *(run.result() for run in runs))
