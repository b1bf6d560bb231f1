"""Check every case against its peer, time both, and store the results."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.cases import CASES, Case
from benchmarks.measure import environment, measure, training_step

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
            raise AssertionError(f"{wrong:.4%} of {what} differs from the peer's in float32")


def run(case: Case) -> dict[str, Any]:
    torch.manual_seed(0)
    setup = case.build()
    inputs = [tensor.to(case.dtype) for tensor in setup.inputs]
    peers = setup.peers()
    grad = torch.randn_like(setup.ours(*inputs))
    ours = training_step(setup.ours, inputs, grad)

    exact = training_step(next(iter(peers.values())), [t.float() for t in inputs], grad.float())
    verify(ours(), exact(), TOLERANCE[case.dtype])
    if not all(map(torch.equal, ours(), ours())):
        raise AssertionError("two runs of ours differ")

    theirs = {name: measure(training_step(peer, inputs, grad)) for name, peer in peers.items()}
    fastest = min(theirs, key=lambda name: theirs[name]["gpu_ms"])
    return {
        "operator": case.operator, "case": case.name, "shapes": case.shapes, "target": case.target,
        "ours": measure(ours), "peer": {"name": fastest, **theirs[fastest]},
    }  # fmt: skip


def summary(row: dict[str, Any]) -> str:
    ours, peer = row["ours"], row["peer"]
    pairs = (f"{key} {ours[key]:g}/{peer[key]:g}" for key in ("gpu_ms", "eager_ms", "peak_mib"))
    target = f" (target {row['target']})" if row["target"] else ""
    return (
        f"{peer['gpu_ms'] / ours['gpu_ms']:.2f}x{target}; ours/{peer['name']}: {', '.join(pairs)}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold all of these")
    words = parser.parse_args().words
    cases = [c for c in CASES if all(word in f"{c.operator} {c.name}" for word in words)]
    if not cases:
        parser.error(f"no case's name holds all of {words}")
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a CUDA GPU, and none was found")

    rows, failed = [], False
    for case in cases:
        print(f"{case.operator}, {case.name}: ", end="", flush=True)
        try:
            rows.append(run(case))
            print(summary(rows[-1]))
        except ImportError as error:
            print(f"not run, because its peer is missing ({error})")
        except AssertionError as error:
            print(f"WRONG, so not timed: {error}")
            failed = True

    # Only a whole run is published, so that the speed page never mixes machines.
    path = PUBLISHED if len(rows) == len(CASES) else PARTIAL
    path.parent.mkdir(exist_ok=True)
    flags = {"TF32 matmul": str(torch.backends.cuda.matmul.allow_tf32)}
    results = {"environment": environment() | flags, "rows": rows}
    path.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    print(f"Wrote {path.parent.name}/{path.name}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
