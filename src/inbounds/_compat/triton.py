"""Triton below `kernel[grid](...)`. Only code that launches kernels imports this."""

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

import triton

from inbounds._compat.cuda import DriverKernel
from inbounds._compat.probe import private

# The releases whose kernels are known to take the parameters that `for_driver` lists.
KNOWN_RELEASES = ("3.6.", "3.7.", "3.8.")

INTERPRETED: bool = private(
    "triton.knobs:runtime.interpret", os.environ.get("TRITON_INTERPRET") == "1"
)
RUNS_ON_THE_CPU = INTERPRETED
_SPECIAL_NEEDS = (
    "global_scratch_size",
    "profile_scratch_size",
    "launch_cooperative_grid",
    "launch_pdl",
    "instrumentation_mode",
)
_driver = private("triton.runtime.driver:driver")
_compile_module = private("triton.runtime.build:compile_module_from_src")


def is_known() -> bool:
    """Whether kernels are compiled, by a release that we can go below."""
    has_all = None not in (_driver, _compile_module)
    return has_all and not INTERPRETED and triton.__version__.startswith(KNOWN_RELEASES)


def compile_ahead(function: Any, arguments: dict[str, Any]) -> None:
    """Do all that the first launch of a kernel would, but launch. Any thread may call this."""
    function.warmup(grid=(1,), **arguments).run  # noqa: B018 - it builds the launcher


def for_driver(compiled: Any) -> DriverKernel | None:
    """For what `kernel[grid](...)` returned. None unless it is a plain one, on an NVIDIA GPU."""
    if compiled is None or not is_known():
        return None
    metadata = compiled.metadata
    if metadata.target.backend != "cuda" or metadata.num_ctas != 1:
        return None
    if any(getattr(metadata, name, None) for name in _SPECIAL_NEEDS):
        return None
    passed = {name: kind for name, kind in compiled.src.signature.items() if kind != "constexpr"}
    if not all(str(kind).startswith(("*", "i32", "i64")) for kind in passed.values()):
        return None
    return DriverKernel(
        compiled=compiled,
        function=compiled.function,
        threads=32 * metadata.num_warps,
        shared_bytes=metadata.shared,
        parameters=tuple(passed),
        null_parameters=2,  # two kinds of scratch memory
        device=_driver.active.get_current_device(),
    )


def stream_getter() -> Callable[[int], int]:
    """The function that gives a GPU's current stream, as the driver knows it."""
    return _driver.active.get_current_stream


def build_extension(source: str, name: str) -> ModuleType:
    """Compile and import a Python extension in C, and keep it in Triton's cache."""
    return _compile_module(src=source, name=name, libraries=["dl"])


def source_digest(function: Any) -> str:
    """Changes with the source of a Triton function, and of all that it calls."""
    return "" if INTERPRETED else function.cache_key
