"""What each Python process of a run does first, for the few ways to a file that pass libc by."""

import functools
import os
import pkgutil
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from inbounds._base.imports import when_imported
from inbounds._base.workspace import read_only
from inbounds._base.workspace.janitor import VARIABLE

LARGE = 64 << 20  # bytes


def protect() -> None:
    workspace = Path(os.environ[VARIABLE])
    library, _, *writable = os.fsdecode((workspace / "settings").read_bytes()).split("\0")[:-1]
    if library:
        _adapt([str(workspace), *writable])
    elif str(Path("/").resolve()) not in writable:
        read_only.refuse_writes(allowed=[str(workspace), *writable], temporary=workspace / "run")


def call_at_start() -> None:
    """What the parent gave to `Workspace.run`."""
    setup = Path(os.environ[VARIABLE], "run/at_start").read_text("utf-8")
    function, _, argument = setup.partition("\n")
    if function:
        pkgutil.resolve_name(function)(argument)


def _adapt(ours: list[str]) -> None:
    def is_ours(path: Any) -> bool:
        return any(map(Path(_real(path)).is_relative_to, ours))

    when_imported("safetensors", _adapt_safetensors)
    when_imported("numpy", functools.partial(_adapt_numpy, is_ours))


def _real(path: Any) -> str:
    """Where the overlay has this file or folder. One that is not there keeps its name."""
    try:
        file = os.open(path, os.O_PATH)
    except OSError:
        return os.fsdecode(path)
    try:
        return os.readlink(f"/proc/self/fd/{file}")
    finally:
        os.close(file)


def _adapt_safetensors(safetensors: Any) -> None:
    """It writes a temporary file through libc, and then asks the kernel itself to rename that."""
    save = safetensors.serialize_file

    @functools.wraps(save)
    def saving(tensor_dict: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
        folder, name = os.path.split(os.fspath(filename))
        if os.path.isdir(folder or "."):
            os.utime(folder or ".")  # which moves the folder into the overlay
            filename = os.path.join(_real(folder or "."), name)
        return save(tensor_dict, filename, *args, **kwargs)

    safetensors.serialize_file = saving


def _adapt_numpy(is_ours: Callable[[Any], bool], numpy: ModuleType) -> None:
    """`memmap` opens for writing by default, which would copy a data set. Writes stay in memory."""
    new = numpy.memmap.__new__

    @functools.wraps(new)
    def mapping(
        kind: type, filename: Any, dtype: Any = numpy.uint8, mode: str = "r+", *args: Any, **kw: Any
    ) -> Any:
        is_file = isinstance(filename, str | os.PathLike) and os.path.isfile(filename)
        if mode in ("r+", "readwrite") and is_file and os.path.getsize(filename) > LARGE:
            mode = mode if is_ours(filename) else "c"
        return new(kind, filename, dtype, mode, *args, **kw)

    numpy.memmap.__new__ = staticmethod(mapping)
