"""See what the user's lines allocate with no watched call: by NumPy, or in a loader's worker."""

import functools
import linecache
import sys
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

import numpy
import torch
from torch import Tensor

from inbounds.diagnose.detectors.unwritten.messages import Origin
from inbounds.diagnose.probe import places
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.lifetime import Role

OnAllocation = Callable[[Any, Origin], object]  # gets a tensor or an array

_ALLOCATORS = ((torch, "empty"), (torch, "empty_like"), (Tensor, "new_empty"))


def watch(context: Context, listener: OnAllocation) -> None:
    """PyTorch's functions are wrapped in workers only, as TorchScript knows them by identity."""
    _watch_numpy(listener)
    run = BaseProcess.run

    @functools.wraps(run)
    def run_watched(process: BaseProcess) -> None:
        if context.lifetime.role == Role.HELPER:
            for owner, name in _ALLOCATORS:
                setattr(owner, name, _announcing(getattr(owner, name), f"aten::{name}", listener))
        run(process)

    BaseProcess.run = run_watched  # type: ignore[assignment]


def _watch_numpy(listener: OnAllocation) -> None:
    """Only a line of the user's that calls it gets the wrapper. Numba knows it by identity."""
    members = vars(numpy)
    empty, look_up = members.pop("empty"), members["__getattr__"]
    wrapper = _announcing(empty, "numpy.empty", listener)

    def look_up_for_caller(name: str) -> Any:
        if name != "empty":
            return look_up(name)
        caller = sys._getframe(1)
        file = caller.f_code.co_filename
        is_call = places.is_users(file) and ".empty(" in linecache.getline(file, caller.f_lineno)
        return wrapper if is_call else empty

    members["__getattr__"] = look_up_for_caller


def _announcing(function: Callable[..., Any], name: str, listener: OnAllocation) -> Any:
    @functools.wraps(function)
    def allocate(*args: Any, **kwargs: Any) -> Any:
        allocated, caller = function(*args, **kwargs), sys._getframe(1)
        if places.is_users(caller.f_code.co_filename):
            line = places.site_of(
                (caller.f_code.co_filename, caller.f_lineno, caller.f_code.co_name)
            )
            listener(allocated, Origin(name, line, None, None))
        return allocated

    return allocate
