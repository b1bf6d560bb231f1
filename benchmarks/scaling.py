"""Do GPU time and memory grow in proportion, at ten times the batch?"""

import sys
from pathlib import Path

import torch

from benchmarks import measure
from benchmarks.cases import CASES, Case
from benchmarks.records import environment, store
from benchmarks.setups import randn
from benchmarks.workers import CORES, Failure, Job, Pool, has_gpu

RESULTS = Path(__file__).with_name("scaling.json")
TIMES = {"once": 1, "ten_times": 10}
SIDE_BY_SIDE = 4  # the largest case takes about 10 GiB of the GPU


def warm_step(case: Case, times: int) -> measure.Step:
    torch.manual_seed(0)
    setup = case.build_ten_times() if case.build_ten_times and times > 1 else case.build()
    inputs = [
        torch.cat([tensor.to(case.dtype)] * (times if i in setup.batched else 1))
        for i, tensor in enumerate(setup.inputs)
    ]
    shape = setup.output_shape
    grad = randn(shape[0] * times, *shape[1:]).to(case.dtype) if shape else None
    step = measure.training_step(setup.ours, inputs, grad)
    measure.wall_ms([step] * measure.WARM_UP)
    return step


def compile_kernels(case: Case) -> None:
    for times in TIMES.values():
        warm_step(case, times)


def cost(case: Case, times: int) -> dict[str, float]:
    step = warm_step(case, times)
    gpu_ms = measure.gpu_cost([step] * measure.PROFILED_STEPS)["gpu_ms"]
    return {"peak_mib": measure.peak_mib(step), "gpu_ms": gpu_ms}


def costs(case: Case) -> dict[str, dict[str, float]]:
    return {name: cost(case, times) for name, times in TIMES.items()}


def main() -> int:
    if not has_gpu():
        sys.exit("This needs a CUDA GPU, and none was found.")
    cases, rows = [case for case in CASES if case.scales], []
    with Pool(min(CORES, SIDE_BY_SIDE)) as pool:
        # What fails here is tried again below, with the GPU to itself.
        list(pool.run(Job(compile_kernels, (case,)) for case in cases))
    with Pool(1) as alone:
        for case in cases:
            result = alone.call(costs, case)
            if isinstance(result, Failure):
                print(f"{case}: FAILED: {result.message}", flush=True)
                continue
            rows.append({"operator": case.operator, "case": case.name, **result})
            print(f"{case}: {result}", flush=True)
        if len(rows) < len(cases):
            return 1
        store(RESULTS, {"environment": alone.call(environment), "rows": rows})
    return 0


if __name__ == "__main__":
    sys.exit(main())
