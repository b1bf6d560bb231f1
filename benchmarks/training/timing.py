"""The time of a training step: stock, and in deterministic mode with the switch.

Each network has a process. They all get ready at once, and are then timed one after another. As a
command, this file is such a process.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

import inbounds
from benchmarks.rows import middle_half
from benchmarks.training.networks import NETWORKS, Training, seed_everything

ROUNDS = 5
Row = dict[str, Any]


@contextlib.contextmanager
def libraries_alone() -> Iterator[None]:
    """Only cuDNN and attention are made to repeat, to show their share of the cost."""
    attention = functional.scaled_dot_product_attention
    set_mode = torch.set_deterministic_debug_mode

    def repeating_attention(*arguments: Any, **options: Any) -> Tensor:
        set_mode("error")
        out = attention(*arguments, **options)
        set_mode("default")
        if out.grad_fn is not None:
            out.grad_fn.register_prehook(lambda *_: set_mode("error"))
            out.grad_fn.register_hook(lambda *_: set_mode("default"))
        return out

    torch.utils.deterministic.fill_uninitialized_memory = False
    with (
        torch.backends.cudnn.flags(enabled=True, deterministic=True),
        mock.patch.object(functional, "scaled_dot_product_attention", repeating_attention),
    ):
        yield


SIDES = {
    "stock": contextlib.nullcontext,
    "libraries": libraries_alone,
    "ours": inbounds.deterministic,
}


def step_ms(training: Training, size: tuple[int, ...], precision: str, side: str) -> float:
    with SIDES[side]():
        torch.cuda.synchronize()
        started = time.perf_counter()
        training.step(size, precision)
        torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - started)


def timed(name: str, training: Training, precision: str) -> Row:
    """The sides take turns, a step each on one batch, so that noise disturbs them alike."""
    size, times = training.network.full, {side: [] for side in SIDES}
    peaks = {}
    for number in range(1 + ROUNDS):  # the first warms up
        for side, found in times.items():
            seed_everything(number)
            torch.cuda.reset_peak_memory_stats()
            found.append(step_ms(training, size, precision, side))
            peaks[side] = torch.cuda.max_memory_allocated() >> 20
    ms = {side: round(statistics.median(found[1:]), 1) for side, found in times.items()}
    spread = middle_half([a / b for a, b in zip(times["ours"], times["stock"], strict=True)][1:])
    row = {"network": name, "precision": precision, "size": size}
    return row | {"ms": ms, "spread": spread, "peak_mib": peaks}


def serve(name: str) -> None:
    training, precisions = Training(name), ("float32", NETWORKS[name].half)
    for precision in precisions:
        for side in ("stock", "ours"):
            step_ms(training, training.network.small, precision, side)
    training.optimizer.zero_grad()
    torch.cuda.empty_cache()
    print("[]", flush=True)
    if sys.stdin.readline():
        print(
            json.dumps([timed(name, training, precision) for precision in precisions]), flush=True
        )


def _answer(process: subprocess.Popen[str]) -> list[Row] | None:
    return next((json.loads(line) for line in process.stdout or () if line.startswith("[")), None)


def timing(names: Sequence[str]) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", "benchmarks.training.timing"]
        processes = {
            n: stack.enter_context(subprocess.Popen([*command, n], **pipes)) for n in names
        }
        ready = [name for name, process in processes.items() if _answer(process) is not None]
        for name, process in processes.items():
            if name in ready:
                print("go", file=process.stdin, flush=True)
            rows = _answer(process) or [{"network": name, "error": "its process ended"}]
            yield from (row | {"passed": "error" not in row} for row in rows)


if __name__ == "__main__":
    serve(sys.argv[1])
    sys.stdout.flush()
    os._exit(0)  # at once, so that the next network has the GPU's memory
