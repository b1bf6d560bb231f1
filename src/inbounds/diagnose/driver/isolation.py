"""Run a script in a fresh interpreter and say how it ended."""

import os
from collections.abc import Mapping

from inbounds._base import errors, processes
from inbounds.diagnose.driver.outcome import Kind, Outcome, classify
from inbounds.diagnose.driver.target import Target
from inbounds.diagnose.model.plan import SIDES, Side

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
    target = Target.file(script, args)
    if timeout is not None and not timeout > 0:
        raise errors.ArgumentError(f"`timeout` is {timeout}. Pass a positive number of seconds.")
    if guard is not None:
        errors.one_of("guard", guard, SIDES)

    setup = processes.Setup(_GUARD_PAGES, guard) if guard else None
    return run_isolated(target, setup, env=env, timeout=timeout, cwd=cwd)


def run_isolated(
    target: Target,
    setup: processes.Setup | None,
    *,
    env: Mapping[str, object] | None,
    timeout: float | None,
    cwd: str | os.PathLike[str] | None = None,
) -> Outcome:
    """Every run goes through here, watched or not."""
    ended = processes.run(target.command, setup=setup, env=env, timeout=timeout, cwd=cwd)
    if ended.timed_out:
        kind, reason = Kind.TIMEOUT, f"still running after {timeout:g} s"
    else:
        kind, reason = classify(ended.returncode, ended.log)
    return Outcome(kind, reason, ended.returncode, ended.seconds, ended.log)
