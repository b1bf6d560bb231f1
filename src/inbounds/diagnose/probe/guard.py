"""Guard pages: make every overrun of a CUDA tensor fault, at once and every time."""

import ctypes
import sys
import tempfile
from pathlib import Path

import torch

from inbounds._base import errors
from inbounds._base.native import BuildFailed, build_library
from inbounds.diagnose.model.plan import SIDES, Side
from inbounds.diagnose.probe import allocator_statistics, gpu, graphs


class GuardUnavailable(RuntimeError):
    """Guard pages cannot be turned on in this process."""

    __module__ = "inbounds.diagnose.guard"  # its released name, which logs and reports show


def guard_pages(side: Side = "after") -> None:
    """Place every CUDA tensor of this process against unmapped memory.

    Call it before the first CUDA tensor is made. It cannot be undone, and a fault ends the
    process's use of CUDA, so ``isolate(script, guard=side)`` is usually the better way in.

    Args:
        side: ``"after"`` catches accesses past a tensor's end, ``"before"`` those before its start.

    Raises:
        GuardUnavailable: without a CUDA GPU or a C compiler, or if CUDA is already in use.
    """
    install(side)


def install(side: Side) -> ctypes.CDLL:
    """Turn guard pages on, and return the allocator's library."""
    errors.one_of("side", side, SIDES)
    if sys.platform != "linux" or not gpu.present():
        raise GuardUnavailable("Guard pages need Linux and a CUDA GPU, and none was found.")
    if torch.cuda.is_initialized():
        raise GuardUnavailable(
            "CUDA is already in use, so its allocator cannot be replaced. Call guard_pages() "
            "first, or run the script through isolate(script, guard='after')."
        )
    with tempfile.TemporaryDirectory() as folder:  # once loaded, the file is not needed
        path = str(build(Path(folder)))
        gpu.use_allocator(path, f"allocate_guarded_{side}", "release_guarded")
        library = ctypes.CDLL(path)

    capturing = ctypes.c_int.in_dll(library, "capturing")
    graphs.on_capture(lambda under_way: setattr(capturing, "value", under_way))
    allocator_statistics.install(library)  # training scripts log them
    return library


def build(folder: Path) -> Path:
    """Compile the allocator into `folder`."""
    try:
        return build_library(Path(__file__).with_name("guard.c"), folder)
    except BuildFailed as error:
        raise GuardUnavailable(f"Guard pages need a C compiler, and {error}") from None
