"""Whose code a frame is running."""

import linecache
import os
import sys
import sysconfig
from collections.abc import Iterator
from types import FrameType

_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


def is_library(file: str) -> bool:
    """Whether it is Python's, ours or an installed package's, in whichever environment."""
    is_installed = "/site-packages/" in file or "/dist-packages/" in file
    return is_installed or file.startswith((*_INSTALLED, _OURS, "<frozen"))


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def package_of(frame: FrameType) -> str:
    if frame.f_code.co_filename.startswith("<inbounds"):  # a route, among another's globals
        return "inbounds"
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def callers(*skipped: str) -> Iterator[FrameType]:
    """This thread's frames, innermost first, without ours and those of the packages named."""
    for frame in outwards(sys._getframe(1)):
        if package_of(frame) not in ("inbounds", *skipped):
            yield frame


def is_users(frame: FrameType) -> bool:
    return not is_library(frame.f_code.co_filename) and package_of(frame) != "inbounds"


def line_of(frame: FrameType) -> str:
    """As "train.py:12: loss.backward()"."""
    file, number = frame.f_code.co_filename, frame.f_lineno
    shown = file.removeprefix(os.getcwd() + os.sep)
    return f"{shown}:{number}: {linecache.getline(file, number).strip()}".removesuffix(": ")
