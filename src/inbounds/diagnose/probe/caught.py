"""Notice an error that is caught and logged. Many scripts do that, and then exit with status 0."""

import functools
import threading
import traceback
from collections.abc import Callable
from typing import Any


def watch(on_logged: Callable[[BaseException], None]) -> None:
    """Loggers all format an error with `TracebackException`. A thread's is printed without it."""
    begin = traceback.TracebackException.__init__
    print_for_thread = threading.excepthook

    @functools.wraps(begin)
    def beginning(*args: Any, **kwargs: Any) -> None:
        error = args[2] if len(args) > 2 else None
        is_a_cause = "_seen" in kwargs  # of the one that is being logged
        if isinstance(error, Exception) and not is_a_cause:
            on_logged(error)
        begin(*args, **kwargs)

    def printing_for_thread(arguments: threading.ExceptHookArgs) -> None:
        if isinstance(arguments.exc_value, Exception):
            on_logged(arguments.exc_value)
        print_for_thread(arguments)

    traceback.TracebackException.__init__ = beginning  # type: ignore[method-assign]
    threading.excepthook = printing_for_thread
