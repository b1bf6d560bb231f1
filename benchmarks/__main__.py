"""Check every case against its peer, time both, and store the results."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.cases import CASES, Case
from benchmarks.measure import eager_cost, environment, gpu_cost, store, training_step

Step = Callable[[], list[Tensor]]

OURS = "inbounds"
PUBLISHED = Path(__file__).with_name("results.json")
PARTIAL = Path(__file__).parents[1] / "_build" / "results.json"
TOLERANCE = {torch.float32: 2e-3, torch.float16: 2e-2}
# A coordinate within rounding of a pixel boundary may fall in either cell, and its gradient jumps.
BOUNDARY_SHARE = 1e-3


def verify(ours: Sequence[Tensor], peer: Sequence[Tensor], tolerance: float) -> None:
    for index, (got, want) in enumerate(zip(ours, peer, strict=True)):
        allowed = tolerance * (want.abs() + want.square().mean().sqrt())
        wrong = float((~((got - want).abs() <= allowed)).float().mean())
        if wrong > (BOUNDARY_SHARE if index > 1 else 0):
            what = f"gradient {index}" if index else "the output"
            raise AssertionError(f"{wrong:.4%} of {what} differs from the float32 truth")


def prepare(case: Case) -> dict[str, Step]:
    """The case's steps, by name, once ours has agreed with the truth and with itself."""
    torch.manual_seed(0)
    setup = case.build()
    inputs = [tensor.to(case.dtype) for tensor in setup.inputs]
    functions = setup.peers() | {OURS: setup.ours}
    grad = torch.randn_like(setup.ours(*inputs))
    steps = {name: training_step(function, inputs, grad) for name, function in functions.items()}

    truth = setup.truth or next(iter(functions.values()))
    exact = training_step(truth, [tensor.float() for tensor in inputs], grad.float())
    verify(steps[OURS](), exact(), TOLERANCE[case.dtype])
    if not all(map(torch.equal, steps[OURS](), steps[OURS]())):
        raise AssertionError("two runs of ours differ")
    return steps


def measure(prepared: dict[Case, dict[str, Step]]) -> Iterator[dict[str, Any]]:
    eager = {step: eager_cost(step) for steps in prepared.values() for step in steps.values()}
    for case, steps in prepared.items():
        costs = {name: eager[step] | gpu_cost(step) for name, step in steps.items()}
        ours, fastest = costs.pop(OURS), min(costs, key=lambda name: costs[name]["gpu_ms"])
        yield {
            "operator": case.operator,
            "case": case.name,
            "shapes": case.shapes,
            "target": case.target,
            "ours": ours,
            "peer": {"name": fastest, **costs[fastest]},
        }


def summary(row: dict[str, Any]) -> str:
    ours, peer = row["ours"], row["peer"]
    pairs = (f"{key} {ours[key]:g}/{peer[key]:g}" for key in ("gpu_ms", "eager_ms", "peak_mib"))
    speed_up = peer["eager_ms"] / ours["eager_ms"]
    return f"speed-up {speed_up:.2f}x; ours/{peer['name']}: {', '.join(pairs)}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold all of these")
    words = parser.parse_args().words
    cases = [c for c in CASES if all(word in f"{c.operator} {c.name}" for word in words)]
    if not cases:
        parser.error(f"no case's name holds all of {words}")
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a CUDA GPU, and none was found")

    prepared, failed = {}, False
    for case in cases:
        try:
            prepared[case] = prepare(case)
        except ImportError as error:
            print(f"{case.operator}, {case.name}: not run, because its peer is missing ({error})")
        except AssertionError as error:
            print(f"{case.operator}, {case.name}: WRONG, so not timed: {error}")
            failed = True
    rows = []
    for row in measure(prepared):
        print(f"{row['operator']}, {row['case']}: {summary(row)}", flush=True)
        rows.append(row)

    # Only a whole run is published, so that the speed page never mixes machines.
    path = PUBLISHED if len(rows) == len(CASES) else PARTIAL
    flags = {"TF32 matmul": str(torch.backends.cuda.matmul.allow_tf32)}
    store(path, {"environment": environment() | flags, "rows": rows})
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
