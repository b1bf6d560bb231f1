"""The scripts to examine, and the two tools that examine them."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import lab

from inbounds.diagnose import Report, diagnose

CHAPTERS = Path(__file__).resolve().parents[1]
# Each is a script and its arguments.
CASES = {
    "DeformConv2d": ("01_deform_conv2d/decoder.py", "cuda"),
    "DCNv4, batch 1": ("02_dcnv4/crash.py", 1, 320),
    "DCNv4, batch 2": ("02_dcnv4/crash.py", 2, 320),
    "DCNv4, batch 3": ("02_dcnv4/crash.py", 3, 320),
    "torch-ash": ("03_sparse_grid/one_point.py", 0.013, 0.013, -1e-9),
    "grid_sample": ("04_grid_sample/experiments.py",),
    "labels": ("05_your_own_bug/labels.py", "cuda"),
    "mended model": ("01_deform_conv2d/decoder.py", "cuda", "--held-as", "parameter"),
    "wrong cell": ("03_sparse_grid/one_point.py", -1e-9, 0.013, 0.013),
}


def each(tool: Callable[[str], Any], names: Iterable[str]) -> dict[str, Any]:
    """Use a tool on several cases at a time."""
    with ThreadPoolExecutor(lab.PROCESSES) as pool:
        runs = {name: pool.submit(tool, name) for name in names}
        return {name: run.result() for name, run in runs.items()}


def diagnosed(case: str) -> Report:
    """What `inbounds diagnose` finds, with this machine's folders taken out."""
    script, *args = CASES[case]
    report = diagnose(CHAPTERS / script, *args, progress=None)
    data = json.loads(report.to_json(), object_hook=_for_the_page)
    return Report.from_json(lab.without_paths(json.dumps(data)))


def _for_the_page(entry: dict[str, Any]) -> dict[str, Any]:
    """The book quotes its own scripts, and only points at the lines of a library."""
    if "source" not in entry:
        return entry
    file = Path(entry["file"]).resolve()
    source = entry["source"] if file.is_relative_to(CHAPTERS) else ""
    return entry | {"file": file.name, "source": source}


def sanitized(case: str) -> tuple[str, float]:
    """The start of compute-sanitizer's first error, and the seconds that it took."""
    script, *args = CASES[case]
    sanitizer = [
        "compute-sanitizer",
        "--print-limit=1",
        "--show-backtrace=no",
        "--report-api-errors=no",
        "--launch-timeout=120",  # or it gives up on a script that is slow to import
        "--padding=4096",  # or it misses an overrun into the next allocation
    ]
    python = [sys.executable, CHAPTERS / script, *map(str, args)]
    # Without this it would see PyTorch's large segments, and not single tensors.
    env = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}

    started = time.monotonic()
    with tempfile.NamedTemporaryFile("r") as file:
        command = [*sanitizer, "--log-file", file.name, *python]
        subprocess.run(command, env=env, capture_output=True, timeout=300)
        log = lab.without_paths(Path(file.name).read_text())
    lines = re.findall(r"^========= +(\S.*)", log, re.MULTILINE)
    return "\n".join(line[:90] for line in lines[1:6]), time.monotonic() - started
