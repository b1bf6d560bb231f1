"""What every chapter uses to run its scripts, and to print and draw the results.

Nothing here knows of any one chapter or library, so a new chapter needs no change here.
"""

import ctypes
import importlib
import importlib.util
import os
import platform
import re
import subprocess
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

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BLUE, RED, GREY = "#2a6fb0", "#d1492e", "#8a8f98"
PROCESSES = min(6, os.cpu_count() or 1)  # how many scripts run at a time

# The book's tools look for output lines that begin with these words.
NOT_RUN = "Not run:"  # a step of the argument is missing, so the run is not complete
LEFT_OUT = "Left out:"  # an extra is missing, and the argument stands without it
REAL = "This run uses the real"
RECONSTRUCTED = "This run uses our reconstruction of"

# The experiments are about PyTorch's usual allocator, so scripts do not inherit these.
ALLOCATOR_SETTINGS = (
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
)


def has_gpu() -> bool:
    """Whether a cell that needs a GPU can run. If it cannot, this says so."""
    if DEVICE == "cpu":
        print(f"{NOT_RUN} needs a CUDA GPU.")
    return DEVICE == "cuda"


def has_extra(present: object, what: str) -> bool:
    """Whether a cell that the chapter can do without can run. If not, this says so."""
    if not present:
        print(f"{LEFT_OUT} needs {what}.")
    return bool(present)


def gpu_reads_cpu_memory() -> bool:
    """Whether a kernel may follow any CPU pointer here, as some newer systems allow."""
    if DEVICE == "cpu":
        return False
    pageable_memory_access, answer = 88, ctypes.c_int()
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuInit(0)
    driver.cuDeviceGetAttribute(ctypes.byref(answer), pageable_memory_access, 0)
    return bool(answer.value)


class Scripts:
    """The folder of scripts beside a chapter."""

    def __init__(self, name: str) -> None:
        self.folder = Path(__file__).resolve().parent / name

    def load(self, module: str) -> ModuleType:
        """Import one into the notebook. Only for code that cannot crash."""
        sys.path.insert(0, str(self.folder))
        return importlib.import_module(module)

    def run(
        self,
        script: str,
        *args: object,
        env: dict[str, str | None] | None = None,
        **options: Any,
    ) -> Outcome:
        """Run one in a new Python process, and return how it ended."""
        variables = dict.fromkeys(ALLOCATOR_SETTINGS) | (env or {})
        outcome = isolate(self.folder / script, *args, env=variables, **options)
        if outcome.kind in ("unavailable", "timeout"):
            log = outcome.log[-2000:]
            raise RuntimeError(f"{script} gave no result ({outcome}):\n{log}")
        return outcome

    def run_each(
        self, script: str, cases: Iterable[Sequence[object]], **options: Any
    ) -> list[Outcome]:
        """Run one once for each list of arguments, several at a time."""
        with ThreadPoolExecutor(PROCESSES) as pool:
            runs = [pool.submit(self.run, script, *args, **options) for args in cases]
            return [run.result() for run in runs]

    def choose_library(self, choice: str, title: str, module: str, member: str) -> bool:
        """Decide what `import module` gives from now on, here and in every script.

        It is either the real library, or our reconstruction of it in the folder
        `reconstruction`. The choice "auto" takes the real one if `member` can be
        imported from it. Returns whether the real one is used.
        """
        if choice not in ("auto", "real", "reconstruction"):
            raise ValueError(
                f'`library` is {choice!r}. Use "auto", "real" or "reconstruction".'
            )
        folder = str(self.folder / "reconstruction")
        if folder in sys.path or module in sys.modules:
            raise RuntimeError(f"Restart the kernel to choose {title} again.")

        if choice == "reconstruction":
            reason = "that was asked for"
        elif not (reason := _why_not_importable(module, member)):
            print(f"{REAL} {title}.")
            return True
        elif choice == "real":
            raise RuntimeError(f'`library` is "real", but for {title} {reason}.')

        sys.path.insert(0, folder)
        paths = filter(None, [folder, os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
        print(f"{RECONSTRUCTED} {title}, because {reason}.")
        return False


def _why_not_importable(module: str, member: str) -> str:
    """A compiled library can be installed and still fail to load, so try it."""
    if not importlib.util.find_spec(module):
        return "the real one is not installed"
    command = [sys.executable, "-c", f"from {module} import {member}"]
    tried = subprocess.run(command, capture_output=True, text=True)
    if tried.returncode == 0:
        return ""
    last_line = without_paths(tried.stderr).strip().rpartition("\n")[2]
    return f"the real one does not import ({last_line or 'it crashed'})"


def environment(*packages: str) -> None:
    """Print the GPU and the versions that this run uses."""
    rows: list[tuple[str, object]] = [("GPU", "none")]
    if DEVICE == "cuda":
        rows = [
            ("GPU", torch.cuda.get_device_name()),
            ("CUDA", torch.version.cuda),
            ("cuDNN", torch.backends.cudnn.version()),
        ]
    rows.append(("Python", platform.python_version()))
    for package in ("torch", "triton", *packages):
        try:
            rows.append((package, metadata.version(package)))
        except metadata.PackageNotFoundError:
            rows.append((package, "not installed"))
    table(*rows)


def table(*rows: Sequence[object]) -> None:
    """Print rows in aligned columns."""
    texts = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        print("   ".join(map(str.ljust, row, widths)).rstrip())


def figure(width: float, height: float, columns: int = 1, **options: Any) -> Any:
    """Axes in the book's style. The white ground keeps them legible on a dark page."""
    plt.rcParams.update(
        {
            "font.size": 11,
            "axes.titlesize": 11,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
        }
    )
    options |= {"figsize": (width, height), "dpi": 130, "facecolor": "white"}
    return plt.subplots(1, columns, layout="constrained", **options)[1]


def without_paths(log: str) -> str:
    """A log with each path cut down to its file name."""
    return re.sub(r"(?<![\w:/])(?:/[^/\s\"':]+)+/(?=[^/\s]+)", "", log)


def frames(outcome: Outcome) -> list[str]:
    """The frames of a run's first traceback, outermost first, as "file: function"."""
    first = re.search(r"^Traceback.*\n((?: .*\n)*)", outcome.log, re.MULTILINE)
    found = re.findall(r'File "(.*?)", line \d+, in (\S+)', first[1] if first else "")
    return [f"{Path(file).name}: {function}" for file, function in found]
