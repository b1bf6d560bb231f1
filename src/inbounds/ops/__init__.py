"""A folder for each operator. Its `__init__` imports the public names, which registers it."""

import importlib
import pkgutil
from typing import Any


def load() -> dict[str, Any]:
    """Import every operator's folder, and return their public functions and classes by name."""
    importlib.import_module("inbounds._compat.versions").require_torch()
    public: dict[str, Any] = {}
    for entry in pkgutil.iter_modules(__path__):
        if entry.ispkg:
            folder = importlib.import_module(f"{__name__}.{entry.name}")
            public |= {name: getattr(folder, name) for name in folder.__all__}
    return public


# Last, because importing torch calls `load`: see `inbounds/__init__.py`.
import torch  # noqa: E402, F401
