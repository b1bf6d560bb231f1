"""`inbounds run`: an environment in which every Python process patches itself.

Nothing here imports torch until the script does, so the script can still set variables first.
"""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from inbounds._base.imports import when_imported
from inbounds.patching.routes import ROUTES
from inbounds.patching.rows import ModuleRoute
from inbounds.patching.switch import patch

DETERMINISTIC = "INBOUNDS_DETERMINISTIC"


def environment(deterministic: bool) -> dict[str, str]:
    """The variables under which Python runs `site/sitecustomize.py` as it starts."""
    variables = dict(os.environ)
    folders = (os.path.join(os.path.dirname(__file__), "site"), variables.get("PYTHONPATH"))
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    if deterministic:
        variables[DETERMINISTIC] = "1"
        variables.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    return variables


def patch_when_torch_arrives() -> None:
    """Turn the switch on at the end of `import torch`.

    That may be in the middle of importing one of our own modules. So each package whose modules
    `patch` needs imports torch before anything else.
    """
    when_imported("torch", _begin)
    sys.meta_path.insert(0, _TorchBeforeStandIns())


def _begin(torch: ModuleType) -> None:
    patch()
    if os.environ.get(DETERMINISTIC):
        torch.use_deterministic_algorithms(True)
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False


class _TorchBeforeStandIns:
    """A finder, so that a stand-in is there even if it is the script's first import."""

    names = frozenset(route.target for route in ROUTES if isinstance(route, ModuleRoute))

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.names or "torch" in sys.modules:
            return None
        importlib.import_module("torch")
        return importlib.util.find_spec(name)
