"""Triton below `kernel[grid](...)`. Only code that launches kernels imports this."""

import functools
import os
from collections.abc import Callable
from typing import Any

import triton

from inbounds._compat.cuda import DriverKernel
from inbounds._compat.probe import private

# The releases whose launcher is known to take the arguments that `relauncher` gives it.
KNOWN_LAUNCHERS = ("3.6.", "3.7.", "3.8.")

INTERPRETED: bool = private(
    "triton.knobs:runtime.interpret", os.environ.get("TRITON_INTERPRET") == "1"
)
_SPECIAL_NEEDS = (
    "global_scratch_size",
    "profile_scratch_size",
    "launch_cooperative_grid",
    "launch_pdl",
    "instrumentation_mode",
)
_driver = private("triton.runtime.driver:driver")


def relauncher(compiled: Any) -> Callable[..., None] | None:
    """A function that launches what `kernel[grid](...)` returned again, or None if we know of none.

    It takes the number of programs, and then all the kernel's arguments in order. A tensor may be
    given by its address. It skips Triton's search for the compiled kernel, and its launch hooks.
    """
    if not triton.__version__.startswith(KNOWN_LAUNCHERS):
        return None
    try:
        launcher, metadata, handle = compiled.run, compiled.packed_metadata, compiled.function
        stream_of, device = _driver.active.get_current_stream, _driver.active.get_current_device()
    except AttributeError:  # as in the interpreter, which compiles nothing
        return None

    def relaunch(programs: int, *arguments: Any) -> None:
        launcher(programs, 1, 1, stream_of(device), handle, metadata, None, None, None, *arguments)

    return relaunch


def for_driver(compiled: Any) -> DriverKernel | None:
    """For a kernel that has a `relauncher`. None unless it is a plain one, on an NVIDIA GPU."""
    metadata, types = compiled.metadata, list(compiled.src.signature.values())
    if metadata.target.backend != "cuda" or metadata.num_ctas != 1:
        return None
    if any(getattr(metadata, name, None) for name in _SPECIAL_NEEDS):
        return None
    passed = tuple(position for position, kind in enumerate(types) if kind != "constexpr")
    if not all(str(types[position]).startswith(("*", "i32", "i64")) for position in passed):
        return None
    device = _driver.active.get_current_device()
    return DriverKernel(
        compiled=compiled,
        function=compiled.function,
        threads=32 * metadata.num_warps,
        shared_bytes=metadata.shared,
        passed=passed,
        null_parameters=2,  # two kinds of scratch memory
        device=device,
        current_stream=functools.partial(_driver.active.get_current_stream, device),
    )


def source_digest(function: Any) -> str:
    """Changes with the source of a Triton function, and of all that it calls."""
    return "" if INTERPRETED else function.cache_key
