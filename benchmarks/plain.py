"""The plain-PyTorch backend beside each original, on a GPU, or on the CPU if there is none."""

import json
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks import attention, measure, setups
from benchmarks.jobs import TOLERANCE, verify
from benchmarks.records import environment, processor, store
from benchmarks.setups import Setup

RESULTS = Path(__file__).with_name("plain.json")
THREADS, ROUNDS = 2, 3
CASES: dict[str, Callable[[], Setup]] = {
    "`deform_conv2d`, (2, 256, 64, 64)": partial(setups.deform, (2, 256, 64, 64)),
    "`deform_conv2d`, (2, 64, 96, 96), 8 offset groups": partial(
        setups.deform, (2, 64, 96, 96), offset_groups=8
    ),
    "`grid_sample`, (4, 3, 512, 512)": partial(setups.warp, (4, 3, 512, 512)),
    "`grid_sample`, (4, 128, 128, 128)": partial(setups.warp, (4, 128, 128, 128)),
    "`ms_deform_attn`, 2 × 5067 queries": partial(
        attention.attention, None, "grid_sample", [(50, 76), (25, 38), (13, 19), (7, 10)]
    ),
}


def saved_mib(step: measure.Step) -> float:
    """What autograd keeps for the backward pass, the inputs included."""
    storages: dict[int, int] = {}
    is_forward = [True]

    def pack(tensor: Tensor) -> Tensor:
        if is_forward:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    def unpack(tensor: Tensor) -> Tensor:
        is_forward.clear()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        step()
    return round(sum(storages.values()) / 2**20, 1)


def cpu_ms(step: measure.Step) -> float:
    started = time.perf_counter()
    step()
    return 1000 * (time.perf_counter() - started)


def compared(name: str) -> dict[str, Any]:
    torch.manual_seed(0)
    setup = CASES[name]()
    grad, peer = setups.randn(*setup.output_shape), next(iter(setup.peers().values()))
    sides = {"peer": peer, "ours": setup.ours}
    steps = {side: measure.training_step(f, setup.inputs, grad) for side, f in sides.items()}
    verify(steps["ours"](), steps["peer"](), TOLERANCE[torch.float32])

    if grad.is_cuda:
        times = measure.race(lambda count: {side: [step] * count for side, step in steps.items()})
    else:
        times = {side: [cpu_ms(step) for _ in range(ROUNDS)] for side, step in steps.items()}
    return {"case": name} | {
        side: {
            "eager_ms": round(statistics.median(times[side]), 2),
            "saved_mib": saved_mib(step),
            "peak_mib": measure.peak_mib(step) if grad.is_cuda else None,
        }
        for side, step in steps.items()
    }


def main() -> None:
    """The other device's stored results are kept."""
    os.environ["INBOUNDS_BACKEND"] = "reference"
    torch.set_num_threads(THREADS)
    results = json.loads(RESULTS.read_text(encoding="utf-8")) if RESULTS.exists() else {}
    setups.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    rows = [compared(name) for name in CASES]
    print(*rows, sep="\n")
    versions = environment() | {"CPU": processor()}
    store(RESULTS, results | {setups.DEVICE: {"environment": versions, "rows": rows}})


if __name__ == "__main__":
    main()
