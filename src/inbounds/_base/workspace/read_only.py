"""Where there is no overlay, Python's writes are refused, so that nothing is lost."""

import functools
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from inbounds._base.imports import when_imported

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# The audit events that change files, and which of their arguments are the paths.
_PATHS = {
    **dict.fromkeys(("os.chmod", "os.chown", "os.mkdir", "os.remove", "os.rmdir"), (0,)),
    **dict.fromkeys(("os.truncate", "os.utime", "shutil.rmtree", "sqlite3.connect"), (0,)),
    **dict.fromkeys(("os.link", "os.symlink"), (1,)),
    "open": (0,),
    "os.rename": (0, 1),
}


def refuse_writes(allowed: Sequence[str], temporary: Path) -> None:
    """For the rest of this process's life. Temporary files go to the given folder."""
    tempfile.tempdir = str(temporary)

    def check(path: Any) -> None:
        if not isinstance(path, str | bytes | os.PathLike) or path in (":memory:", os.devnull):
            return
        real = Path(os.path.realpath(os.fsdecode(path)))
        if not any(map(real.is_relative_to, ["/dev", "/proc", *allowed])):
            raise PermissionError(
                f"inbounds has no overlay here, so it does not let the script change {real}. "
                "Allow that with `--writable`, or on Linux install a C compiler."
            )

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event not in _PATHS or (event == "open" and not args[2] & _WRITING):
            return
        if event == "os.mkdir" and os.path.exists(args[0]):
            return
        if event in ("os.remove", "os.rmdir") and args[1] != -1:  # `rmtree`, which was checked
            return
        for position in _PATHS[event]:
            check(args[position])

    sys.addaudithook(audit)
    when_imported("torch.serialization", functools.partial(_check_saver, check, "save", "f"))
    when_imported(
        "safetensors", functools.partial(_check_saver, check, "serialize_file", "filename")
    )


def _check_saver(check: Callable[[Any], None], name: str, parameter: str, module: Any) -> None:
    """These write from C++ or Rust. The path is their second argument."""
    save = getattr(module, name)

    @functools.wraps(save)
    def checked(*args: Any, **kwargs: Any) -> Any:
        check(args[1] if len(args) > 1 else kwargs.get(parameter))
        return save(*args, **kwargs)

    setattr(module, name, checked)
