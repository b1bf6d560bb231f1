"""Run a script in a fresh interpreter and say how it ended."""

import os
from collections.abc import Mapping
from pathlib import Path

from inbounds._base import errors, processes
from inbounds.diagnose.driver.outcome import Kind, Outcome, judge
from inbounds.diagnose.model.plan import SIDES, Side

__all__ = ["Kind", "Outcome", "isolate"]  # as released

_GUARD_PAGES = "inbounds.diagnose.probe.guard:guard_pages"


def isolate(
    script: str | os.PathLike[str],
    *args: object,
    env: Mapping[str, object] | None = None,
    timeout: float | None = 300,
    guard: Side | None = None,
    cwd: str | os.PathLike[str] | None = None,
) -> Outcome:
    """Run a Python script in a process of its own, so that its crash cannot hurt this one.

    Whatever the script started in its process group is ended when it ends, when time runs out, and
    on Ctrl-C. It has no standard input.

    Args:
        script: the file to run, with this interpreter.
        *args: its arguments. Each is passed as ``str(argument)``; no shell is involved.
        env: variables to add to this process's environment. A value of None removes one.
        timeout: the time limit in seconds, or None for no limit.
        guard: run it under :func:`guard_pages`, with this side.
        cwd: its working directory.

    Raises:
        FileNotFoundError: if there is no such script.
    """
    if not Path(script).is_file():
        raise FileNotFoundError(f"`script` is {os.fspath(script)!r}, but there is no such file.")
    if timeout is not None and not timeout > 0:
        raise errors.ArgumentError(f"`timeout` is {timeout}. Pass a positive number of seconds.")
    if guard is not None:
        errors.one_of("guard", guard, SIDES)

    setup = processes.Setup(_GUARD_PAGES, guard) if guard else None
    argv = processes.under_child([str(Path(script).absolute()), *map(str, args)], setup)
    return judge(processes.run(argv, env=env, timeout=timeout, cwd=cwd), timeout)
