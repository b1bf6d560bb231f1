"""Python runs this at start-up under `inbounds run`, in the script and in its child processes.

A child may be another installation of Python, of any age, which need not have inbounds.
"""

import importlib.machinery
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec

PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# As in `_compat.versions`, which cannot be imported before torch.
OLDEST_PYTHON, OLDEST_TORCH = (3, 10), (2, 4)


def _load(spec: "ModuleSpec | None") -> None:
    if spec and spec.loader:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _has_this_copy() -> bool:
    spec = importlib.util.find_spec("inbounds")
    return spec is not None and spec.origin == os.path.join(PACKAGE, "__init__.py")


def _has_too_old_a_torch() -> bool:
    from importlib import metadata  # slow to import, and only another installation needs it

    torch = next(iter(metadata.distributions(name="torch")), None)
    return torch is not None and tuple(map(int, torch.version.split(".")[:2])) < OLDEST_TORCH


def _patch_this_process() -> None:
    if sys.version_info < OLDEST_PYTHON or (not _has_this_copy() and _has_too_old_a_torch()):
        if importlib.util.find_spec("torch"):
            print(
                f"inbounds: {sys.executable} runs unpatched, and may not repeat. "
                "It needs Python 3.10 and torch 2.4, or later ones.",
                file=sys.stderr,
            )
        return
    if "inbounds" not in sys.modules:
        _load(importlib.machinery.PathFinder.find_spec("inbounds", [os.path.dirname(PACKAGE)]))

    from inbounds.patching import startup

    startup.patch_when_torch_arrives()


def _run_the_one_that_this_hides() -> None:
    others = [
        folder for folder in sys.path if not folder.endswith(os.path.join("patching", "site"))
    ]
    _load(importlib.machinery.PathFinder.find_spec("sitecustomize", others))


try:
    _patch_this_process()
finally:
    _run_the_one_that_this_hides()
