"""The two checks: a run against another, and a run against a record."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from inbounds._base.targets import Target
from inbounds._base.workspace.folder import Workspace
from inbounds.repeat import runs, wording
from inbounds.repeat.comparison import Comparison, leading
from inbounds.repeat.record import Record, Trace
from inbounds.repeat.runs import Run, Traces

IDENTICAL, DIFFERENT, UNKNOWN, INTERRUPTED = 0, 1, 2, 130
NOTHING_SEEN = (
    "could not be compared: no optimizer made a step, and no module with parameters was called"
)


class Verdict(NamedTuple):
    status: int
    text: str
    record: Record | None = None  # if the runs were identical
    steps: int = 0  # the most that any process was compared for


def twice(target: Target, space: Workspace, seed: int | None, limit: int | None) -> Verdict:
    """Ctrl-C in the first run sets the limit for the second."""
    has_enough = functools.partial(_has_reached, limit)
    first = runs.run(target, space, seed, label="Run 1", total=limit, has_enough=has_enough)
    if first.has_failed:
        return Verdict(UNKNOWN, wording.failed("run 1", first.exit.returncode, first.exit.log))
    if not leading(first.traces):
        return Verdict(INTERRUPTED if first.was_interrupted else UNKNOWN, NOTHING_SEEN)

    if first.was_interrupted:
        limit = min(len(trace.steps) for trace in leading(first.traces).values())
    record = Record(list(target.shown), seed, first.traces)
    is_whole = not first.exit.was_stopped and not _has_reached(limit, first.traces)
    return _follow(record, target, space, seed, limit, label="Run 2", is_whole=is_whole)


def against(
    record: Record, target: Target, space: Workspace, seed: int | None, limit: int | None
) -> Verdict:
    seed = record.seed if seed is None else seed
    return _follow(record, target, space, seed, limit, label="The run", is_saved=True)


def _has_reached(limit: int | None, traces: Traces) -> bool:
    processes = leading(traces).values()
    if limit is None or not processes or len(processes) < max(t.ranks for t in processes):
        return False
    return all(len(trace.steps) >= limit for trace in processes)


def _follow(
    record: Record,
    target: Target,
    space: Workspace,
    seed: int | None,
    limit: int | None,
    *,
    label: str,
    is_whole: bool = False,
    is_saved: bool = False,
) -> Verdict:
    """With `is_whole`, the first run ended by itself, and this one must end where that did."""
    comparison = Comparison(record.traces, may_resume=is_saved)

    def has_enough(traces: Traces) -> bool:
        comparison.update(traces, limit)
        if is_whole and not comparison.differences:
            return any(_goes_on(name, record.traces, traces) for name in leading(traces))
        return comparison.is_settled(limit)

    total = min(comparison.expected(name, limit) for name in leading(record.traces))
    run = runs.run(target, space, seed, label=label, total=total, has_enough=has_enough)
    status, text = _judge(comparison, run, limit, label.lower(), is_whole, seed is not None)

    notes = [note for trace in run.traces.values() for note in trace.notes]
    if is_saved and run.traces:
        notes += wording.changed_environment(record.traces, run.traces)
        notes += [f"The record's seed was {record.seed}, and this is {seed}."] * (
            seed != record.seed
        )
    text = "\n".join([text, *dict.fromkeys(notes)])
    if status != IDENTICAL:
        return Verdict(status, text)
    return Verdict(status, text, record, max(comparison.agreed.values()))


def _goes_on(name: str, first: Mapping[str, Trace], second: Traces) -> bool:
    ours, theirs = first.get(name), second[name]
    return ours is not None and ours.unit == theirs.unit and len(theirs.steps) > len(ours.steps)


def _judge(
    comparison: Comparison, run: Run, limit: int | None, label: str, is_whole: bool, is_seeded: bool
) -> tuple[int, str]:
    if difference := comparison.first_difference():
        return DIFFERENT, wording.differs(difference, comparison, is_seeded)
    if run.has_failed and (is_whole or not comparison.is_settled(limit)):
        return UNKNOWN, wording.failed(label, run.exit.returncode, run.exit.log)
    if run.was_interrupted:
        agreed = min(comparison.agreed.values(), default=0)
        return INTERRUPTED, f"interrupted, with no difference in the first {agreed:,}"

    before = "the record" if comparison.may_resume else "run 1"
    for name, trace in leading(comparison.first).items():
        agreed, expected = comparison.agreed.get(name, 0), comparison.expected(name, limit)
        title = "different in length" + f" in {name}" * (len(comparison.first) > 1)
        so_far = wording.count(agreed, trace.unit)
        if agreed < expected:
            text = f"{title}: {label} ended after {so_far}, and {before} has {expected:,}."
            if comparison.may_resume and agreed:
                text += f" To check only those, pass --steps {agreed}."
            return DIFFERENT, text
        if is_whole and _goes_on(name, comparison.first, run.traces):
            return DIFFERENT, f"{title}: {label} went on after {so_far}, where {before} ended."
    if extra := leading(run.traces).keys() - comparison.first.keys():
        return DIFFERENT, f"different in its processes: {before} has no {min(extra)}"
    return IDENTICAL, wording.identical(comparison)
