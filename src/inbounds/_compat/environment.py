"""Asking for an environment variable on every call. `os.environ` takes a microsecond to say no."""

import functools
import os
from collections.abc import Callable

from inbounds._compat.probe import private

_encoded = private("os:environ._data")
_encode = private("os:environ.encodekey")


def quick_getter(name: str) -> Callable[[], object]:
    """A function whose result is true whenever the variable is set and not empty."""
    if _encoded is None or _encode is None:
        return functools.partial(os.environ.get, name)
    return functools.partial(_encoded.get, _encode(name))
