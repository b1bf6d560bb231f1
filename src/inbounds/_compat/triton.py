"""Triton below `kernel[grid](...)`. Only code that launches kernels imports this."""

import os
from collections.abc import Callable
from typing import Any

import triton

from inbounds._compat.probe import private

# The releases whose launcher is known to take the arguments that `relauncher` gives it.
KNOWN_LAUNCHERS = ("3.6.", "3.7.", "3.8.")

INTERPRETED: bool = private(
    "triton.knobs:runtime.interpret", os.environ.get("TRITON_INTERPRET") == "1"
)
# Before 3.7, a C compiler is needed for each new kernel, and not only for the very first.
BUILDS_EACH_LAUNCHER = triton.__version__.startswith("3.6.")
_driver = private("triton.runtime.driver:driver")


def cache_folder() -> str:
    usual = os.environ.get("TRITON_CACHE_DIR") or os.path.expanduser("~/.triton/cache")
    return private("triton.knobs:cache.dir", usual)


def relauncher(compiled: Any, programs: int) -> Callable[..., None] | None:
    """A function that launches what `kernel[grid](...)` returned again, or None if we know of none.

    It takes all the kernel's arguments in order, with addresses for tensors. It skips Triton's
    search for the compiled kernel, and its profiler's hooks.
    """
    if not triton.__version__.startswith(KNOWN_LAUNCHERS):
        return None
    try:
        launcher, metadata, handle = compiled.run, compiled.packed_metadata, compiled.function
        stream_of, device = _driver.active.get_current_stream, _driver.active.get_current_device()
    except AttributeError:  # as in the interpreter, which compiles nothing
        return None

    def relaunch(*arguments: Any) -> None:
        launcher(programs, 1, 1, stream_of(device), handle, metadata, None, None, None, *arguments)

    return relaunch
