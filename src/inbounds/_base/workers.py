"""Act at the start and the end of each `multiprocessing` child, however it was started.

Such a child runs no `atexit` function, and a forked one no `sitecustomize`.
"""

import contextlib
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from inbounds._base.imports import when_imported

_START, _IDENTITY = "_bootstrap", "_identity"  # private to `multiprocessing`

# The child's number among its parent's children, after those of its ancestors.
Identity = tuple[int, ...]
Around = Callable[[Identity], contextlib.AbstractContextManager[object]]
AroundProcess = Callable[[Any, Identity], contextlib.AbstractContextManager[object]]

_arounds: list[AroundProcess] = []


def around_each_worker(around: Around) -> Callable[[], None]:
    """Each child's work runs inside `with around(identity)`. Returns a way to cancel."""
    return around_each_process(lambda _, identity: around(identity))


def around_each_process(around: AroundProcess) -> Callable[[], None]:
    """The same, for a function that needs the `Process` object too."""
    _watch()
    _arounds.append(around)
    return functools.partial(_arounds.remove, around)


@functools.cache
def _watch() -> None:
    when_imported("multiprocessing.process", _wrap)


def _wrap(module: ModuleType) -> None:
    start = getattr(module.BaseProcess, _START)

    @functools.wraps(start)
    def start_within(process: Any, *args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as stack:
            for around in tuple(_arounds):
                stack.enter_context(around(process, getattr(process, _IDENTITY)))
            return start(process, *args, **kwargs)

    setattr(module.BaseProcess, _START, start_within)
