"""`diagnose`: validate the arguments, and hand the table of detectors to the search."""

import dataclasses
import os
import sys
from collections.abc import Callable, Collection, Mapping

from inbounds._base import errors
from inbounds._base.targets import Target
from inbounds._base.workspace.folder import opened
from inbounds.diagnose.detectors.table import DETECTORS
from inbounds.diagnose.driver.runs import Limits, Runner
from inbounds.diagnose.driver.search import search
from inbounds.diagnose.report import Report
from inbounds.diagnose.repro.write import checked_folder, hand_on

SECONDS = 20.0
TIMEOUT = 600.0
SKIPPABLE = {detector.skip_name: detector for detector in DETECTORS if detector.skip_name}
NOTICE = "The script will be run several times, and may be stopped midway."


def _show(message: str) -> None:
    print(f"inbounds: {message}", file=sys.stderr, flush=True)


def diagnose(
    script: str | os.PathLike[str],
    *args: object,
    module: bool = False,
    seconds: float = SECONDS,
    steps: int | None = None,
    timeout: float = TIMEOUT,
    skip: Collection[str] = (),
    env: Mapping[str, object] | None = None,
    progress: Callable[[str], object] | None = _show,
    command: bool = False,
    follow: float | None = None,
    strict: bool = False,
    writable: Collection[str | os.PathLike[str]] = (),
    repro: str | os.PathLike[str] | None = None,
) -> Report:
    """Name the offending tensor in a script, by running it several times in fresh processes.

    Every run starts from the files as they are now, and leaves them so.

    Args:
        script: the file, notebook or folder to run, unmodified, with this interpreter.
        *args: its arguments. Each is passed as ``str(argument)``; no shell is involved.
        module: take ``script`` as a module's name, as ``python -m`` does.
        seconds: stop each run this long after it began to use the GPU.
        steps: stop each run after this many optimizer steps.
        timeout: stop each run this long after it started, whatever it is doing.
        skip: detectors to leave out: any of ``"bounds"``, ``"overflow"``, ``"freed"``,
            ``"unwritten"``, ``"nan"`` and ``"drift"``.
        env: variables to add to the script's environment. A value of None removes one.
        progress: called with a line of text before each run, and during a long one. None is silent.
        command: take ``script`` as any program, such as ``"torchrun"``.
        follow: how long to follow the script at full speed, if a time limit cut the watching short.
            By default ``timeout``. With 0 it is not followed.
        strict: make ``exit_code`` 3 if anything was unchecked or cut short.
        writable: files and folders that the script may really change.
        repro: a folder for a short script and its tensors, which fail as the finding's call does.

    Raises:
        FileNotFoundError: if there is no such script.
    """
    if module and command:
        raise errors.ArgumentError("`module` and `command` are both set. Pass one of them.")
    make_target = Target.module if module else Target.command if command else Target.script
    target = make_target(script, args)
    limits = Limits(seconds, steps, timeout, follow)
    skip = [skip] if isinstance(skip, str) else skip
    for name in skip:
        errors.one_of("skip", name, SKIPPABLE)
    folder = None if repro is None else checked_folder(repro)

    with opened([writable] if isinstance(writable, str | os.PathLike) else writable) as workspace:
        runner = Runner(target, limits, env or {}, progress or (lambda _: None), workspace)
        runner.progress(f"{NOTICE} {workspace.notice()}")
        report = search(runner, DETECTORS, skipped=[SKIPPABLE[name] for name in skip])
        handed_on = hand_on(runner, report, folder) if folder else None
        runs = tuple(runner.history)
        return dataclasses.replace(report, runs=runs, strict=strict, repro=handed_on)
