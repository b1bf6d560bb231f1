"""See what the user's lines allocate in a `DataLoader`'s worker, whose calls are not watched."""

import functools
import sys
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

import torch
from torch import Tensor

from inbounds.diagnose.detectors.unwritten.messages import Origin
from inbounds.diagnose.probe import places
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.lifetime import Role

OnAllocation = Callable[[Tensor, Origin], object]

_ALLOCATORS = ((torch, "empty"), (torch, "empty_like"), (Tensor, "new_empty"))


def watch(context: Context, listener: OnAllocation) -> None:
    """The functions are wrapped in the workers only, since TorchScript knows them by identity."""
    run = BaseProcess.run

    @functools.wraps(run)
    def run_watched(process: BaseProcess) -> None:
        if context.lifetime.role == Role.HELPER:
            for owner, name in _ALLOCATORS:
                setattr(owner, name, _announcing(getattr(owner, name), name, listener))
        run(process)

    BaseProcess.run = run_watched  # type: ignore[assignment]


def _announcing(function: Callable[..., Tensor], name: str, listener: OnAllocation) -> Any:
    @functools.wraps(function)
    def allocate(*args: Any, **kwargs: Any) -> Tensor:
        tensor, caller = function(*args, **kwargs), sys._getframe(1)
        if places.is_users(caller.f_code.co_filename):
            line = places.site_of(
                (caller.f_code.co_filename, caller.f_lineno, caller.f_code.co_name)
            )
            listener(tensor, Origin(f"aten::{name}", line, None, None))
        return tensor

    return allocate
