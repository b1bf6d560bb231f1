"""The search: examine the script's beginning, follow it to its failure, and examine that."""

import dataclasses
from collections.abc import Collection, Sequence

from inbounds.diagnose.driver import compiled, follow, wording
from inbounds.diagnose.driver.detector import Clear, Detector, Found, NotReached, Stage
from inbounds.diagnose.driver.outcome import Kind
from inbounds.diagnose.driver.runs import Run, Runner
from inbounds.diagnose.driver.turns import Examination, examine
from inbounds.diagnose.model.circumstances import Coverage
from inbounds.diagnose.model.events import BlindSpotEntered, Described, DiedAtExit, Limit, Survived
from inbounds.diagnose.model.findings import Finding
from inbounds.diagnose.model.plan import Follow
from inbounds.diagnose.report import Report

NAN = "nan"  # the `skip_name` of the detector for which a follow pass looks at the weights


def search(
    runner: Runner, detectors: Sequence[Detector], skipped: Collection[Detector] = ()
) -> Report:
    """The report lists the detectors in the order given. They take their turns by stage."""
    return _Search(runner, detectors, skipped).report()


class _Search:
    def __init__(
        self, runner: Runner, detectors: Sequence[Detector], skipped: Collection[Detector]
    ) -> None:
        self.runner, self.detectors, self.skipped = runner, detectors, skipped
        self.checks_weights = any(d.skip_name == NAN and d not in skipped for d in detectors)
        self.beginning = self.examination = examine(runner, detectors, skipped)
        self.finding = self.beginning.finding
        self.notes = list(self.beginning.notes)
        self.failed = self.beginning.first_run if self.beginning.first_run.error else None
        self.followed: Run | None = None

        if self._is_worth_following():
            self._follow()

    def _is_worth_following(self) -> bool:
        first_run = self.beginning.first_run
        if self.beginning.explains_a_failure or self.failed or self.runner.limits.follow == 0:
            return False
        was_cut = first_run.limit in (Limit.SECONDS, Limit.TIMEOUT)
        return was_cut or bool(compiled.regions(first_run) or self._died_at_exit())

    def _died_at_exit(self) -> bool:
        return any(run.last(DiedAtExit) for run in self.runner.runs)

    def _survived(self) -> Survived | None:
        runs = filter(None, (self.beginning.first_run, self.followed))
        return next((error for run in runs for error in run.all(Survived)), None)

    def _follow(self) -> None:
        purpose = "follow the script at full speed"
        if self.finding:
            self.runner.progress(f"Found so far: {self.finding.kind}. That explains no crash.")
        self.runner.progress("Ctrl-C ends the next run with a report.")
        followed = self.followed = self.runner.follow(purpose, Follow(self.checks_weights))
        if not follow.went_wrong(followed):
            return

        self.runner.progress(f"{wording.trouble(followed)} Ctrl-C ends the search with a report.")
        self.failed = followed if followed.error else None
        try:
            finding = self._explain(followed)
        except KeyboardInterrupt:
            finding = None
            self.notes.append("Ctrl-C ended the search before that was examined.")

        finding = finding or wording.unexplained(followed)
        if finding is None:
            return
        if self.finding:
            self.notes.append(wording.also_found(self.finding))
        self.finding = finding

    def _explain(self, failed: Run) -> Finding | None:
        """A finding for what went wrong in a follow pass."""
        if failed.outcome.kind == Kind.UNAVAILABLE:
            return None
        if compiled.regions(failed):
            compilation = compiled.Compilation(self.runner, failed, self.checks_weights)
            if compilation.control.limit == Limit.INTERRUPT:
                raise KeyboardInterrupt
            if compilation.is_to_blame():
                return compilation.finding()
            if follow.went_wrong(compilation.control):
                failed = compilation.control

        is_fault = failed.outcome.kind in (Kind.CUDA_FAULT, Kind.SIGNAL) or failed.failure
        last_stage = Stage.PROVOKE if is_fault else Stage.FIRST_RUN
        for windows in follow.ever_wider_windows(failed):
            self.runner.narrow(windows, failed.outcome.seconds)
            late = examine(self.runner, self.detectors, self.skipped, last_stage)
            if not follow.began_too_late(late.first_run):
                break

        self.notes = [note for note in self.notes if note not in wording.all_cut_short()]
        self.notes += [wording.watched_late(failed), *late.notes]
        has_come_back = late.first_run.error or late.first_run.last(DiedAtExit)
        if failed.error and not (has_come_back or late.finding):
            self.notes.append(
                "That run went another way: watched, and with each launch waited for, it did not "
                "fail. Suspect a race between streams or threads, or the clock."
            )
        if late.first_run.position.calls:
            self.examination = self._merged(late)
        return late.finding

    def _merged(self, late: Examination) -> Examination:
        """What was not looked for near the failure keeps its verdict on the beginning."""
        verdicts = dict(late.verdicts)
        for detector, verdict in late.verdicts.items():
            if verdict == NotReached() and (detector.stage == Stage.NO_FAULT or not late.finding):
                verdicts[detector] = self.beginning.verdicts[detector]
        return dataclasses.replace(late, verdicts=verdicts)

    def report(self) -> Report:
        runner, verdicts = self.runner, self.examination.verdicts
        notes = self.notes + wording.compilation(self.beginning.first_run, self.followed)
        notes += wording.stalled(self.followed) if self.followed else []
        notes += [] if self.finding else wording.loader_workers(self.beginning.first_run)
        if error := self._survived():
            notes.append(wording.survived(error))
        if self._died_at_exit() and not self.followed:
            notes.append(
                "A run died of a signal as Python shut down. Leave `--follow` on to see why."
            )
        if self.finding and self.failed and self.finding is self.beginning.finding:
            notes += [] if self.beginning.explains_a_failure else [wording.trouble(self.failed)]

        described = [event for run in runner.runs for event in run.all(Described)]
        environments = [event.environment for event in described]
        listed = [d for d in self.detectors if not d.is_rare or isinstance(verdicts[d], Found)]
        return Report(
            command=runner.target.shown,
            finding=self.finding,
            checks=tuple(wording.check(d, verdicts[d], runner.limits) for d in listed),
            notes=tuple(dict.fromkeys(notes)),
            error=wording.ending(self.failed) if self.failed and not self.finding else None,
            runs=tuple(runner.history),
            coverage=self._coverage(),
            environment=max(environments, key=lambda e: (e.gpus, len(e.versions)), default=None),
            limits=runner.limits.in_force(),
        )

    def _coverage(self) -> Coverage:
        first_run, followed, limits = self.beginning.first_run, self.followed, self.runner.limits
        coverage = Coverage(
            calls=first_run.position.calls,
            steps=first_run.position.steps,
            stopped_by=first_run.limit and wording.limit(first_run.limit, limits),
            processes=max(1, len(first_run.processes)),
            left_out=tuple(dict.fromkeys(self._left_out())),
        )
        if followed is None:
            return coverage
        return dataclasses.replace(
            coverage,
            followed_seconds=round(followed.outcome.seconds, 2),
            followed_to_end=not (followed.limit or follow.went_wrong(followed)),
            followed_steps=followed.position.steps,
            followed_until=wording.end_of_following(followed, limits),
        )

    def _left_out(self) -> list[str]:
        first_run = self.beginning.first_run
        parts = [wording.BLIND_SPOTS[event.spot][0] for event in first_run.all(BlindSpotEntered)]
        parts += ["compiled code"] * bool(compiled.regions(first_run))
        parts += ["a run that went another way"] * bool(self.runner.departures)
        parts += ["an error that the script caught"] * bool(self._survived())
        parts += ["a signal at exit"] * (self._died_at_exit() and not self.followed)
        if not first_run.limit:
            for detector, verdict in self.beginning.verdicts.items():
                if isinstance(verdict, Clear) and verdict.run.limit:
                    parts.append(f"later calls for {detector.name}")
        return parts
