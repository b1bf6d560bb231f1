"""Do real networks repeat in deterministic mode, with losses like stock's, and at what cost?"""

import argparse
import json
import sys
from importlib import metadata, util
from pathlib import Path

import torch

from benchmarks.records import environment, store
from benchmarks.training.networks import NETWORKS
from benchmarks.training.repeating import repeating
from benchmarks.training.timing import Row, timing

RESULTS = Path(__file__).parents[1] / "training.json"
LIBRARIES = ("transformers", "timm", "scipy", "DCNv4")
PARTS = {"repeat": repeating, "timing": timing}


def store_part(part: str, rows: list[Row]) -> None:
    """Earlier rows of other networks are kept, if they come from the same machine and versions."""
    versions = environment() | {name: metadata.version(name) for name in LIBRARIES[:2]}
    results = json.loads(RESULTS.read_text(encoding="utf-8")) if RESULTS.exists() else {}
    results = {name: found for name, found in results.items() if name in PARTS}
    if results.get(part, {}).get("environment") == versions:
        others = NETWORKS.keys() - {row["network"] for row in rows}
        rows = rows + [row for row in results[part]["rows"] if row["network"] in others]
    rows.sort(key=lambda row: list(NETWORKS).index(row["network"]))
    store(RESULTS, results | {part: {"environment": versions, "rows": rows}})


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("networks", nargs="*", help="measure only these, and keep the other rows")
    parser.add_argument("--only", action="append", choices=PARTS, help="measure just this part")
    options = parser.parse_args()
    if unknown := set(options.networks) - NETWORKS.keys():
        parser.error(f"there is no network {min(unknown)!r}. Choose from {', '.join(NETWORKS)}")
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA GPU, and none was found")
    if missing := [name for name in LIBRARIES if not util.find_spec(name)]:
        parser.error(f"this needs {', '.join(missing)}. `make upstream` installs them")

    failed = False
    for part in options.only or PARTS:
        rows = []
        for row in PARTS[part](options.networks or list(NETWORKS)):
            print(json.dumps(row), flush=True)
            failed |= not row.pop("passed")
            rows.append(row | {"source": NETWORKS[row["network"]].source})
        store_part(part, rows)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
