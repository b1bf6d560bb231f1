"""Python runs this at start-up under `inbounds run`, in the script and in its child processes."""

import importlib.machinery
import importlib.util
import os
import sys


def _run_the_one_that_this_hides() -> None:
    others = [
        folder for folder in sys.path if not folder.endswith(os.path.join("patching", "site"))
    ]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


try:
    # The script may start another installation of Python, which has no inbounds to import.
    if sys.version_info >= (3, 10) and importlib.util.find_spec("inbounds"):
        from inbounds.patching import startup

        startup.patch_when_torch_arrives()
finally:
    _run_the_one_that_this_hides()
