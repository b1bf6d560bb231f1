"""Watch the script's threads: name each as every run will, and let one make a call at a time."""

import concurrent.futures
import functools
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

from inbounds.diagnose.probe.lifetime import joined

PATIENCE = 2.0  # seconds to wait for another thread's call, which may be waiting for this thread
# Their threads only pass tensors on, at times that differ from run to run.
_PLUMBING = ("torch.utils.data", "multiprocessing.queues", "multiprocessing.resource_sharer")


class ThreadState(threading.local):
    busy = False  # inside a call, or in our own code
    name: str | None = None  # empty in the main thread. None if Python did not start it

    def __init__(self) -> None:
        self.children: Counter[str] = Counter()

    def name_child(self, kind: str) -> str:
        self.children[kind] += 1
        return joined(self.name or "", f"{kind} {self.children[kind]}")


class Turns:
    """A lock that gives way rather than hang. Observers and the blame for a fault rely on it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken = 0
        self._given_up_on = -1

    def take(self) -> bool:
        """If true, `give_back` must follow."""
        while not self._lock.acquire(blocking=False):
            turn = self._taken
            if turn == self._given_up_on:
                return False
            if self._lock.acquire(timeout=PATIENCE):
                break
            if turn == self._taken:
                self._given_up_on = turn
        self._taken += 1
        return True

    def give_back(self) -> None:
        self._lock.release()


def watch(
    state: ThreadState,
    on_start: Callable[[], Callable[[], object]],
    on_error: Callable[[Exception], None],
) -> None:
    """Call these in each thread that is started from now on, outside a call.

    `on_start` returns what to call when the thread ends.
    """
    start = threading.Thread.start
    submit: Callable[..., Any] = concurrent.futures.ThreadPoolExecutor.submit

    def run_thread(name: str, run: Callable[[], None]) -> None:
        state.name = name
        on_end = on_start()
        try:
            run()
        except Exception as error:
            on_error(error)
            raise
        finally:
            on_end()

    def run_task(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        state.name, state.children = name, Counter()
        return function(*args, **kwargs)

    @functools.wraps(start)
    def starting(thread: Any) -> None:
        target = getattr(thread, "_target", None) or thread.run
        is_plumbing = (getattr(target, "__module__", None) or "").startswith(_PLUMBING)
        if is_plumbing or state.busy:
            thread.run = functools.partial(_run_unwatched, state, thread.run)
        else:
            name = state.name_child(f"thread {getattr(target, '__name__', type(target).__name__)}")
            thread.run = functools.partial(run_thread, name, thread.run)
        start(thread)

    @functools.wraps(submit)
    def submitting(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Which of a pool's threads takes a task is left to chance, so the task has the name."""
        return submit(pool, run_task, state.name_child("task"), function, *args, **kwargs)

    threading.Thread.start = starting  # type: ignore[assignment]
    concurrent.futures.ThreadPoolExecutor.submit = submitting  # type: ignore[method-assign]


def _run_unwatched(state: ThreadState, run: Callable[[], None]) -> None:
    state.busy = True
    run()
