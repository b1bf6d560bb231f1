"""Whether Triton works here. Being installed is not enough: it builds files as it goes."""

import importlib
import importlib.util
import os
import shutil
import sysconfig
import tempfile
import threading
import warnings
from pathlib import Path
from typing import NamedTuple

import torch

from inbounds._base.backend_variable import VARIABLE
from inbounds._compat.compiler import never_compiled, run_while_tracing
from inbounds._compat.versions import OLDEST_TRITON, is_older, spelled

HAS_TRITON = importlib.util.find_spec("triton") is not None
OLDEST_GPU = (7, 0)

_INSTALL = "Install the version of `triton` that your torch asks for"
# Errors with these words come from the state of the program, and say nothing about Triton. To fall
# back for good on one of them would make a result's bits depend on how much memory was free.
_NOT_TRITONS_FAULT = (
    "CUDA error",
    "out of memory",
    "illegal memory access",
    "device-side assert",
    "stream is capturing",
)


class Obstacle(NamedTuple):
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}."


# For each GPU that has been tried, what keeps our kernels from running on it, if anything does.
tried: dict[int, Obstacle | None] = {}
_warned: set[Obstacle] = set()
_lock = threading.RLock()


@run_while_tracing
def works_on(device: int) -> bool:
    """Whether our kernels can run on this GPU. The first no for each cause comes with a warning."""
    obstacle = tried[device] if device in tried else obstacle_on(device)
    if obstacle is not None and obstacle not in _warned:
        _warn_once(obstacle)
    return obstacle is None


def _warn_once(obstacle: Obstacle) -> None:
    with _lock:
        if obstacle in _warned:
            return
        _warned.add(obstacle)
    warnings.warn(
        f"inbounds is using plain PyTorch, which is slower and needs more memory, because "
        f"{obstacle} `inbounds doctor` shows more, and {VARIABLE}=reference hides this warning.",
        RuntimeWarning,
        stacklevel=1,
    )


def obstacle_on(device: int) -> Obstacle | None:
    """What keeps our kernels from running on this GPU, if anything does. It is tried only once."""
    with _lock:
        if device not in tried:
            tried[device] = never_compiled(_try_out)(device)
        return tried[device]


@run_while_tracing
def missing_or_old() -> Obstacle | None:
    if not HAS_TRITON:
        return Obstacle("Triton is not installed", _INSTALL)
    try:
        version = importlib.import_module("triton").__version__
    except Exception as error:
        return Obstacle(f"Triton could not be imported ({summary(error)})", _INSTALL)
    if is_older(version, OLDEST_TRITON):
        return Obstacle(
            f"Triton is {version}, and the kernels need {spelled(OLDEST_TRITON)} or later",
            "That comes with torch 2.10 and later",
        )
    return None


def _try_out(device: int) -> Obstacle | None:
    if obstacle := missing_or_old():
        return obstacle
    if not torch.cuda.is_available() or device >= torch.cuda.device_count():
        return None  # a fake tensor, in a graph that is meant for another machine
    major, minor = torch.cuda.get_device_capability(device)
    if (major, minor) < OLDEST_GPU:
        return Obstacle(
            f"GPU {device} has compute capability {major}.{minor}, and Triton needs 7.0 or more",
            "Only a newer GPU can run the kernels",
        )

    try:
        build = importlib.import_module("inbounds._compat.triton_build")
        empty_kernel = importlib.import_module("inbounds.runtime.empty_kernel")
    except Exception as error:
        return Obstacle(f"Triton could not be imported ({summary(error)})", _INSTALL)

    # The launch alone proves little if its own files are in the cache from a better day.
    if obstacle := _unwritable(build.cache_folder()):
        return obstacle
    try:
        if build.BUILDS_EACH_LAUNCHER:
            build.build_an_empty_extension()
        with torch.cuda.device(device):
            empty_kernel.launch()
    except Exception as error:
        if build.is_from_a_build(error):
            return _failed_build(error)
        if any(words in str(error) for words in _NOT_TRITONS_FAULT):
            raise
        return Obstacle(
            f"Triton could not launch an empty kernel ({summary(error)})",
            f"{_INSTALL}, or set {VARIABLE}=triton to see the whole error",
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


def _failed_build(error: Exception) -> Obstacle:
    remedy = "Install gcc, or set CC to the path of a C compiler"
    if (compiler := c_compiler()) is None:
        if "CC" in os.environ:
            return Obstacle(f"CC is {os.environ['CC']!r}, and there is no such C compiler", remedy)
        return Obstacle("Triton found no C compiler", remedy)
    if not python_header().exists():
        return Obstacle(
            f"Triton needs Python's header files, and {python_header()} is missing",
            "Install them: on Debian and Ubuntu, the package is "
            f"python{sysconfig.get_python_version()}-dev",
        )
    return Obstacle(
        f"the C compiler, {compiler}, could not build Triton's launcher ({type(error).__name__})",
        "See what it printed, or set CC to the path of another",
    )


def c_compiler() -> str | None:
    """The one that Triton would use."""
    if "CC" in os.environ:
        return shutil.which(os.environ["CC"])
    return shutil.which("gcc") or shutil.which("clang")


def python_header() -> Path:
    """Where Triton has the compiler look for it."""
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")  # Debian's own
    return Path(sysconfig.get_path("include", scheme), "Python.h")


def summary(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}"
