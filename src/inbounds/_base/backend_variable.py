"""The environment variable that chooses a backend. Commands check it without importing torch."""

import os
from typing import Literal, get_args

from inbounds._base.errors import ArgumentError

Backend = Literal["auto", "triton", "reference"]
BACKENDS = get_args(Backend)
VARIABLE = "INBOUNDS_BACKEND"


def chosen_by_environment() -> str:
    """What "auto" stands for with CUDA tensors."""
    backend = os.environ.get(VARIABLE) or "auto"
    if backend not in BACKENDS:
        raise ArgumentError(
            f"The environment variable {VARIABLE} is {backend!r}, which is not a backend. Set it "
            f"to one of {', '.join(map(repr, BACKENDS))}, or unset it."
        )
    return backend
