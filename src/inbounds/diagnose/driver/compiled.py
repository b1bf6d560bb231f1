"""Ask whether a failure needs `torch.compile`, and which compiled region is enough to cause it."""

from collections.abc import Sequence

from inbounds.diagnose.driver.follow import SPARE_TICKS, went_wrong
from inbounds.diagnose.driver.runs import Run, Runner
from inbounds.diagnose.model.events import Died, Limit, RegionMet, Traceback, WeightsSpoiled
from inbounds.diagnose.model.findings import CallInfo, Finding
from inbounds.diagnose.model.plan import Follow, Window
from inbounds.diagnose.render import chapters

KIND = "compiled code"
FEWEST_TICKS = 100
TIME_ALLOWED = 3  # times what the compiled run took, where ticks are no measure


def regions(run: Run) -> list[RegionMet]:
    return list({met.region: met for met in run.all(RegionMet)}.values())


class Compilation:
    """Making one runs the control: the same again, with nothing compiled, and somewhat further."""

    def __init__(self, runner: Runner, failed: Run, checks_weights: bool) -> None:
        self._runner, self._failed, self._checks_weights = runner, failed, checks_weights
        self.control = self._run("run it with torch.compile off", [])

    def is_to_blame(self) -> bool:
        ticks = max((process.ticks for process in self._failed.processes), default=0)
        its_ticks = max((process.ticks for process in self.control.processes), default=0)
        got_past = self.control.limit in (None, Limit.STEPS) or its_ticks > ticks
        if not (_ticked_to_the_end(self._failed) or got_past):
            got_past = self.control.outcome.seconds > 2 * self._failed.outcome.seconds
        return got_past and not went_wrong(self.control)

    def finding(self) -> Finding:
        suspects = regions(self._failed)
        is_shown = len(suspects) == 1  # that these suspects alone make it fail
        while len(suspects) > 1:
            half = len(suspects) // 2
            is_shown = self._fails_with(suspects[:half])
            suspects = suspects[:half] if is_shown else suspects[half:]
        is_shown = is_shown or self._fails_with(suspects)
        return _finding(self._failed, suspects[0] if is_shown else None)

    def _fails_with(self, compiled: Sequence[RegionMet]) -> bool:
        purpose = f"compile {len(compiled)} of {len(regions(self._failed))} regions"
        return went_wrong(self._run(purpose, compiled))

    def _run(self, purpose: str, compiled: Sequence[RegionMet]) -> Run:
        follow = Follow(self._checks_weights, frozenset(met.region for met in compiled))
        if not _ticked_to_the_end(self._failed):
            seconds = TIME_ALLOWED * self._failed.outcome.seconds + 5
            return self._runner.follow(purpose, follow, seconds=seconds)

        # Compiled code hides some ticks, so the same moment has a higher number here.
        windows = {
            process.strand: Window(0, 2 * process.ticks + SPARE_TICKS)
            for process in self._failed.processes
        }
        return self._runner.follow(purpose, follow, windows)


def _ticked_to_the_end(run: Run) -> bool:
    """A loop that is compiled whole makes no ticks, so that only the clock can measure it."""
    last = [moments[-1] for moments in run.moments.values()]
    late = 0.9 * run.outcome.seconds - 5
    return any(moment.ticks >= FEWEST_TICKS and moment.time > late for moment in last)


def _finding(failed: Run, culprit: RegionMet | None) -> Finding:
    symptom = f'the script fails ("{failed.error}")'
    if spoiled := failed.last(WeightsSpoiled):
        symptom = spoiled.symptom
    what = f"With `torch.compile` on {symptom}, and with it off that goes away."
    remedy = (
        "Leave it uncompiled, or put `@torch.compiler.disable` on its parts to narrow it down. If "
        'it passes with `backend="aot_eager"`, the generated kernels are at fault: report that to '
        "PyTorch. A custom operator in it may declare wrong shapes, strides or mutations, which "
        "`torch.library.opcheck` finds."
    )

    ending = failed.last(Traceback) or failed.last(Died)
    related = [("fails at", ending.stack[0])] if ending and ending.stack else []
    call = None
    if culprit is None:
        names = ", ".join(f"`{met.region.name}`" for met in regions(failed))
        what += f" No one of its regions is enough: {names}."
    else:
        what += f" It is enough to compile `{culprit.region.name}`."
        stack = (culprit.site,) if culprit.site else ()
        call = CallInfo(culprit.region.name, "compiled region", stack, backward=False)
        if culprit.definition:
            related.insert(0, ("defined at", culprit.definition))

    return Finding(
        kind=KIND,
        tensor=None,
        call=call,
        what=what,
        remedy=remedy,
        chapter=chapters.YOUR_OWN_BUG,
        sure=culprit is not None,
        related=tuple(related),
        step=None if spoiled else failed.position.steps + 1,
        rank=ending.rank if ending else None,
    )
