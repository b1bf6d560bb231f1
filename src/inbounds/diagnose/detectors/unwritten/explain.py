"""Run the script with poison in its fresh memory and with zeros, and compare what it gets out."""

import math
from dataclasses import dataclass

from inbounds.diagnose.detectors.unwritten.messages import (
    FillFreshMemory,
    FollowFreshMemory,
    FreshMemoryUsed,
    Origin,
    PoisonHandedOver,
    PoisonMet,
    Taken,
    Use,
)
from inbounds.diagnose.driver.detector import (
    Clear,
    Detector,
    Evidence,
    Found,
    Stage,
    Unchecked,
    Verdict,
)
from inbounds.diagnose.driver.runs import Run, Runner
from inbounds.diagnose.model.findings import Finding, Site
from inbounds.diagnose.render import chapters
from inbounds.diagnose.render.rows import place

ORIGINS_TRIED = 4  # at most so many get a trial of their own
ROUNDING = 1e-3  # two values that are closer than this may differ by their order of summation


@dataclass(frozen=True)
class Effect:
    """What poison does to a run, and zeros do not."""

    words: str
    site: Site | None
    signature: object  # equal in two trials that go wrong in the same way
    is_failure: bool = False
    finite: Taken | None = None  # the control's values, if the trial's are finite but others


def explain(evidence: Evidence) -> Verdict:
    runner, first_run = evidence.runner, evidence.first_run
    if not first_run.last(FreshMemoryUsed):
        return Clear(first_run)

    trial = runner.run("poison fresh memory", [FillFreshMemory(poison=True)])
    evidence.notes += _notes(trial)
    not_finite = any(taken.not_finite for taken in trial.all(Taken))
    if not (trial.last(PoisonMet) or trial.error or not_finite):
        return Clear(trial)

    control = _control(runner)
    effect = _effect(trial, control)
    if effect is None:
        if trial.error and trial.error != first_run.error:
            return Unchecked(f"with fresh memory filled the script failed: {trial.error}")
        return Clear(trial)
    if effect.finite and not _agree_until(effect.finite, control, _control(runner)):
        return Unchecked("unwritten elements are passed on, and the results vary in any case")

    finding, by_kernel = _trace(runner, trial, control, effect)
    if finding is None:
        return Unchecked("a run with poison in fresh memory went wrong once, and not again")
    # A kernel that overruns one tensor may come upon the poison in its neighbour.
    return Found(finding, unless_explained=by_kernel and not effect.is_failure)


def _control(runner: Runner) -> Run:
    return runner.run("put zeros in fresh memory", [FillFreshMemory(poison=False)])


def _effect(trial: Run, control: Run) -> Effect | None:
    gets_further = control.error is None or control.position.calls > trial.position.calls
    if trial.error and gets_further:
        failure = trial.failure
        stack = failure.call.stack if failure and failure.call else ()
        message = failure.message if failure else trial.error
        where = failure.call_id if failure else trial.position.calls
        words = f'the script fails ("{message}")'
        return Effect(words, stack[0] if stack else None, where, is_failure=True)

    usual = {taken.moment: taken for taken in control.all(Taken)}
    pairs = [(taken, usual[taken.moment]) for taken in trial.all(Taken) if taken.moment in usual]
    for taken, expected in pairs:
        if taken.not_finite and not expected.not_finite:
            return Effect(f"{taken.what} turns NaN", taken.site, taken.moment)
    for taken, expected in pairs:
        if not math.isclose(taken.checksum, expected.checksum, rel_tol=ROUNDING):
            return Effect(f"{taken.what} changes", taken.site, taken, finite=expected)
    return None


def _agree_until(last: Taken, control: Run, again: Run) -> bool:
    """Whether two controls give the very same values, as far as this one."""
    taken = [t for t in control.all(Taken) if t.moment[0].strand == last.moment[0].strand]
    return set(taken[: taken.index(last) + 1]) <= set(again.all(Taken))


def _trace(runner: Runner, trial: Run, control: Run, effect: Effect) -> tuple[Finding | None, bool]:
    """Poison one origin at a time. Also tells whether a kernel outside PyTorch had a part."""
    origins = list(dict.fromkeys(met.origin for met in reversed(trial.all(PoisonMet))))
    for only in (*origins[:ORIGINS_TRIED], None):
        purpose = "poison one allocation alone" if only else "poison all fresh memory again"
        again = runner.run(purpose, [FillFreshMemory(poison=True, only=only)])
        repeated = _effect(again, control)
        if repeated is None or repeated.signature != effect.signature:
            continue

        meetings = again.all(PoisonMet)
        by_kernel = not meetings or any(met.use != Use.READ for met in meetings)
        return _finding(meetings, effect, sure=only is not None), by_kernel
    return None, False


def _finding(meetings: list[PoisonMet], effect: Effect, sure: bool) -> Finding:
    shown = f"With poison there {effect.words}, and with zeros it does not."
    related = [("shows at", effect.site)] if effect.site else []
    if not meetings:
        what = f"The script depends on what fresh memory holds. {shown} No tensor was seen with it."
        remedy = "Look for a `torch.empty` that should be `torch.zeros`."
        chapter = chapters.YOUR_OWN_BUG
        return Finding(DETECTOR.name, None, None, what, remedy, chapter, False, related=(*related,))

    met = min(meetings, key=lambda met: met.use)
    origin = met.origin
    left = [other for other in meetings if other.use == Use.LEFT and other.origin == origin]
    if left and left[0] is not met and left[0].call.stack:
        related.insert(0, (f"{left[0].call.name} left them unwritten at", left[0].call.stack[0]))
    if origin.line and origin.line != met.tensor.made_at:
        related.insert(0, ("allocated at", origin.line))

    amount = f"{met.count:,} of the {met.total:,} elements" if met.count < met.total else "what"
    return Finding(
        kind=DETECTOR.name,
        tensor=met.tensor,
        call=met.call,
        what=(
            f"{_allocator(origin)} allocated it, and nothing ever wrote {amount} "
            f"{'that ' if met.count < met.total else ''}this call gets. {shown}"
        ),
        remedy=_remedy(origin, bool(left)),
        chapter=chapters.YOUR_OWN_BUG,
        sure=sure,
        position=met.position,
        related=tuple(entry for entry in related if entry[1] not in met.call.stack[:1]),
    )


def _allocator(origin: Origin) -> str:
    call = f"`{origin.call.removeprefix('aten::')}`"
    return f"{call}, in the library's `{origin.library.function}`," if origin.library else call


def _remedy(origin: Origin, partly_written: bool) -> str:
    if partly_written:
        return (
            "Make the kernel write every element: check its grid and its masks. If it is meant to "
            "skip some, allocate the tensor with zeros."
        )
    if origin.library:
        return (
            "Give it its values after the library has made it. A loader fills in only what the "
            "checkpoint holds, and a buffer with `persistent=False` is not in it: make the buffer "
            "persistent, or compute it again after loading."
        )
    return "Write it before it is read, or allocate it with `torch.zeros`."


def _notes(trial: Run) -> list[str]:
    sites = [event.site for event in trial.all(PoisonHandedOver) if event.site]
    return [
        f"At {place(site)}, elements that nothing had written leave PyTorch, as a list, an array "
        "or a file. What becomes of them there was not seen."
        for site in sites[:1]
    ]


DETECTOR = Detector(
    name="unwritten memory",
    explain=explain,
    stage=Stage.FIRST_RUN,
    first_run=(FollowFreshMemory(),),
    skip_name="unwritten",
)
