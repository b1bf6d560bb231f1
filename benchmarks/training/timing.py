"""The time of a training step: stock, under `inbounds run`, and with `--deterministic` too.

Each side is a process that is started as a user would start it. As a command, this file is such a
process: for each precision that it reads, it makes one step and prints the milliseconds.
"""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.training.networks import NETWORKS, Training

WARM_UP, TIMED = 3, 21
SIDES = {
    "upstream": [],
    "patched": ["-m", "inbounds", "run"],
    "deterministic": ["-m", "inbounds", "run", "--deterministic"],
}


def serve_steps(name: str) -> None:
    training = Training(name)
    for precision in sys.stdin:
        torch.cuda.synchronize()
        started = time.perf_counter()
        training.step(training.network.full, precision.strip())
        torch.cuda.synchronize()
        print("ms", 1000 * (time.perf_counter() - started), flush=True)


def start(side: str, name: str) -> subprocess.Popen[str]:
    command = [sys.executable, *SIDES[side], "-m", "benchmarks.training.timing", name]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def one_step(process: subprocess.Popen[str], precision: str) -> float:
    print(precision, file=process.stdin, flush=True)
    for line in process.stdout or ():
        if line.startswith("ms "):
            return float(line.split()[1])
    raise RuntimeError(f"{process.args} ended before it had made a step.")


def timing() -> Iterator[dict[str, Any]]:
    """The sides take turns, a step each, so that a noisy machine disturbs them alike."""
    for name, network in NETWORKS.items():
        with contextlib.ExitStack() as stack:
            processes = {side: stack.enter_context(start(side, name)) for side in SIDES}
            for precision in ("float32", network.half):
                times: dict[str, list[float]] = {side: [] for side in SIDES}
                for side in list(SIDES) * (WARM_UP + TIMED):
                    times[side].append(one_step(processes[side], precision))
                medians = {
                    f"{side}_ms": round(statistics.median(found[WARM_UP:]), 1)
                    for side, found in times.items()
                }
                row = {"network": name, "precision": precision, "size": network.full}
                yield row | medians | {"passed": True}


if __name__ == "__main__":
    serve_steps(sys.argv[1])
