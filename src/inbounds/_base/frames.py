"""Whose code a frame is running."""

import linecache
import os
import sys
import sysconfig
from collections.abc import Iterator
from types import FrameType

_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))


def package_of(frame: FrameType) -> str:
    if frame.f_code.co_filename.startswith("<inbounds"):  # a route, among another's globals
        return "inbounds"
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def callers(*skipped: str) -> Iterator[FrameType]:
    """This thread's frames, innermost first, without ours and those of the packages named."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if package_of(frame) not in ("inbounds", *skipped):
            yield frame
        frame = frame.f_back


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    is_installed = "site-packages" in file or "dist-packages" in file or file.startswith(_INSTALLED)
    return not is_installed and not file.startswith("<frozen") and package_of(frame) != "inbounds"


def line_of(frame: FrameType) -> str:
    """As "train.py:12: loss.backward()"."""
    file, number = frame.f_code.co_filename, frame.f_lineno
    shown = file.removeprefix(os.getcwd() + os.sep)
    return f"{shown}:{number}: {linecache.getline(file, number).strip()}".removesuffix(": ")
