"""The search: one shared run, and then each detector in turn until one finds something."""

from collections.abc import Collection, Sequence

from inbounds.diagnose.driver import wording
from inbounds.diagnose.driver.detector import (
    Clear,
    Detector,
    Evidence,
    Found,
    Inconclusive,
    NotReached,
    Stage,
    Unchecked,
    Verdict,
)
from inbounds.diagnose.driver.outcome import Kind
from inbounds.diagnose.driver.runs import Run, Runner
from inbounds.diagnose.model.events import Ended, HookMissing, Started
from inbounds.diagnose.model.findings import Finding
from inbounds.diagnose.report import Report


def search(
    runner: Runner, detectors: Sequence[Detector], skipped: Collection[Detector] = ()
) -> Report:
    """The report lists the detectors in the order given. They take their turns by stage."""
    wanted = [detector for detector in detectors if detector not in skipped]
    purpose = " and ".join(detector.looks_for for detector in wanted if detector.looks_for)
    requests = [request for detector in wanted for request in detector.first_run]
    first_run = runner.run(purpose, list(dict.fromkeys(requests)))

    evidence = Evidence(runner, first_run, notes=wording.blind_spots(first_run))
    if first_run.failure and not first_run.failure.exception:
        evidence.faults.append(first_run.failure)

    verdicts: dict[Detector, Verdict]
    if nothing_to_examine := _nothing_to_examine(first_run):
        verdicts, finding = dict.fromkeys(detectors, nothing_to_examine), None
    else:
        verdicts = {d: _ruled_out(d, first_run, skipped) or NotReached() for d in detectors}
        finding = _take_turns(evidence, verdicts)

    return Report(
        command=runner.target.shown,
        finding=finding,
        checks=tuple(wording.check(d, verdicts[d], runner.limits) for d in detectors),
        notes=tuple(dict.fromkeys(evidence.notes)),
        error=wording.ending(first_run) if first_run.error and not finding else None,
        runs=tuple(runner.history),
    )


def _nothing_to_examine(first_run: Run) -> Unchecked | None:
    calls = first_run.position.calls
    if not calls and (unwatched := _missing_hook(first_run)):
        return unwatched
    if first_run.error and (not calls or first_run.outcome.kind == Kind.UNAVAILABLE):
        return Unchecked("the script did not get that far")
    if not calls:
        return Unchecked("no PyTorch call was seen")
    return None


def _ruled_out(
    detector: Detector, first_run: Run, skipped: Collection[Detector]
) -> Unchecked | None:
    started, ended = first_run.last(Started), first_run.last(Ended)
    if detector.needs_gpu and not (started and started.has_gpu):
        return Unchecked("there is no CUDA GPU")
    if detector.needs_gpu and ended and not ended.used_gpu:
        return Unchecked("the script's own process never used the GPU")
    if detector in skipped:
        return Unchecked("left out on request")
    return None


def _take_turns(evidence: Evidence, verdicts: dict[Detector, Verdict]) -> Finding | None:
    """Ask each detector that has no verdict yet, and fill its verdict in."""
    waiting = [detector for detector, verdict in verdicts.items() if verdict == NotReached()]
    held: Found | None = None
    for detector in sorted(waiting, key=lambda detector: detector.stage):
        if detector.stage == Stage.NO_FAULT and (evidence.faults or held):
            break

        verdict = detector.explain(evidence)
        if isinstance(verdict, Found) and verdict.unless_explained:
            held = held or verdict
            continue
        if isinstance(verdict, Found):
            _credit(verdict, verdicts)
            return verdict.finding
        if isinstance(verdict, Clear):
            evidence.notes += wording.cut_short(verdict.run)
            verdict = _missing_hook(verdict.run) or verdict
        verdicts[detector] = verdict

    if held:
        _credit(held, verdicts)
        return held.finding
    return wording.crash(evidence.faults[0]) if evidence.faults else None


def _credit(found: Found, verdicts: dict[Detector, Verdict]) -> None:
    """A finding goes under its kind, whoever made it. It also answers what others left open."""
    for detector, verdict in verdicts.items():
        if detector.name == found.finding.kind:
            verdicts[detector] = found
        elif isinstance(verdict, Inconclusive) or detector.name in found.also:
            verdicts[detector] = NotReached()


def _missing_hook(run: Run) -> Unchecked | None:
    """A run in which calls went unseen can show a bug, but cannot clear the script."""
    missing = run.all(HookMissing)
    return Unchecked(wording.MISSING_HOOKS[missing[0].hook]) if missing else None
