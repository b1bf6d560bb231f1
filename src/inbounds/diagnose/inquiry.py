"""`diagnose`: the detectors in order, cheapest first, until one finds something."""

import math
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from inbounds._base import errors
from inbounds.diagnose.detectors import bad_index, bounds, drift, wrong_device
from inbounds.diagnose.guard import SIDES
from inbounds.diagnose.isolation import Kind
from inbounds.diagnose.probe.watcher import Watcher
from inbounds.diagnose.report import (
    BAD_INDEX,
    CRASH,
    DETECTORS,
    DRIFT,
    OUT_OF_BOUNDS,
    WRONG_DEVICE,
    Check,
    Finding,
    Report,
)
from inbounds.diagnose.runs import Failure, Run, Runner
from inbounds.diagnose.text import stack_lines

SECONDS, TIMEOUT = 20.0, 600.0
LOG_LINES = 10
SKIPPABLE = {"bounds": OUT_OF_BOUNDS, "drift": DRIFT}
NOTICE = (
    "The script will be run several times, and may be stopped midway. Whatever it writes or "
    "sends, it may do each time."
)
ENDED = ("not checked", "the search ends at a finding")
UNSETTLED = "a call failed, but replays did not trace that to one tensor"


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
    if not module and not Path(script).is_file():
        raise FileNotFoundError(f"`script` is {os.fspath(script)!r}, but there is no such file.")
    if not module and Path(script).suffix == ".ipynb":
        raise errors.ArgumentError(
            f"`script` is the notebook {os.fspath(script)!r}, but a Python file was expected. Save "
            "the code with %%writefile or `jupyter nbconvert --to script`, and pass that."
        )
    for name, limit in (("seconds", seconds), ("timeout", timeout)):
        if not 0 < limit < math.inf:
            raise errors.ArgumentError(f"`{name}` is {limit}. Pass a positive, finite number.")
    if steps is not None:
        errors.at_least("steps", 1, steps)
    skip = [skip] if isinstance(skip, str) else skip
    for name in skip:
        errors.one_of("skip", name, SKIPPABLE)

    shown = (*["-m"] * module, os.fspath(script), *map(str, args))
    command = shown if module else (str(Path(script).absolute()), *shown[1:])
    runner = Runner(command, seconds, steps, timeout, env or {}, progress or (lambda _: None))
    runner.progress(NOTICE)
    inquiry = _Inquiry(runner, {SKIPPABLE[name] for name in skip})
    finding = inquiry.search()
    if finding and finding.kind in DETECTORS:
        unsettled = [name for name, (_, detail) in inquiry.checks.items() if detail == UNSETTLED]
        inquiry.checks |= dict.fromkeys(unsettled, ENDED) | {finding.kind: ("found", "")}
    done = tuple(Check(name, *inquiry.checks[name]) for name in DETECTORS)
    notes = tuple(dict.fromkeys(inquiry.notes))
    return Report(shown, finding, done, notes, inquiry.error, tuple(runner.history))


class _Inquiry:
    def __init__(self, runner: Runner, left_out: set[str]) -> None:
        self.runner, self.left_out = runner, left_out
        self.checks = dict.fromkeys(DETECTORS, ENDED)  # until each is skipped or has run
        self.notes: list[str] = []
        self.error: str | None = None
        self.unexplained: Failure | None = None  # the first fault that no detector has claimed

    def search(self) -> Finding | None:
        first = self.runner.watch("wrong devices and bad indices", Watcher)
        self.notes += [event["what"] for event in first.events.get("unwatched", ())]
        if first.error and (not first.position.calls or first.outcome.kind == Kind.UNAVAILABLE):
            self._skip("the script did not get that far", *DETECTORS)
            self.error = _ending(first)
            return None
        if not first.position.calls:
            self._skip("no PyTorch call was seen", *DETECTORS)
            return None
        self._skip("left out on request", *self.left_out)
        finding = self._devices_and_indices(first) or self._bounds(first)
        if finding is None and self.unexplained:
            finding = _crash(self.unexplained)
        finding = finding or self._drift(first)
        if finding is None and first.error:
            self.error = _ending(first)
        return finding

    def _devices_and_indices(self, first: Run) -> Finding | None:
        failure, facts = first.failure, first.last("start")
        if not facts["gpu"]:
            self._skip("there is no CUDA GPU", WRONG_DEVICE, OUT_OF_BOUNDS)
        elif not first.last("end").get("gpu", True):
            reason = "the script's own process never used the GPU"
            self._skip(reason, WRONG_DEVICE, OUT_OF_BOUNDS)
        elif failure and (finding := wrong_device.explain(self.runner, failure)):
            return finding
        elif failure and failure.host and not failure.asserted:
            self._skip(UNSETTLED, WRONG_DEVICE)
        else:
            self._clear(first, WRONG_DEVICE)

        # An index that leads to an illegal access is left to the fences, which say where it leads.
        refused = failure and (failure.asserted or failure.exception)
        if failure and refused and (finding := bad_index.explain(self.runner, failure)):
            return finding
        if failure and not failure.exception:
            self.unexplained = failure
        if failure and (failure.integers or failure.asserted):
            self._skip(UNSETTLED, BAD_INDEX)
        else:
            self._clear(first, BAD_INDEX)
        return None

    def _bounds(self, first: Run) -> Finding | None:
        if self.checks[OUT_OF_BOUNDS] != ENDED or (first.failure and first.failure.asserted):
            return None
        runs = []
        for side in SIDES:
            run = self.runner.watch(f"guard pages {side} each tensor", bounds.Guarded, side)
            if finding := bounds.explain(self.runner, run, side):
                if first.failure is None:
                    self.notes.append("Without guard pages this did not crash.")
                return finding
            runs.append(run)
        for run in runs:
            # Guard pages align a tensor to 16 bytes only, which some kernels do not accept.
            fault = run.failure
            if fault and not fault.exception and "misaligned" not in fault.message:
                self.unexplained = self.unexplained or fault
            if run.error and (self.unexplained or run.error != first.error):
                self._skip(f"under guard pages the script failed: {run.error}", OUT_OF_BOUNDS)
                return None
        self._clear(min(runs, key=lambda run: run.position.calls), OUT_OF_BOUNDS)
        return None

    def _drift(self, first: Run) -> Finding | None:
        if self.checks[DRIFT] != ENDED:
            return None
        run = self.runner.watch("repeat calls and compare bits", drift.Repeats)
        self.notes += drift.notes(run)
        if finding := drift.explain(self.runner, run):
            return finding
        end, seed = run.last("end"), first.last("end").get("seed")
        if None not in (seed, end.get("seed")) and seed != end["seed"]:
            self.notes.append("The script gives PyTorch another seed in each run, so runs differ.")
        if "launch" in run.events:
            self.notes.append(
                "Raw kernels were checked for drift only where two runs fed them alike."
            )
        if run.error and run.error != first.error:
            self._skip(f"with calls repeated the script failed: {run.error}", DRIFT)
        else:
            self._clear(run, DRIFT, f", {end['repeated']:,} of them repeated" if end else "")
        return None

    def _skip(self, reason: str, *detectors: str) -> None:
        self.checks |= dict.fromkeys(detectors, ("not checked", reason))

    def _clear(self, run: Run, detector: str, more: str = "") -> None:
        limit = "timeout" if run.outcome.kind == Kind.TIMEOUT else run.last("end").get("limit")
        extent = "to the failure" if run.error else "to the end"
        if limit:
            extent = f"until `--{limit} {getattr(self.runner, limit):g}`"
            self.notes.append(f"Later calls were not seen. Raise `--{limit}` to look further.")
        calls = run.position.calls
        self.checks[detector] = ("clear", f"{calls:,} call{'s' * (calls != 1)}, {extent}{more}")


def _ending(run: Run) -> str:
    """The last lines that the script printed, and why it stopped."""
    log, stack = run.outcome.log, run.last("traceback").get("stack", ())
    if stack:  # the user's lines say more than the last frames, which are a library's or our own
        log = re.sub(r"^Traceback .*\n(?: .*\n)*", "", log, flags=re.MULTILINE)
    lines = log.splitlines()[-LOG_LINES:]
    if not any(f"{run.error}" in line for line in lines):
        lines.append(f"{run.error}")
    return "\n".join([*lines, *stack_lines(stack)])


def _crash(failure: Failure) -> Finding:
    where = "in" if failure.inside else "in code that is not watched, some time after"
    what = (
        f'The script fails ("{failure.message}") {where} call {failure.key[1]} of '
        f"{failure.key[0]}. No experiment traced that to one tensor."
    )
    remedy = "Run it under `compute-sanitizer`, which sees shared memory and each kernel's lines."
    return Finding(CRASH, None, failure.call, what, remedy, "The method (book/method.md)", False)
