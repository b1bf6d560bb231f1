"""Python runs this at start-up under `inbounds run`, in the script and in its child processes.

It imports neither torch nor the package, so the script can still set variables before torch loads.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import runpy
import sys
from typing import Any

_HERE = os.path.dirname(__file__)


def _patch_when_torch_arrives() -> None:
    package = os.path.dirname(os.path.dirname(_HERE))
    when_imported = runpy.run_path(os.path.join(package, "_base", "imports.py"))["when_imported"]
    # Two steps, because the script may import inbounds first, and so torch from inside it.
    when_imported("torch", lambda _: importlib.import_module("inbounds"))
    when_imported(
        "inbounds", lambda _: importlib.import_module("inbounds.patching.startup").begin()
    )

    class Early:
        """The stand-in for DCNv4 must be there even if that is the script's first import."""

        def find_spec(self, name: str, path: object, target: object = None) -> Any:
            if name != "DCNv4" or "torch" in sys.modules:
                return None
            importlib.import_module("torch")
            return importlib.util.find_spec(name)

    sys.meta_path.insert(0, Early())


def _run_the_one_that_this_hides() -> None:
    others = [
        folder for folder in sys.path if not folder.endswith(os.path.join("patching", "site"))
    ]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


# The script may start another installation of Python, which has no inbounds to import.
if sys.version_info >= (3, 11) and importlib.util.find_spec("inbounds"):
    _patch_when_torch_arrives()
_run_the_one_that_this_hides()
