"""How Triton builds and keeps its files. Importing this imports Triton."""

import os
import tempfile
import traceback
from pathlib import Path

import triton

from inbounds._compat.probe import private

# Triton 3.6 builds a C launcher for each kernel. Later releases build one for all of them.
BUILDS_EACH_LAUNCHER = triton.__version__.startswith("3.6.")
_build = private("triton.runtime.build:_build")


def cache_folder() -> str:
    usual = os.environ.get("TRITON_CACHE_DIR") or os.path.expanduser("~/.triton/cache")
    return private("triton.knobs:cache.dir", usual)


def build_an_empty_extension() -> None:
    """Run the C compiler as Triton does, but past its cache. Raises what Triton would."""
    if _build is not None:
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "empty.c")).write_text("#include <Python.h>\n")
            _build("empty", str(source), folder, [], [], [], [])


def is_from_a_build(error: BaseException) -> bool:
    """Whether it was raised while Triton looked for the C compiler, or ran it."""
    frames = traceback.walk_tb(error.__traceback__)
    return _build is not None and any(frame.f_code is _build.__code__ for frame, _ in frames)
