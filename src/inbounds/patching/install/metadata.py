"""A stand-in's version, for code that asks Python's packaging tools for it."""

import functools
import os
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from typing import Any

from inbounds._base.imports import when_imported


class Distribution(metadata.Distribution):
    """For `importlib.metadata`."""

    def __init__(self, name: str, version: str) -> None:
        self._text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(path)


def tell_pkg_resources(name: str, version: str, undo: ExitStack) -> None:
    """That older tool asks no finder. It keeps a list, which it makes when it is imported."""
    undo.callback(when_imported("pkg_resources", functools.partial(_add, name, version, undo)))


def _add(name: str, version: str, undo: ExitStack, pkg_resources: Any) -> None:
    known = pkg_resources.working_set.by_key
    distribution = pkg_resources.Distribution(project_name=name, version=version)
    if known.setdefault(distribution.key, distribution) is distribution:
        undo.callback(known.pop, distribution.key, None)
