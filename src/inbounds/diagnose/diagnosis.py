"""`diagnose`: validate the arguments, and hand the table of detectors to the search."""

import os
import sys
from collections.abc import Callable, Collection, Mapping

from inbounds._base import errors
from inbounds.diagnose.detectors.table import DETECTORS
from inbounds.diagnose.driver.runs import Limits, Runner
from inbounds.diagnose.driver.search import search
from inbounds.diagnose.driver.target import Target
from inbounds.diagnose.report import Report

SECONDS = 20.0
TIMEOUT = 600.0
SKIPPABLE = {detector.skip_name: detector for detector in DETECTORS if detector.skip_name}
NOTICE = (
    "The script will be run several times, and may be stopped midway. Whatever it writes or "
    "sends, it may do each time."
)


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
) -> Report:
    """Name the offending tensor in a script, by running it several times in fresh processes.

    Args:
        script: the file to run, unmodified, with this interpreter and in this directory.
        *args: its arguments. Each is passed as ``str(argument)``; no shell is involved.
        module: take ``script`` as a module's name, as ``python -m`` does.
        seconds: stop each run this long after it began to use the GPU.
        steps: stop each run after this many optimizer steps.
        timeout: stop each run this long after it started, whatever it is doing.
        skip: detectors to leave out: ``"bounds"``, ``"drift"`` or both.
        env: variables to add to the script's environment. A value of None removes one.
        progress: called with a line of text before each run. None is silent.

    Raises:
        FileNotFoundError: if there is no such script.
    """
    target = Target.module(script, args) if module else Target.script(script, args)
    limits = Limits(seconds, steps, timeout)
    skip = [skip] if isinstance(skip, str) else skip
    for name in skip:
        errors.one_of("skip", name, SKIPPABLE)

    runner = Runner(target, limits, env or {}, progress or (lambda _: None))
    runner.progress(NOTICE)
    return search(runner, DETECTORS, skipped=[SKIPPABLE[name] for name in skip])
