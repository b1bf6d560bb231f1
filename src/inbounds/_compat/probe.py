"""Looking up a private name, which any release of its library may have changed."""

import pkgutil
from typing import Any

# Each name that was looked up, and whether it was there.
found: dict[str, bool] = {}


def private(name: str, fallback: Any = None) -> Any:
    """The object at "module:attribute.attribute", or `fallback` if there is none."""
    try:
        value = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        found[name] = False
        return fallback
    found[name] = True
    return value
