"""Do real networks repeat under the switch, do they agree with upstream, and what does it cost?"""

import argparse
import contextlib
import json
import math
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata, util
from pathlib import Path
from typing import Any

import torch

import inbounds
from benchmarks.records import environment, store
from benchmarks.training.networks import NETWORKS, Training, random_images
from benchmarks.training.timing import timing

RESULTS = Path(__file__).parents[1] / "training.json"
STEPS = 50
SWITCH = ["-m", "inbounds", "run", "--deterministic"]
Row = dict[str, Any]


def fresh_run(name: str, switch: bool) -> Row:
    command = [
        sys.executable,
        *SWITCH * switch,
        "-m",
        "benchmarks.training.train",
        name,
        str(STEPS),
    ]
    env = {**os.environ, "CUBLAS_WORKSPACE_CONFIG": ":4096:8", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{name} failed:\n{done.stderr[-3000:]}")
    lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    return {precision: result for line in lines for precision, result in line.items()}


def compared(first: Row, second: Row) -> Row:
    gaps = [
        abs(a - b) for a, b in zip(*(r.get("losses", ()) for r in (first, second)), strict=True)
    ]
    if not all(map(math.isfinite, gaps)):
        raise RuntimeError("A loss is not finite, so equal weights would prove nothing.")
    same = "error" not in first and first["weights"] == second["weights"]
    outcome = "raises" if "error" in first else "identical" if same else "differ"
    return {"outcome": outcome, "error": first.get("error"), "loss_gaps": gaps}


def repeat() -> Iterator[Row]:
    """Two fresh processes with the switch, and two without."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = {
            name: [pool.submit(fresh_run, name, switch) for switch in (True, True, False, False)]
            for name in NETWORKS
        }
        for name, futures in runs.items():
            results = [future.result() for future in futures]
            for precision in results[0]:
                a, b, c, d = (result[precision] for result in results)
                patched = compared(a, b)
                yield {
                    "network": name,
                    "precision": precision,
                    "size": NETWORKS[name].small,
                    "steps": STEPS,
                    "patched": patched,
                    "upstream": compared(c, d),
                    "passed": patched["outcome"] == "identical",
                }


def agree() -> Iterator[Row]:
    """The first step, against what upstream makes of images that are one rounding apart."""
    for name, network in NETWORKS.items():
        training, images = Training(name), random_images(network.small)
        nudged, results = images.nextafter(2 * torch.randn_like(images)), []
        for switch, batch in ((False, images), (True, images), (False, nudged)):
            torch.manual_seed(1)
            with _switch(switch), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                loss = training.gradients(batch, "float32")
            found = [p.grad.flatten() for p in training.model.parameters() if p.grad is not None]
            results.append((loss.double(), torch.cat(found).double()))
        patched, rounding = (
            [
                float((got - want).norm() / want.norm())
                for got, want in zip(r, results[0], strict=True)
            ]
            for r in results[1:]
        )
        passed = all(a <= 10 * max(b, 2**-23) for a, b in zip(patched, rounding, strict=True))
        yield {"network": name, "patched": patched, "rounding": rounding, "passed": passed}


def _switch(on: bool) -> contextlib.AbstractContextManager[object]:
    return inbounds.patch() if on else contextlib.nullcontext()


def main() -> int:
    parts = {"repeat": repeat, "agree": agree, "timing": timing}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--only", action="append", choices=parts, help="measure just this part")
    chosen = parser.parse_args().only or parts
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA GPU, and none was found")
    if missing := [name for name in ("transformers", "scipy", "DCNv4") if not util.find_spec(name)]:
        parser.error(f"this needs {', '.join(missing)}. `make upstream` installs them")

    failed = False
    for part in chosen:
        rows = []
        for row in parts[part]():
            brief = {k: v["outcome"] if isinstance(v, dict) else v for k, v in row.items()}
            print(part, brief, flush=True)
            failed |= not row.pop("passed")
            rows.append(row)
        versions = environment() | {"transformers": metadata.version("transformers")}
        results = json.loads(RESULTS.read_text(encoding="utf-8")) if RESULTS.exists() else {}
        store(RESULTS, results | {part: {"environment": versions, "rows": rows}})
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
