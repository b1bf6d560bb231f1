"""What the chapters share: what this machine has, running their scripts, tables and figures."""

import importlib
import importlib.util
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import matplotlib.pyplot as plt
import torch

from inbounds.diagnose import Outcome, isolate

NOT_RUN = "Not run:"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BLOCKING = {"CUDA_LAUNCH_BLOCKING": "1"}
BLUE, RED, GREY = "#2a6fb0", "#d1492e", "#8a8f98"
LIBRARIES = {"DCNv4": "the DCNv4 package", "ash": "torch-ash"}


def missing(*needs: str) -> str:
    """Which of "gpu" and the LIBRARIES this machine lacks, in words. Each library needs a GPU."""
    absent = ["a CUDA GPU"] if needs and DEVICE == "cpu" else []
    absent += [LIBRARIES[n] for n in needs if n != "gpu" and not importlib.util.find_spec(n)]
    return " and ".join(absent)


def has(*needs: str) -> bool:
    """Whether a cell can run here. If not, it says so, and the run counts as partial."""
    if absent := missing(*needs):
        print(f"{NOT_RUN} needs {absent}.")
    return not absent


def environment(*packages: str) -> None:
    rows = [("GPU", "none")]
    if DEVICE == "cuda":
        rows = [("GPU", torch.cuda.get_device_name()), ("CUDA", torch.version.cuda)]
        rows.append(("cuDNN", torch.backends.cudnn.version()))
    rows.append(("Python", platform.python_version()))
    for package in ("torch", "triton", *packages):
        try:
            rows.append((package, metadata.version(package)))
        except metadata.PackageNotFoundError:
            rows.append((package, "not installed"))
    table(*rows)


def table(*rows: Sequence[object]) -> None:
    texts = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        print("   ".join(map(str.ljust, row, widths)).rstrip())


def figure(width: float, height: float, columns: int = 1, **options: Any) -> Any:
    """Axes in the book's style. The white ground keeps a figure legible on a dark page."""
    plt.rcParams.update({"font.size": 11, "axes.titlesize": 11, "legend.frameon": False})
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    options |= {"figsize": (width, height), "dpi": 130, "facecolor": "white"}
    return plt.subplots(1, columns, layout="constrained", **options)[1]


def without_paths(log: str) -> str:
    """A log with each path cut down to its file name."""
    return re.sub(r"(?<![\w:/])(?:/[^/\s\"':]+)+/(?=[^/\s]+)", "", log)


def frames(outcome: Outcome) -> list[str]:
    """The frames of a run's first traceback, outermost first, as "file: function"."""
    first = re.search(r"^Traceback.*\n((?: .*\n)*)", without_paths(outcome.log), re.MULTILINE)
    found = re.findall(r'File "(.*?)", line \d+, in (\S+)', first.group(1) if first else "")
    return [f"{file}: {function}" for file, function in found]


class Scripts:
    """The folder of scripts beside a chapter."""

    def __init__(self, name: str) -> None:
        self.folder = Path(__file__).parent / name

    def load(self, module: str) -> ModuleType:
        sys.path.insert(0, str(self.folder))
        return importlib.import_module(module)

    def run(self, script: str, *args: object, **options: Any) -> Outcome:
        """Run one in a fresh interpreter. A run that never got to the experiment is an error."""
        outcome = isolate(self.folder / script, *args, **options)
        if outcome.kind in ("unavailable", "timeout"):
            raise RuntimeError(f"{script} gave no result ({outcome}):\n{outcome.log[-2000:]}")
        return outcome

    def run_each(
        self, script: str, cases: Iterable[Sequence[object]], **options: Any
    ) -> list[Outcome]:
        """Run one for each list of arguments, several at a time."""
        with ThreadPoolExecutor(6) as pool:
            return list(pool.map(lambda args: self.run(script, *args, **options), cases))
