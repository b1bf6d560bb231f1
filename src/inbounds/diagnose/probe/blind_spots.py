"""Notice when a script does work where no observer can follow, so that the report can say so."""

import multiprocessing.process
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from inbounds.diagnose.model.events import BlindSpot
from inbounds.diagnose.probe import places

_CALL_USERS_CODE = ("torch.nn.parallel", "concurrent.futures", "multiprocessing.pool")


def install(notice: Callable[[BlindSpot], None]) -> None:
    def announce(owner: Any, name: str, spot: BlindSpot, matters: Callable[..., bool]) -> None:
        function = getattr(owner, name)

        @wraps(function)
        def announced(*args: Any, **kwargs: Any) -> Any:
            if matters(*args, **kwargs):
                notice(spot)
            return function(*args, **kwargs)

        setattr(owner, name, announced)

    announce(threading.Thread, "start", BlindSpot.THREADS, _may_compute)
    announce(multiprocessing.process.BaseProcess, "start", BlindSpot.PROCESSES, _is_no_loader)
    announce(subprocess.Popen, "__init__", BlindSpot.PROCESSES, _starts_python)
    announce(torch, "compile", BlindSpot.COMPILED_CODE, _is_enabled)


def _may_compute(thread: Any) -> bool:
    """Progress bars, queues and pinning have threads too, and need no mention."""
    target = thread._target or thread.run
    code = getattr(target, "__code__", None)
    module = getattr(target, "__module__", None) or ""
    return code is None or places.is_users(code.co_filename) or module.startswith(_CALL_USERS_CODE)


def _is_no_loader(process: Any) -> bool:
    return not (getattr(process._target, "__module__", None) or "").startswith("torch.utils.data")


def _starts_python(popen: Any, args: Any = (), *_: Any, **__: Any) -> bool:
    return isinstance(args, list | tuple) and list(args[:1]) == [sys.executable]


def _is_enabled(*_: Any, **options: Any) -> bool:
    return not options.get("disable")
