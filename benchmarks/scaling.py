"""For each case with a target: its first call, with nothing compiled, and ten times its batch."""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from benchmarks.cases import CASES, Case
from benchmarks.measure import eager_cost, environment, gpu_cost, store, training_step
from inbounds.diagnose import isolate

RESULTS = Path(__file__).with_name("scaling.json")
TARGETS = [case for case in CASES if case.target]
SIDE_BY_SIDE = 4  # a compilation uses one core


def first_call(case: Case) -> float:
    setup = case.build()
    inputs = [tensor.to(case.dtype).requires_grad_() for tensor in setup.inputs]
    torch.cuda.synchronize()
    started = time.perf_counter()
    out = setup.ours(*inputs)
    out.backward(torch.ones_like(out))
    torch.cuda.synchronize()
    return time.perf_counter() - started


def in_a_fresh_process(number: int) -> float:
    with tempfile.TemporaryDirectory() as cache:
        outcome = isolate(__file__, number, env={"TRITON_CACHE_DIR": cache})
    if outcome.kind != "clean":
        raise RuntimeError(f"{TARGETS[number].name}: {outcome}\n{outcome.log[-2000:]}")
    return round(float(outcome.log.split()[-1]), 1)


def cost(case: Case, times: int) -> dict[str, float]:
    torch.manual_seed(0)
    setup = case.build()
    inputs = [
        torch.cat([tensor.to(case.dtype)] * (times if i in setup.batched else 1))
        for i, tensor in enumerate(setup.inputs)
    ]
    step = training_step(setup.ours, inputs, torch.randn_like(setup.ours(*inputs)))
    return {"peak_mib": eager_cost(step)["peak_mib"], "gpu_ms": gpu_cost(step)["gpu_ms"]}


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA GPU, and none was found.")
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        seconds = list(pool.map(in_a_fresh_process, range(len(TARGETS))))
    rows = []
    for case, first in zip(TARGETS, seconds, strict=True):
        costs = {"first_call_s": first, "once": cost(case, 1), "ten_times": cost(case, 10)}
        rows.append({"operator": case.operator, "case": case.name, **costs})
        print(rows[-1], flush=True)
    store(RESULTS, {"environment": environment(), "rows": rows})


if __name__ == "__main__":
    print(first_call(TARGETS[int(sys.argv[1])])) if sys.argv[1:] else main()
