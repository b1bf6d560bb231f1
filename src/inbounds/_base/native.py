"""Building one of the package's small C files on the user's machine."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path


class BuildFailed(RuntimeError):
    """The message names the compiler, and has what it printed."""


def build_library(source: Path, folder: Path) -> Path:
    """Compile a shared library into `folder`, with the C compiler that Triton needs anyway."""
    compiler = shlex.split(os.environ.get("CC", "")) or [_system_compiler()]
    library = folder / f"{source.stem}.so"
    flags = ["-O1", "-shared", "-fPIC", "-pthread", "-o", str(library), "-ldl"]
    try:
        subprocess.run([*compiler, str(source), *flags], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        detail = getattr(error, "stderr", None) or error
        raise BuildFailed(
            f"{compiler[0]!r} did not work. Install gcc or clang, or name one in CC.\n{detail}"
        ) from None
    return library


def _system_compiler() -> str:
    return next((name for name in ("cc", "gcc", "clang") if shutil.which(name)), "cc")
