"""Whether Triton works here. Being installed is not enough: it builds files as it goes."""

import functools
import importlib
import importlib.util
import os
import shutil
import sysconfig
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import torch

from inbounds._compat.compiler import run_while_tracing

HAS_TRITON = importlib.util.find_spec("triton") is not None
OLDEST_GPU = (7, 0)


class Obstacle(NamedTuple):
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}."


_warned: set[Obstacle] = set()


@run_while_tracing
def works_on(device: int) -> bool:
    """Whether our kernels can run on this GPU. The first no for each cause comes with a warning."""
    obstacle = obstacle_on(device)
    if obstacle is not None and obstacle not in _warned:
        _warned.add(obstacle)
        warnings.warn(
            f"inbounds is using plain PyTorch, which is slower and needs more memory, because "
            f"{obstacle} `inbounds doctor` shows more, and INBOUNDS_BACKEND=reference hides this.",
            RuntimeWarning,
            stacklevel=2,
        )
    return obstacle is None


@functools.cache
def obstacle_on(device: int) -> Obstacle | None:
    """What keeps our kernels from running on this GPU, if anything does."""
    if not HAS_TRITON:
        return Obstacle("Triton is not installed", "Install the `triton` that your torch asks for")
    if not torch.cuda.is_available():  # a fake tensor, in a graph that is meant for another machine
        return None
    return _old_gpu(device) or _failed_launch(device)


def _old_gpu(device: int) -> Obstacle | None:
    major, minor = torch.cuda.get_device_capability(device)
    if (major, minor) >= OLDEST_GPU:
        return None
    return Obstacle(
        f"GPU {device} has compute capability {major}.{minor}, and Triton needs 7.0 or more",
        "Only a newer GPU can run the kernels",
    )


def _failed_launch(device: int) -> Obstacle | None:
    """A launch alone proves little if its files are in the cache, so look at the tools first."""
    try:
        compat = importlib.import_module("inbounds._compat.triton")
        if obstacle := _unwritable(compat.cache_folder()):
            return obstacle
        if compat.BUILDS_EACH_LAUNCHER and (obstacle := _missing_build_tools()):
            return obstacle
        with torch.cuda.device(device):
            importlib.import_module("inbounds.runtime.launch").launch_nothing()
    except Exception as error:
        if "CUDA error" in str(error) or isinstance(error, torch.OutOfMemoryError):
            raise  # the trouble is the program's own, and plain PyTorch would meet it too
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        return _missing_build_tools() or Obstacle(
            f"Triton could not launch an empty kernel ({type(error).__name__}: {first_line})",
            "Check that it is the `triton` that your torch asks for",
        )
    return None


def _unwritable(cache: str) -> Obstacle | None:
    try:
        os.makedirs(cache, exist_ok=True)
        tempfile.TemporaryFile(dir=cache).close()
    except OSError as error:
        return Obstacle(
            f"Triton cannot write to its cache, {cache} ({error.strerror})",
            "Set TRITON_CACHE_DIR to a folder that can be written to",
        )
    return None


def c_compiler() -> str | None:
    """The one that Triton would use."""
    chosen = os.environ.get("CC")
    return shutil.which(chosen) if chosen else shutil.which("gcc") or shutil.which("clang")


def _missing_build_tools() -> Obstacle | None:
    if c_compiler() is None:
        return Obstacle("Triton found no C compiler", "Install gcc, or set CC to a C compiler")
    if not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        return Obstacle("Python's header files are missing", "Install them, as with python3-dev")
    return None
