"""`inbounds repeat`: does a training run give the same bits twice?

In each of the script's processes, `hooks` has `recorder` write a *trace*: digests of what every
optimizer step saw. The parent, which never imports torch, starts the runs (`runs`), compares their
traces (`comparison`), and keeps one for later (`record`).
"""

import functools
import importlib

from inbounds._base.imports import when_imported


def begin(folder: str) -> None:
    """Called in every Python process of a run, before its own code."""
    when_imported("torch", functools.partial(_record, folder))


def _record(folder: str, torch: object) -> None:
    importlib.import_module("inbounds.repeat.hooks").start(folder)
