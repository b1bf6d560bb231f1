"""The deterministic routes, with the CPU standing in for CUDA where there is none."""

import contextlib
import functools
from dataclasses import replace

import pytest
import torch

import inbounds
from inbounds._compat.backend_flags import deterministic_algorithms
from inbounds.patching import routes
from inbounds.patching.repeatable import REPEATABLE
from inbounds.patching.rows import AtenRoute, resolve
from inbounds.runtime.backends import has_kernels
from tests.patching.helpers import always


def noting(row, reached):
    ours = resolve(row.ours)

    @functools.wraps(ours, assigned=())
    def note(*args, **kwargs):
        reached.add(row.target)
        return ours(*args, **kwargs)

    return replace(row, ours=note)


@contextlib.contextmanager
def switched_on(device, reached):
    """The targets of the rows that take a call are added to `reached`."""
    rows = [noting(r, reached) for r in REPEATABLE if getattr(r, "dispatch_key", "CUDA") == "CUDA"]
    with pytest.MonkeyPatch.context() as monkeypatch:
        if device == "cpu":
            rows = [replace(r, dispatch_key="CPU") if isinstance(r, AtenRoute) else r for r in rows]
            monkeypatch.setattr(has_kernels, "__code__", always.__code__)
        monkeypatch.setattr(routes, "ROUTES", rows)
        with inbounds.patch(), deterministic_algorithms():
            torch.set_deterministic_debug_mode("error")
            yield
