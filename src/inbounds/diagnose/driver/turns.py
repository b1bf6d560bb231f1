"""One examination: a run that all detectors share, and then each in turn until one finds a bug."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from inbounds.diagnose.driver import course, wording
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
from inbounds.diagnose.driver.runs import Replay, Run, Runner
from inbounds.diagnose.model.events import Died, Ended, Hook, HookMissing, Started
from inbounds.diagnose.model.findings import Finding


@dataclass
class Examination:
    first_run: Run
    verdicts: dict[Detector, Verdict]
    notes: list[str]
    finding: Finding | None = None

    @property
    def explains_a_failure(self) -> bool:
        """A finding of the last stage, such as drift, is a bug but makes no script fail."""
        late = [detector.name for detector in self.verdicts if detector.stage == Stage.NO_FAULT]
        return self.finding is not None and self.finding.kind not in late


def examine(
    runner: Runner,
    detectors: Sequence[Detector],
    skipped: Collection[Detector],
    last_stage: Stage = Stage.NO_FAULT,
) -> Examination:
    wanted = [detector for detector in detectors if detector not in skipped]
    topics = [detector.looks_for for detector in wanted if detector.looks_for]
    requests = [request for detector in wanted for request in detector.first_run]
    first_run = runner.run(f"look for {wording.listed(topics)}", list(dict.fromkeys(requests)))

    notes = wording.blind_spots(first_run)
    if nothing_to_examine := _nothing_to_examine(first_run):
        finding = wording.crash(first_run) if first_run.last(Died) else None
        return Examination(first_run, dict.fromkeys(detectors, nothing_to_examine), notes, finding)

    evidence = Evidence(runner, first_run, notes)
    if first_run.failure and not first_run.failure.exception:
        evidence.faults.append(first_run.failure)
    verdicts: dict[Detector, Verdict] = {
        detector: _ruled_out(detector, first_run, skipped) or NotReached() for detector in detectors
    }
    finding = _take_turns(evidence, verdicts, last_stage)
    examination = Examination(first_run, verdicts, evidence.notes, finding)

    if first_run.failure and (finding is None or finding.kind == wording.CRASH):
        _see_whether_it_comes_back(evidence)
    if runner.departures:
        evidence.notes += [*runner.departures[:1], course.CAUSES]
    return examination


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
    endings = first_run.all(Ended)
    all_told = bool(endings) and len(endings) >= len(first_run.processes)
    if detector.needs_gpu and not any(started.has_gpu for started in first_run.all(Started)):
        return Unchecked("there is no CUDA GPU")
    if detector.needs_gpu and all_told and not any(ended.used_gpu for ended in endings):
        return Unchecked("the script never used the GPU")
    if detector in skipped:
        return Unchecked("left out on request")
    return None


def _take_turns(
    evidence: Evidence, verdicts: dict[Detector, Verdict], last_stage: Stage
) -> Finding | None:
    """Ask each detector that has no verdict yet, and fill its verdict in."""
    waiting = [detector for detector, verdict in verdicts.items() if verdict == NotReached()]
    held: Found | None = None
    for detector in sorted(waiting, key=lambda detector: detector.stage):
        has_cause = evidence.faults or held or _first_death(evidence.runner)
        if detector.stage == Stage.NO_FAULT and has_cause:
            break
        if detector.stage > last_stage and not has_cause:
            break

        verdict = detector.explain(evidence)
        if isinstance(verdict, Found) and verdict.unless_explained:
            held = held or verdict
            continue
        if isinstance(verdict, Found):
            _credit(verdict, verdicts)
            return verdict.finding
        verdicts[detector] = _earned(verdict, evidence) if isinstance(verdict, Clear) else verdict

    if held:
        _credit(held, verdicts)
        return held.finding
    return _crash(evidence)


def _earned(clear: Clear, evidence: Evidence) -> Verdict:
    evidence.notes += wording.cut_short(clear.run)
    if how := course.departure(evidence.first_run, clear.run):
        evidence.runner.departures.append(wording.went_another_way(clear.run, how))
        return Unchecked("its run went another way than the first")
    return _missing_hook(clear.run) or clear


def _first_death(runner: Runner) -> Run | None:
    """A replay is meant to die in its last trial."""
    runs = (run for run in runner.runs if not isinstance(run, Replay) and not run.is_unwatched)
    return next((run for run in runs if run.last(Died)), None)


def _crash(evidence: Evidence) -> Finding | None:
    dead = _first_death(evidence.runner)
    if evidence.faults:
        fault = evidence.faults[0]
        runs = (run for run in evidence.runner.runs if run.failure == fault)
        dead = next(runs, dataclasses.replace(evidence.first_run, events=(fault,)))
    return wording.crash(dead, is_provoked=not evidence.first_run.error) if dead else None


def _see_whether_it_comes_back(evidence: Evidence) -> None:
    """Experiments on a failure mean nothing if it happens somewhere else each time."""
    runner, first_run = evidence.runner, evidence.first_run
    assert first_run.failure

    def has_it(run: Run) -> bool:
        expected, met = first_run.failure, run.failure
        return bool(expected and met and met.call_id == expected.call_id and run is not first_run)

    if runner.departures or any(has_it(run) for run in runner.runs):
        return
    again = runner.run("see whether the failure comes back", [])
    if not has_it(again) and not again.limit:
        how = f'it failed elsewhere ("{again.error}")' if again.error else "it did not fail"
        runner.departures.append(wording.went_another_way(again, how))


def _credit(found: Found, verdicts: dict[Detector, Verdict]) -> None:
    """A finding goes under its kind, whoever made it. It also answers what others left open."""
    for detector, verdict in verdicts.items():
        if detector.name == found.finding.kind:
            verdicts[detector] = found
        elif isinstance(verdict, Inconclusive) or detector.name in found.also:
            verdicts[detector] = NotReached()


def _missing_hook(run: Run) -> Unchecked | None:
    """A run in which calls went unseen can show a bug, but cannot clear the script."""
    missing = [event.hook for event in run.all(HookMissing)]
    worst = next((hook for hook in Hook if hook in missing), None)
    return Unchecked(wording.MISSING_HOOKS[worst]) if worst else None
