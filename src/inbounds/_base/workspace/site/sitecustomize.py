"""Python runs this at start-up in every process of a run, whichever installation it is."""

import importlib.machinery
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec

HERE = os.path.dirname(os.path.abspath(__file__))


def _load(spec: "ModuleSpec | None") -> None:
    if spec and spec.loader:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _run_the_one_that_this_hides() -> None:
    """This folder is off the path meanwhile, so that the other cannot come back here."""
    position = sys.path.index(HERE)
    sys.path.remove(HERE)
    try:
        _load(importlib.machinery.PathFinder.find_spec("sitecustomize"))
    finally:
        sys.path.insert(position, HERE)


if sys.version_info >= (3, 10) and "INBOUNDS_WORKSPACE" in os.environ:
    # The parent's copy of the package, which this installation need not have.
    _around = os.path.normpath(os.path.join(HERE, "..", "..", "..", ".."))
    if "inbounds" not in sys.modules:
        _load(importlib.machinery.PathFinder.find_spec("inbounds", [_around]))
    _inside = importlib.import_module("inbounds._base.workspace.inside")
    _inside.protect()
    try:
        _run_the_one_that_this_hides()
    finally:
        _inside.call_at_start()
else:
    _run_the_one_that_this_hides()
